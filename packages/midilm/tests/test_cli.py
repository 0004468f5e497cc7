import json
import subprocess
import sys
from pathlib import Path

import mido
import pytest
import soundfile

from midilm_cli import main


@pytest.fixture
def midilm(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and gives its exit status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        if arguments[0] in ("generate", "continue", "accompany", "infill") and "--model" not in arguments:
            arguments = (*arguments, "--model", "starter")
        monkeypatch.setattr(sys, "argv", ["midilm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


def test_generate_picks_fresh_names_and_says_what_it_understood(midilm):
    results = [midilm("generate", "A waltz, 2 bars, in Bb minor") for _ in range(2)]
    assert [output for _, output, _ in results] == [f"a-waltz-2-bars-in-bb-minor{end}.mid\n" for end in ("", "-2")]
    assert results[0][2].startswith("Understood: key Bb minor; meter 3/4; bars 2\n")


def test_audio_is_rendered_beside_the_song(midilm):
    assert midilm("generate", "2 bars of flute at 120 BPM in 4/4", "-o", "a", "--audio", "a.wav")[1] == "a.mid\na.wav\n"
    assert soundfile.info("a.wav").duration == pytest.approx(4 + 1.5, abs=0.01)


def test_an_existing_file_is_replaced_only_with_force(midilm):
    Path("song.mid").write_text("mine")
    assert midilm("generate", "a jig", "-o", "song.mid")[0] == 1
    assert Path("song.mid").read_text() == "mine"

    assert midilm("generate", "a jig", "--bars", 1, "-o", "song.mid", "--force")[0] == 0
    assert mido.MidiFile("song.mid").length > 0


def test_a_list_of_prompts_from_notepad_gives_numbered_files(midilm):
    Path("prompts.txt").write_bytes("\ufeffa waltz\r\n\r\na jig\r\n".encode())
    _, output, _ = midilm("generate", "--prompts", "prompts.txt", "-o", "out", "--bars", 2, "--json")
    rows = [json.loads(line) for line in output.splitlines()]
    assert [(Path(row["file"]).name, row["meter"]) for row in rows] == [("0001.mid", "3/4"), ("0002.mid", "6/8")]


def test_a_folder_is_described_prepared_trained_on_and_then_a_model(midilm, tunes):
    assert len([json.loads(line)["caption"] for line in midilm("describe", tunes, "--json")[1].splitlines()]) == 24
    assert midilm("prepare", tunes)[1] == "prepared\n"
    assert midilm("train", "prepared", "--preset", "tiny", "--steps", 2, "--set", "num_experts=3")[1] == "run\n"
    assert json.loads(Path("run/config.json").read_text())["num_experts"] == 3
    assert midilm("generate", "a waltz", "--bars", 1, "--model", "run")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", ""], "empty"),
        (["generate"], "give either a prompt"),
        (["generate", "x", "--bars", "many"], "--bars"),
        (["generate", "x", "--meter", "4/3"], "not a possible metre"),
        (["generate", "x", "--instruments", "kazoo"], "not an instrument"),
        (["generate", "x", "--model", "./nowhere"], "no file or folder"),
        (["generate", "x", "--model", "."], "not a midilm model"),
        (["generate", "x", "--device", "abacus"], "not available"),
        (["generate", "x", "--top-p", "2"], "top-p"),
        (["generate", "--prompts", "missing.txt"], "missing.txt"),
        (["describe", "missing.mid"], "does not exist"),
        (["prepare", "."], "no MIDI files"),
        (["train", "missing"], "no file or folder"),
        (["convert", "missing.pt"], "missing.pt"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(midilm, arguments, message):
    status, output, errors = midilm(*arguments)
    assert (status != 0, output, errors.count("\n")) == (True, "", 1)
    assert message in errors
    assert not list(Path().iterdir())


def test_help_does_not_import_the_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", "import midilm_cli; midilm_cli.main()"], capture_output=True
    )
    assert b"generate" in result.stdout
    assert b"torch" not in result.stderr


def test_a_song_is_written_reworked_split_drawn_and_heard(midilm):
    shaped = ["--chords", "Am F", "--form", "AB", "--bars", "8", "--range", "piano=C3-C5", "--grid", "1/8"]
    _, output, _ = midilm("generate", "piano", *shaped, "--takes", "2", "-o", "a.mid", "--stems", "parts")
    assert output == "a.mid\na-take2.mid\n"
    assert [path.name for path in Path("parts-take2").iterdir()] == ["01-Piano.mid"]

    assert midilm("accompany", "a.mid", "--add", "bass,drums", "--prompt", "funky")[:2] == (0, "a-accompanied.mid\n")
    redone = midilm("infill", "a-accompanied.mid", "--bars", "3-4", "--track", "bass", "-o", "b.mid", "--json")
    assert json.loads(redone[1])["edited"] == [3, 4]
    longer = midilm(
        "continue", "b.mid", "--bars", "2", "-o", "c.mid", "--roll", "c.svg", "--map", "Piano=harp", "--json"
    )
    assert json.loads(longer[1])["bars"] == 10
    assert "<svg" in Path("c.svg").read_text()

    assert midilm("render", "c.mid")[1] == "c.wav\n"
    assert soundfile.info("c.wav").duration == pytest.approx(mido.MidiFile("c.mid").length + 1.5, abs=0.1)
    assert midilm("render", "c.mid", "-o", "c.png")[0] == 0
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


def test_an_edit_never_replaces_its_source_unasked(midilm):
    midilm("generate", "two bars of piano", "-o", "a.mid")
    before = Path("a.mid").read_bytes()
    code, _, message = midilm("infill", "a.mid", "--bars", "1", "-o", "a.mid")
    assert (code, Path("a.mid").read_bytes()) == (1, before)
    assert "--force" in message
