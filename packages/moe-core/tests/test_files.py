import mido
import pytest

from moe_core import InputError
from moe_core.files import atomic_output, fresh_path
from moe_core.midi.drawing import draw_piano_roll
from moe_core.midi.reading import find_midi_files, read_score


def test_an_existing_file_survives_a_refusal_and_a_failed_write(tmp_path):
    path = tmp_path / "song.mid"
    path.write_text("old")

    def write(force):
        with atomic_output(path, force) as partial:
            partial.write_text("new")
            raise OSError("disk full")

    with pytest.raises(InputError, match="--force"):
        write(force=False)
    with pytest.raises(OSError, match="disk full"):
        write(force=True)

    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("song.mid", "old")]
    assert fresh_path(path).name == "song-2.mid"


def test_midi_files_are_found_in_any_case_but_not_when_hidden(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("a.MID", "deep/b.midi", "._a.mid", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in find_midi_files(tmp_path)] == ["a.MID", "b.midi"]


def test_a_piano_roll_draws_each_note_and_keeps_names_as_text(tmp_path):
    track = [mido.MetaMessage("track_name", name=r"$\nonsense$")]
    for pitch in (60, 67):
        track += [mido.Message("note_on", note=pitch), mido.Message("note_off", note=pitch, time=480)]
    mido.MidiFile(tracks=[mido.MidiTrack(track)]).save(tmp_path / "a.mid")

    figure = draw_piano_roll(read_score(tmp_path / "a.mid"), r"$\nonsense$")
    figure.savefig(tmp_path / "a.png")
    assert [tuple(line[0]) for line in figure.axes[0].collections[0].get_segments()] == [(0, 60), (480, 67)]
