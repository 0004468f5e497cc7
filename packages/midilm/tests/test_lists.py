"""Prompt lists and forms, as Windows and spreadsheets save them."""

import json

import pytest

from midilm import InputError
from midilm.text.forms import read_form
from midilm.text.prompt_lists import read_prompts

PROMPTS = ["a slow waltz, in D minor", 'a "Celtic" jig; fast', "café piano"]
QUOTED = ['"a slow waltz, in D minor"', '"a ""Celtic"" jig; fast"', "café piano"]

LISTS = {
    "plain.txt": PROMPTS,
    "blank.TXT": ["", PROMPTS[0], " ", *PROMPTS[1:], ""],
    "exported.txt": [f"{line}\t\t" for line in QUOTED],
    "column.csv": ["sep=;", *QUOTED],
    "dated.csv": ["Prompts,March 2025", "prompt,description", *(f"{line},for a client" for line in QUOTED)],
    "tabs.txt": ["No.\tPrompt", *(f"{n}\t{line}" for n, line in enumerate(QUOTED))],
    "titled.csv": ["Ideas for March;;", ";;", "PROMPT;;", *(f"{line};;" for line in QUOTED), ";;"],
    "titled.txt": ["Prompts", "", "Prompt", *PROMPTS],
    "columns.csv": ["sep=;", "Ideas", "No.;Prompt;Done", *(f"{n};{line};" for n, line in enumerate(QUOTED))],
    "rows.jsonl": [json.dumps({"Prompt": each}) for each in PROMPTS],
}


def saved_by_windows(path, lines):
    path.write_bytes("".join(f"{line}\r\n" for line in lines).encode("utf-8-sig"))
    return path


@pytest.mark.parametrize("name", LISTS)
def test_a_list_gives_the_same_prompts_however_it_was_saved(tmp_path, name):
    assert read_prompts(saved_by_windows(tmp_path / name, LISTS[name])) == PROMPTS


def test_a_cell_with_a_line_break_is_one_prompt_and_a_word_among_prompts_is_no_heading(tmp_path):
    path = saved_by_windows(tmp_path / "a.csv", ['"a waltz', 'in D"', "text", "a jig"])
    assert read_prompts(path) == ["a waltz\nin D", "text", "a jig"]


@pytest.mark.parametrize(("name", "reason"), [("a.txt", "no prompts"), ("a.xlsx", "Save it as CSV")])
def test_a_list_that_cannot_be_read_says_why(tmp_path, name, reason):
    with pytest.raises(InputError, match=reason):
        read_prompts(saved_by_windows(tmp_path / name, ["Prompt", ",,"]))


FORMS = {
    "form.TOML": [
        *['Title = "Ours"', "", 'ORDER = "Verse; chorus; verse"'],
        *["[Verse]", "Bars = 4", 'Prompt = "calm, low"', "[Chorus]", "BPM = 92.5", 'Key = "G"'],
    ],
    "form.csv": ["Our song;;", "Section;Bars;Prompt;BPM;Key", "Verse;4;calm, low", ";;", "Chorus;;;92,5;G", "VERSE;;"],
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_the_same_however_it_was_saved(tmp_path, name):
    form = read_form(saved_by_windows(tmp_path / name, FORMS[name]))
    assert form.order == ("Verse", "Chorus", "Verse")
    assert form.sections == {"Verse": {"bars": 4, "prompt": "calm, low"}, "Chorus": {"tempo": 92.5, "key": "G"}}
