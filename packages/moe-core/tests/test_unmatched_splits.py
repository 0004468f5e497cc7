import logging

import pytest

from moe_core import InputError
from moe_core.corpus.sources import entries_beside, open_source


def read_splits(directory, table):
    for name in ("001.mid", "002.mid"):
        (directory / name).touch()
    (directory / "metadata.csv").write_text(table)
    with open_source(directory) as entries:
        return {entry.name: entry.split for entry in entries}


@pytest.mark.parametrize("name", ["2", "002.wav"])
def test_a_test_row_that_may_mean_an_unlisted_file_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match=f"test row '{name}' names no MIDI file"):
        read_splits(tmp_path, f"file,split\n001.mid,train\n{name},test\n")


def test_a_missing_test_file_is_only_reported_if_every_file_has_a_row(tmp_path):
    splits = read_splits(tmp_path, "file,split\n001.mid,train\n002.mid,train\n003.mid,test\n")
    assert splits == {"001.mid": "train", "002.mid": "train", "003.mid": "test"}


def test_a_test_flag_may_have_punctuation_but_no_unknown_value(tmp_path):
    assert read_splits(tmp_path, "file;Test?\n001.mid;\n002.mid;x\n") == {"001.mid": None, "002.mid": "test"}
    with pytest.raises(InputError, match="FALSCH"):
        read_splits(tmp_path, "file;is_test\n001.mid;FALSCH\n002.mid;WAHR\n")


def test_unused_columns_beside_files_are_logged(tmp_path, caplog):
    read_splits(tmp_path, "file,rating\n001.mid,5\n")
    with caplog.at_level(logging.WARNING):
        entries_beside([tmp_path])
    assert "these columns are not used: rating" in caplog.text
