import json
import shutil
import subprocess
import sys

import pytest
from tones import sound, write_wav

from audio_moe_adapter_cli import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["audio-moe", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code or 0, *capsys.readouterr())

    return run


def test_help_does_not_import_torch():
    code = "import sys, audio_moe_adapter_cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_ask_answers_the_good_files_of_a_folder_and_names_the_bad_one(command, tiny, classes, tmp_path):
    shutil.copytree(classes / "low", tmp_path / "clips")
    (tmp_path / "clips" / "3.wav").write_text("no audio")
    code, out, err = command("ask", "clips", "-q", "What?", "--choices", "low,high", "--json", "--model", tiny)

    records = [json.loads(line) for line in out.splitlines()]
    assert [each["file"] for each in records] == [f"clips/{number}.wav" for number in (0, 1, 2, 4, 5, 6, 7)]
    assert all(sum(each["probabilities"].values()) == pytest.approx(1) for each in records)
    assert (code, err.count("\n")) == (1, 1)
    assert "clips/3.wav cannot be used" in err


def test_a_window_gives_times(command, tiny, tmp_path):
    write_wav(tmp_path / "long.wav", sound("low", seconds=100))
    _, out, _ = command("ask", "long.wav", "--window", "40", "--choices", "a,b", "--model", tiny)
    assert [line.split("\t")[0] for line in out.splitlines()] == ["0:00.0–0:40.0", "0:40.0–1:20.0", "1:20.0–1:40.0"]


def test_train_evaluate_and_analyze_follow_one_another(command, tiny, classes, tmp_path):
    assert command("train", classes, "--model", tiny, "--steps", "2")[:2] == (0, "run\n")
    held_out = (tmp_path / "run" / "clips.jsonl").read_text().count('"validation"')
    assert len(json.loads(command("evaluate", classes, "--model", "run", "--json")[1])["replies"]) == held_out
    assert "Cosine" in command("analyze", classes, "--model", "run", "--rounds", "2")[1]
    assert (tmp_path / "analysis" / "activation.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", "gone.wav"], "gone.wav cannot be used: it does not exist"),
        (["ask", "a/b.wav", "--choices", "one"], "different choices"),
        (["ask", "a/b.wav", "--window", "0"], "A window is from"),
        (["ask", "a/b.wav", "-q", "<|audio|>"], "audio blocks"),
        (["evaluate", ".", "--against", "luck"], "no baseline"),
        (["evaluate", ".", "--split", "test"], "No recording is in"),
        (["train", "a/b.wav"], "one recording"),
    ],
)
def test_a_mistake_is_one_line(arguments, message, command, tiny, tmp_path):
    write_wav(tmp_path / "a" / "b.wav", sound("low"))
    code, out, err = command(*arguments, "--model", tiny)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err
