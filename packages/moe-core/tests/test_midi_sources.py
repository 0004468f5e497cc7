"""A MIDI file that a table or a directory marks as test is in the test split."""

import pytest

from moe_core import InputError
from moe_core.corpus.sources import open_source


def read_splits(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    with open_source(directory) as entries:
        return {entry.name: entry.split for entry in entries}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("splits/test.csv", "file\nmidi/b.mid"),
        ("meta/metadata.csv", "file,split\nb.mid,test"),
        ("metadata.csv", "file,split,test_set\nmidi/b.mid,test,False"),
    ],
)
def test_a_table_marks_a_file_as_test(tmp_path, name, content):
    splits = read_splits(tmp_path / "data", {"midi/a.mid": "", "midi/b.mid": "", name: content})
    assert splits == {"midi/a.mid": None, "midi/b.mid": "test"}


def test_a_test_flag_that_contradicts_the_split_is_an_error(tmp_path):
    with pytest.raises(InputError, match="in both"):
        read_splits(tmp_path / "data", {"a.mid": "", "metadata.csv": "file,split,test_set\na.mid,train,True"})


@pytest.mark.parametrize(
    ("name", "expected"), [("test_set", "test"), ("TestSet", "test"), ("val data", "validation"), ("Crash Test", None)]
)
def test_a_directory_name_states_a_split(tmp_path, name, expected):
    assert read_splits(tmp_path / "data", {f"{name}/a.mid": ""}) == {f"{name}/a.mid": expected}
