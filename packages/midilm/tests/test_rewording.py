import numpy as np
import pytest

import midilm
from midilm.composing.passes import encode_prompt
from midilm.text.denials import without_denials
from midilm.text.hints import with_hints


@pytest.mark.parametrize(
    ("prompt", "read"),
    [
        ("Not  too sad, for piano", "pleasant, for piano"),
        ("don't make it sad, gloomy or dark", "pleasant"),
        ("not a sad one", "pleasant one"),
        ("nothing too busy", "simple"),
        ("not loud or hectic", "not loud, relaxed"),
        ("without too many ornaments", "simple"),
        ("not too much energy", "relaxed"),
        ("a worry-free tune, no drums", "a pleasant tune, no drums"),
        ("never cheerful", "wistful"),
        ("happy, but not upbeat", "happy, but"),
        ("a calm lullaby, not sleepy", "a calm lullaby,"),
        ("a waltz, not too upbeat", "a waltz,"),
        ("neither happy nor sad", "music"),
        ("not sad piano", "pleasant piano"),
        ("more or less happy", "more or less happy"),
        ("not without sadness", "not without sadness"),
    ],
)
def test_a_denied_quality_becomes_its_opposite_unless_it_only_sets_a_limit(prompt, read):
    assert without_denials(prompt) == read


@pytest.mark.parametrize(
    "prompt",
    "royalty-free|no heavy drums|not heavy metal|no doom metal|not only happy|why not make it sad|no gap".split("|"),
)
def test_other_denials_stay(prompt):
    assert without_denials(prompt) == prompt


def test_a_denial_is_reworded_for_composing_but_not_for_training(starter):
    encode = starter.processor.encode_text
    assert encode_prompt((starter.model, starter.processor), "no sorrow") == encode("pleasant") != encode("no sorrow")


@pytest.mark.parametrize(
    "prompt",
    [
        "neither fast nor slow",
        "not loud or fast",
        "anything but fast",
        "nothing too fast",
        "it isn't slow",
        "not brisk",
        "not super fast",
        "not too slowly",
    ],
)
def test_a_denied_tempo_is_a_moderate_one(prompt):
    assert midilm.read_controls(prompt).tempo == midilm.read_controls("not fast").tempo == (84, 116)


@pytest.mark.parametrize(
    ("prompt", "tempo"),
    [
        ("no faster than 100 bpm", (70, 100)),
        ("nothing above 100 bpm", (70, 100)),
        ("no slower than 120 bpm", (120, 150)),
        ("over 120 bpm", (121, 150)),
        ("a calm piece without any fast passages", (50, 116)),
        ("no slow parts", (84, 190)),
        ("drum and bass with no slow parts", (166, 176)),
        ("a ballad with no fast runs", (60, 92)),
        ("it should not be played faster than 90 bpm", (63, 90)),
        ("at least 120 bpm", (120, 150)),
        ("at most 100 bpm", (70, 100)),
        ("not slow but fast", (126, 168)),
    ],
)
def test_a_denied_limit_or_passage_rules_out_its_own_side(prompt, tempo):
    assert midilm.read_controls(prompt).tempo == tempo


@pytest.mark.parametrize(
    ("prompt", "hints"),
    [
        ("a sad piano piece", ", slow"),
        ("sad rock", ", slow, in 4/4"),
        ("a jazz trio", ", in 4/4"),
        *(
            (each, "")
            for each in ("a jazz waltz", "sad, 140 BPM", "sad but frantic", "not sad", "not a funeral march", "a tango")
        ),
    ],
)
def test_what_is_usual_is_hinted_at_where_nothing_says_otherwise(prompt, hints):
    assert with_hints(prompt, midilm.read_controls(prompt)) == prompt + hints


def test_a_style_with_a_melody_instrument_keeps_its_band():
    band, with_flute = (midilm.read_controls(each).ensemble.programs for each in ("rock", "a rock song with flute"))
    assert with_flute == (*band, 73)


def test_the_first_violin_is_the_higher(starter):
    for song in starter.generate(["two violins"] * 8, bars=2, seed=0):
        notes = song.piece.notes
        assert np.mean(notes["pitch"][notes["track"] == 0]) >= np.mean(notes["pitch"][notes["track"] == 1])
