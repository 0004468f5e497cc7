import json
from io import BytesIO

import mido
import numpy as np
import pytest

import midilm


@pytest.fixture(scope="module")
def composer():
    return midilm.load("starter", "cpu", "float32")


def read_arguments(song):
    """Return the keywords that the last text events of the song's file record."""
    midi = mido.MidiFile(file=BytesIO(song.to_bytes()), charset="utf-8")
    facts = dict(message.text.split(": ", 1) for message in midi if message.type == "text")
    assert facts["environment"].endswith(", cpu, float32")
    return {"prompt": facts.get("prompt", ""), "seed": int(facts["seed"])} | json.loads(facts["options"])


@pytest.mark.parametrize(
    "options",
    [
        {"bars": np.int64(3), "key": "F# minor", "guidance": 0, "temperature": 0.8, "takes": 2},
        {"bars": 2, "instruments": ("flute", "cello"), "ranges": {"cello": (36, 50)}, "loop": True, "takes": 2},
        {"bars": 2, "free": True, "takes": 2},
    ],
)
def test_every_take_of_a_list_is_rebuilt_from_its_file(composer, options):
    for takes in composer.generate(["a lullaby", "a quiet march"], seed=5, **options):
        for song in takes:
            assert composer.generate(**read_arguments(song)).to_bytes() == song.to_bytes()


def test_a_form_is_stored_by_content(composer, tmp_path):
    path = tmp_path / "private.toml"
    path.write_text('order = "a b a"\ntempo = 99\n[a]\nbars = 2\n[b]\nbars = 1\nkey = "G"\n')
    song = composer.generate("for harp", form=path, seed=1)
    path.unlink()
    assert b"private" not in song.to_bytes()
    assert composer.generate(**read_arguments(song)).to_bytes() == song.to_bytes()


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("infill", {"bars": range(2, 5), "track": "Cello", "grid": "1/8"}),
        ("accompany", {"add": ["flute"], "prompt": "light"}),
        ("continue_", {"bars": 3, "ending": False}),
    ],
)
def test_every_take_of_an_edit_is_rebuilt_from_its_file(composer, method, arguments):
    source = midilm.Song(composer.generate("for piano and cello", bars=4, seed=1).piece).to_bytes()
    edit = getattr(composer, method)
    for song in edit(source, takes=2, seed=3, **arguments):
        assert edit(source, **read_arguments(song)).to_bytes() == song.to_bytes()


def test_a_negative_row_is_rejected(composer):
    with pytest.raises(midilm.InputError, match="row must be"):
        composer.generate("a lullaby", row=-1)
