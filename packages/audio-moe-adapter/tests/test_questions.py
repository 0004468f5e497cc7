from pathlib import Path
from random import Random

from audio_moe_adapter.data.items import Item
from audio_moe_adapter.data.questions import varied_messages
from audio_moe_adapter.model.chat import AUDIO_TOKEN


def questions(**fields):
    item = Item(name="a.wav", files=(Path("a.wav"),), label="dog", domain="sound", **fields)
    asked = (varied_messages(item, "label", [], Random(seed))[0]["content"] for seed in range(400))
    return {each.replace(AUDIO_TOKEN, "").strip() for each in asked}


def test_a_label_is_asked_for_in_many_ways_and_sometimes_with_an_aside():
    asked = questions()
    assert len(asked) > 80
    assert any(each.endswith("Thanks!") for each in asked)


def test_a_question_that_the_data_gives_is_left_as_it_is():
    assert questions(question="Which {pet}?") == {"Which {pet}?"}
