"""Every table, column and row beside MIDI files is used or named, and no row marked test is trained on."""

import json

import pytest
from tunes import write_tune

import midilm
from midilm.data.preparing import ARRAYS
from moe_core.corpus.prepared import PreparedData
from moe_core.corpus.tables import Columns, read_table
from moe_core.files import read_text


@pytest.fixture
def directory(tmp_path):
    for seed, name in enumerate(["a.mid", "b.mid", "more/c.mid"]):
        write_tune(tmp_path / "data" / name, seed)
    return tmp_path / "data"


def prepare_with_tables(directory, tables):
    for name, text in tables.items():
        (directory / name).write_text(text, "utf-8")
    report = midilm.prepare(directory, directory.parent / "prepared")
    return {record.name: record for record in PreparedData(report.folder, ARRAYS).records}, report


@pytest.mark.parametrize(
    "tables",
    [
        {"caption.csv": "file,caption,split\nmore/c.mid,a waltz,test"},
        {"metadata.csv": "file,desc,set\nmore/c.mid,a waltz,test"},
        {"My Songs.TSV": "file\tcaption\tusage\nmore/c.mid\ta waltz\tTest\nb.mid\tb\ttrain"},
        {"metadata.csv": "file,caption,is_test\nmore/c.mid,a waltz,TRUE\nb.mid,b,FALSE"},
        {"metadata.csv": "file,caption,\nmore/c.mid,a waltz,test"},
        {"captions.csv": "file,caption\nmore/c.mid,a waltz", "metadata.csv": "file,split\nmore/c.mid,test"},
        {"more/metadata.csv": "file,caption\nc.mid,a waltz", "../splits.csv": "file,split\ndata/more/c.mid,test"},
        {"test.csv": "file,caption\nmore/c.mid,a waltz"},
        {"songs.json": json.dumps([{"file": "more/c.mid", "caption": "a waltz", "split": "test"}])},
        {"metadata.csv": "file,caption,split\nc,a waltz,test"},
        {"metadata.csv": "file,caption,split\nC:\\Music\\more\\C.mid,a waltz,test"},
        {"metadata.csv": "file,caption,split\nmore/c.mid,a\u00a0waltz,\u200btest\nTotal,1,"},
        {"metadata.csv": "file,caption\nmore/c.mid,a waltz\n\ufeffsplit;file;text\ntest;more/c.mid;a waltz"},
    ],
)
def test_a_row_marked_test_is_held_out_with_its_caption(directory, tables):
    records, report = prepare_with_tables(directory, tables)
    assert (records["more/c.mid"].split, records["more/c.mid"].captions) == ("test", ["a waltz"])
    assert [name for name, record in records.items() if record.split == "test"] == ["more/c.mid"]
    assert (report.skipped, report.notices) == ({}, [])


def test_a_directory_named_test_is_held_out(directory):
    (directory / "more").rename(directory / "Test")
    assert prepare_with_tables(directory, {})[0]["Test/c.mid"].split == "test"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"list.csv": "song,split\nb.mid,test"}, "list.csv .*column called file"),
        ({"list.csv": "file,caption,split\nb.mid,slow, sad,test"}, "list.csv, line 2"),
        ({"test.txt": "b.mid\n"}, "test.txt"),
        ({"captions.xlsx": "PK"}, "Save it as CSV"),
        ({"metadata.csv": "b.mid,x,test\nfile,caption,split\na.mid,y,train"}, "above the header"),
        ({"metadata.csv": "file,set\nb.mid,heldout\na.mid,train"}, "'heldout' of b.mid"),
        ({"train.csv": "file,split\nb.mid,train", "test.csv": "file\nb.mid"}, "in both"),
    ],
)
def test_a_test_mark_that_cannot_be_applied_is_an_error(directory, tables, message):
    with pytest.raises(midilm.InputError, match=message):
        prepare_with_tables(directory, tables)


def test_unused_tables_columns_and_rows_are_named(directory):
    tables = {"metadata.csv": "file,caption,caption,mood\na.mid,x,y,sad\n,orphan", "budget.csv": "item,cost\nx,1"}
    report = prepare_with_tables(directory, tables)[1]
    assert all(word in str(report) for word in ("caption_3", "mood", "orphan", "budget.csv"))


def test_describe_needs_no_split(directory):
    (directory / "metadata.csv").write_text("file,composer,split\na.mid,Satie,heldout\na.mid,Satie,train")
    assert [row.get("composer") for row in midilm.describe(directory)] == ["Satie", None, None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("caption", ["une valse très lente", "Stück für Flöte – “langsam”", "niño", "São João"])
def test_an_encoding_gives_the_same_rows(tmp_path, encoding, caption):
    (tmp_path / "t.csv").write_bytes(f"file,caption\r\na.mid,{caption}\r\n".encode(encoding))
    assert read_table(tmp_path / "t.csv", Columns("files", {})) == [{"file": "a.mid", "caption": caption}]


@pytest.mark.parametrize("text", ["♪ à in\n", "0.mid,♪ in\n", ""])
def test_utf8_has_precedence_over_cp1252(tmp_path, text):
    (tmp_path / "t.txt").write_bytes(text.encode())
    assert read_text(tmp_path / "t.txt") == text
