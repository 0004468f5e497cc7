import json
import subprocess
import sys

import mido
import pytest
import soundfile
from recitals import write_recital

import dsmr_cli


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_recital(tmp_path / "etude.mid", notes=6, gap=50)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dsmr", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            dsmr_cli.main()
        return ending.value.code or 0, *capsys.readouterr()

    return run


def test_help_does_not_import_torch():
    code = "import sys, dsmr_cli; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_generate_picks_fresh_names_and_renders(command):
    assert command("generate", "--seconds", 2)[:2] == (0, "piano.mid\n")
    facts = json.loads(command("generate", "--seconds", 3, "--audio", "a.wav", "--seed", 4, "--json")[1])
    assert (facts["file"], facts["seed"], facts["seconds"]) == ("piano-2.mid", 4, 3)
    assert 3 <= soundfile.info("a.wav").duration < 6


def test_continue_takes_a_memory_size_and_says_what_that_changes(command):
    code, out, error = command("continue", "etude.mid", "--seconds", 5, "--memory", "10mb", "--dtype", "fp32")
    assert (code, out) == (0, "etude-continued.mid\n")
    assert "the memory is limited to 10.00 MB" in error
    assert mido.MidiFile("etude-continued.mid").length == pytest.approx(mido.MidiFile("etude.mid").length + 5, abs=0.02)


def test_live_answers_a_replay_and_records_it(command):
    facts = json.loads(command("live", "--replay", "etude.mid", "--reply", 0.5, "--json")[1])
    assert (facts["file"], len(facts["answer_latencies_ms"])) == ("duet.mid", 1)
    assert facts["notes"] == 6 + facts["model_notes"] > 6


def test_plan_prints_tokens_minutes_and_bytes(command):
    lines = command("plan", "--preset", "paper", "--memory", "2GB", "--dtype", "bf16")[1].splitlines()
    assert lines[1].split() == ["1", "31,744", "11.3", f"{32_768 * 4096:,}"]
    assert len(lines) == 20


def test_a_trained_folder_is_a_model_to_evaluate(command, recitals):
    assert command("train", recitals, "--preset", "tiny", "--schedule", "uniform", "--steps", 2)[:2] == (0, "run\n")
    scores = json.loads(command("evaluate", recitals, "--model", "run", "--json")[1])
    assert (scores["pieces"], scores["horizons"]) == (6, [106] * 3)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("generate -o etude.mid", "already exists"),
        ("generate --seconds 0", "from 1 to"),
        ("generate --memory lots", "not a memory size"),
        ("generate --memory 2", "not a memory size"),
        ("generate --memory 1kB", "Even with no horizons"),
        ("generate --schedule 1,2", "8 layers"),
        ("generate --audio a.wav --soundfont etude.mid", "not a soundfont"),
        ("continue missing.mid", "missing.mid cannot be used"),
        ("evaluate etude.mid --split test", "split 'test'"),
        ("live --replay etude.mid --turn-pedal 64", "sustain"),
        ("live --replay etude.mid --record etude.mid", "already exists"),
        ("train etude.mid --adapt music", "long, short, all"),
        ("plan --placement middle", "row, even or random"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(command, tmp_path, arguments, reason):
    code, out, error = command(*arguments.split())
    assert (code, out, error.count("\n")) == (1, "", 1)
    assert reason in error
    assert [path.name for path in tmp_path.iterdir()] == ["etude.mid"]
