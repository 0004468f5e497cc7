import re
from dataclasses import replace
from random import Random

import pytest

from midilm.music.description import Description
from midilm.music.keys import Key
from midilm.music.piece import Meter
from midilm.text.captions import WORDS, random_caption


def captions(minor, mood):
    facts = Description(Key.on(2, minor), 100, Meter(4, 4), (0,), ("D",), 16, 200, 38, "medium", "moderate", mood)
    return [random_caption(facts, {}, Random(seed)) for seed in range(3000)]


@pytest.mark.parametrize(("minor", "mood"), [(True, "wistful"), (False, "warm")])
def test_a_compound_takes_its_sense_from_one_half_and_its_frame_from_either_mood(minor, mood):
    text, mode = " ".join(captions(minor, mood)), "minor" if minor else "major"

    causes, effects = set(re.findall(r"(\w+)-soaked", text)), set(re.findall(r"\bmind-(\w+)", text))
    assert len(causes) > 5
    assert causes <= set(WORDS["cause"][mode])
    assert len(effects) > 5
    assert effects <= set(WORDS["effect"][mode])
    assert re.search(r"\w-souled", text)


def test_a_clause_with_that_becomes_the_verb_of_its_sentence():
    text = " ".join(captions(True, "wistful"))
    assert re.search(r"(It|The piece|The music) (breaks the heart|(makes|brings) you [a-z ]+)\.", text)
    assert "is that" not in text


def test_a_caption_names_only_its_own_patterns_and_a_frequent_one_less_often():
    facts = Description(None, 100, Meter(4, 4), (128,), (), 16, 200, 38, "medium", "moderate", None)
    facts = replace(facts, patterns=("backbeat", "claps"))
    texts = [random_caption(facts, {"genre": "rock"}, Random(seed)) for seed in range(1000)]
    counts = {
        pattern: sum(any(phrase in text for phrase in phrases) for text in texts)
        for pattern, phrases in WORDS["pattern"].items()
    }

    assert {pattern for pattern, count in counts.items() if count} == {"backbeat", "claps"}
    assert counts["claps"] > 2 * counts["backbeat"]
