"""Labels and transcripts as questions and answers, in varied words."""

import tomllib
from collections.abc import Sequence
from importlib.resources import files
from random import Random

from audio_moe_adapter.data.items import Item
from audio_moe_adapter.model.chat import AUDIO_TOKEN

_WORDING = tomllib.loads(files("audio_moe_adapter.data").joinpath("wording.toml").read_text("utf-8"))

_WITH_OPTIONS = 0.15
_WITH_ASIDE = 0.2
_QUESTION_FIRST = 0.15
_MOST_OPTIONS = 5


def kinds_of(item: Item) -> list[str]:
    """What an item can be asked for, the most specific first."""
    if item.messages:
        return ["messages"]
    if item.is_unanswered:
        return ["answer"]
    return [kind for kind in ("answer", "label", "text", "continuation") if getattr(item, kind)]


def _wordings(item: Item, kind: str) -> list[str]:
    if (item.question or item.is_spoken) and kind == kinds_of(item)[0]:
        return [item.question]
    if kind == "label":
        return [*_WORDING["label"].get(item.domain, []) * 2, *_WORDING["label"]["audio"]]
    return _WORDING["forms"]["transcript" if kind == "text" else kind]


def exchange(question: str, answer: str, question_first: bool = False) -> list[dict[str, str]]:
    """Flat messages about one clip."""
    content = f"{question}\n{AUDIO_TOKEN}" if question_first else f"{AUDIO_TOKEN}\n{question}"
    return [{"role": "user", "content": content.strip()}, {"role": "assistant", "content": answer}]


def plain_messages(item: Item, kind: str, question: str = "") -> list[dict[str, str]]:
    """An item's conversation, with this question or else the most usual one."""
    return item.messages or exchange(question or _wordings(item, kind)[0], getattr(item, kind))


def varied_messages(item: Item, kind: str, classes: Sequence[str], rng: Random) -> list[dict[str, str]]:
    """An item's conversation in any of its wordings. A label is sometimes asked for among other `classes`."""
    if item.messages:
        return item.messages

    question = rng.choice(_wordings(item, kind))
    if kind == "label" and len(classes) > 1 and rng.random() < _WITH_OPTIONS:
        options = rng.sample(classes, rng.randint(2, min(_MOST_OPTIONS, len(classes))))
        if item.label not in options:
            options[rng.randrange(len(options))] = item.label
        question += " " + rng.choice(_WORDING["forms"]["options"]).format(options=", ".join(options))
    elif not (item.question or item.is_spoken) and rng.random() < _WITH_ASIDE:
        question = rng.choice(_WORDING["forms"]["asides"]).format(question=question)
    return exchange(question, getattr(item, kind), rng.random() < _QUESTION_FIRST)
