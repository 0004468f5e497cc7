"""Prompt lists give every prompt with its controls, and captions stay true when transposed."""

import subprocess
import sys

import mido
import pytest

from midilm import InputError
from midilm.text.prompt_lists import PromptRow, merge_row_controls, read_prompt_rows
from midilm.text.transposing import transpose_caption

PLAIN_ROWS = [PromptRow("a waltz"), PromptRow("a jig")]
CONTROLLED_ROWS = [PromptRow("a waltz", {"tempo": 92.5}), PromptRow("a jig")]


def read_rows(tmp_path, text):
    (tmp_path / "list.csv").write_text(text, "utf-8")
    return read_prompt_rows(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("prompt\na waltz\n\ufeffPrompt\na jig\nTotal: 2", PLAIN_ROWS),
        ("March\nprompt\na waltz\nMarch\nprompt\na jig", PLAIN_ROWS),
        ("March\nprompt,bpm\na waltz,92.5\nMarch\nprompt,bpm\na jig,", CONTROLLED_ROWS),
        ("prompt;tempo\na waltz;92,5 BPM\nprompt\na jig", CONTROLLED_ROWS),
        ("prompt\na jig\nprompt,tempo\na waltz,92.5", CONTROLLED_ROWS[::-1]),
        ("id,idea,bpm\n1,a waltz,92.5\n2,a jig,\nTotal,,92.5", CONTROLLED_ROWS),
        ("```csv\nprompt,bpm\na waltz,9.25E+01\na jig,\n```", CONTROLLED_ROWS),
        ("id,brief,bpm\n1,a waltz,92.5\n2,a jig,n/a", CONTROLLED_ROWS),
        ("prompt,description\na waltz,level 1\n,level 2\na jig,", PLAIN_ROWS),
        ("piano, chords\na waltz, slow", [PromptRow("piano, chords"), PromptRow("a waltz, slow")]),
    ],
)
def test_every_prompt_is_read_with_its_controls(tmp_path, text, expected):
    assert read_rows(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("client,brief\nAcme,a waltz", "columns client, brief"),
        ("1,a waltz\n2,a jig", "Name the column"),
        ("prompt,bars\na waltz,4.5", "bars must be a whole number, got '4.5'"),
    ],
)
def test_an_ambiguous_list_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path, text)


def test_unused_lines_columns_and_rows_are_logged(tmp_path, caplog):
    read_rows(tmp_path, "a polka\nprompt,mood\na waltz,sad\n,orphan")
    assert all(word in caplog.text for word in ("a polka", "mood", "orphan"))


def test_a_length_flag_overrides_either_length_column():
    assert merge_row_controls({"bars": 4, "seconds": None}, {"seconds": 9}) == {"bars": 4, "seconds": None}


def test_generate_applies_each_row_and_flags_have_precedence(tmp_path):
    (tmp_path / "list.csv").write_text("prompt,key,tempo,bars\na waltz,D minor,90,9\na jig,G,120,9")
    command = [sys.executable, "-m", "midilm", "generate", "--prompts", "list.csv", "-o", "out", "--bars", "1"]
    result = subprocess.run([*command, "--model", "starter"], cwd=tmp_path, capture_output=True, text=True, check=True)

    assert "9 bars" not in result.stderr
    for name, key, bpm in [("0001.mid", "Dm", 90), ("0002.mid", "G", 120)]:
        messages = {message.type: message for message in mido.MidiFile(tmp_path / "out" / name)}
        assert (messages["key_signature"].key, round(mido.tempo2bpm(messages["set_tempo"].tempo))) == (key, bpm)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a tune in f# for piano", "a tune in Ab for piano"),
        ("a tune in e flat.", "a tune in F."),
        ("a jig in dm", "a jig in E minor"),
        ("a waltz in a minor, slow", "a waltz in B minor, slow"),
        ("played in a hurry, I'd say", "played in a hurry, I'd say"),
        ("an r&b groove", "an r&b groove"),
        ("a waltz in a minor key", None),
        ("a reel in d dorian", None),
        ("a reel in a mixolydian", None),
        ("over em, c and g7", None),
        ("for horn in F", None),
        ("Walzer in fis-Moll", None),
        ("una cumbia en la menor", None),
    ],
)
def test_a_transposed_caption_never_keeps_its_old_key(caption, expected):
    assert transpose_caption(caption, 2) == expected
