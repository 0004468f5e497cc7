"""A command rejects an output that it could not write before it loads a model."""

import sys
from importlib import import_module
from pathlib import Path

import pytest
from tunes import write_tune

from moe_core.files import require_output

COMMANDS = {
    "midilm generate": ["a waltz"],
    "midilm continue": ["tune.mid"],
    "midilm accompany": ["tune.mid", "--add", "bass"],
    "midilm infill": ["tune.mid", "--bars", "1-2"],
    "dsmr generate": [],
    "dsmr continue": ["tune.mid"],
}


@pytest.fixture
def get_error(tmp_path, monkeypatch, capsys):
    """Returns the message of a command that must fail without loading a model or leaving a file."""
    monkeypatch.chdir(tmp_path)
    write_tune(tmp_path / "tune.mid", 0)
    Path("file").touch()
    Path("directory.wav").mkdir()
    Path("link.mid").symlink_to("file/song.mid")

    def run_command(command, *arguments):
        package, paths = command.split()[0], set(tmp_path.rglob("*"))
        monkeypatch.setattr(f"{package}.load", lambda *_, **__: pytest.fail("The model was loaded."))
        monkeypatch.setattr(sys, "argv", [*command.split(), *arguments])
        with pytest.raises(SystemExit, match="1"):
            import_module(f"{package}_cli").main()
        assert set(tmp_path.rglob("*")) == paths
        return capsys.readouterr().err

    return run_command


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "output",
    [
        ("-o", "file/song.mid"),
        ("-o", "file/songs/"),
        ("-o", "link.mid"),
        ("-o", f"new/{'x' * 300}.mid"),
        ("--audio", "file/song.wav"),
    ],
    ids=lambda output: output[1][:16],
)
def test_an_unwritable_file_is_rejected(get_error, command, output):
    assert "cannot be written" in get_error(command, *COMMANDS[command], *output)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--roll", "file/roll.png"], "cannot be written"),
        (["--stems", "file/stems"], "cannot be written"),
        (["--audio", "directory.wav"], "is a folder"),
        (["-o", f"new/{'x' * 250}.mid", "--takes", "2"], "take2.mid cannot be written"),
        (["-o", "out/song.mid", "--stems", "out"], "would hold out/song.mid"),
    ],
)
def test_every_output_of_every_take_is_checked(get_error, arguments, message):
    assert message in get_error("midilm generate", "a waltz", *arguments)


def test_prompt_lists_and_live_recordings_are_checked(get_error):
    Path("prompts.txt").write_text("a waltz\na march\n")
    assert "cannot be written" in get_error("midilm generate", "--prompts", "prompts.txt", "-o", "file/songs")
    assert "cannot be written" in get_error("dsmr live", "--replay", "tune.mid", "--record", "file/duet.mid")


def test_a_writable_path_is_accepted_and_not_created(tmp_path):
    require_output(tmp_path / "new" / "song.mid")
    assert not list(tmp_path.iterdir())
