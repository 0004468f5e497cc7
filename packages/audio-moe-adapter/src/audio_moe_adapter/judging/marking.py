"""Whether a reply is right, by the rule of its kind of question."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from random import Random

from rapidfuzz.distance import Levenshtein

from audio_moe_adapter.data.items import Item
from audio_moe_adapter.words import words_of

LETTERS = "ABCD"

# Tried in this order on a reply in lower case, with quotes and emphasis as spaces.
_END = r"(?:\s*(?:[.,:)(\n]|$))"
_CUE = r"(?:answer(?: to [\w -]+)? (?:is|would be):?|answer:|select|choose|option|答案[是选]|选项)"
_LETTER_PATTERNS = [
    rf"{_CUE}\s*\(?([a-d])(?:{_END}|(?<!a)\s)",
    r"\b([a-d])\)? (?:is the (?:best|correct|right)|would be)",
    rf"^\s*\(?([a-d]){_END}",
    r"(?:^|[\s(])([a-d])\s*(?:[.,:)]|$)",
]


@dataclass(frozen=True)
class Mark:
    """`read_as` is the class, choice or letter that a reply gives. None is a reply that could not be parsed."""

    is_right: bool
    read_as: str | None


def class_named(reply: str, classes: Collection[str]) -> str | None:
    """The one class whose words stand in the reply. Within "electric piano", "piano" does not count."""
    if reply.strip() in classes:
        return reply.strip()

    text, found = f" {' '.join(words_of(reply))} ", []
    for name in sorted(classes, key=lambda name: (-len(words_of(name)), name)):
        if words_of(name) and (phrase := f" {' '.join(words_of(name))} ") in text:
            text = text.replace(phrase, " | ")
            found.append(name)
    return found[0] if len(found) == 1 else None


def matches_choice(reply: str, answer: str, choices: Sequence[str]) -> bool:
    """MMAU's rule: the reply holds every word of the answer, and no word that only wrong choices have."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w+", text.lower()))

    only_wrong = set().union(*map(words, choices)) - words(answer)
    return bool(words(reply)) and words(answer) <= words(reply) and not words(reply) & only_wrong


def letter_in(reply: str) -> str | None:
    """The letter from A to D that a reply gives as its answer."""
    plain = re.sub(r" +", " ", re.sub(r"[*\"{}\\]|\B'|'\B", " ", reply.lower())).strip()
    matches = (re.search(pattern, plain) for pattern in _LETTER_PATTERNS)
    return next((match[1].upper() for match in matches if match), None)


def word_errors(reply: str, transcript: str) -> tuple[int, int]:
    """The words that are substituted, missing or added, and the words of the transcript."""
    return Levenshtein.distance(words_of(reply), words_of(transcript)), len(words_of(transcript))


def mark(reply: str, item: Item, expected: str, classes: Collection[str], rng: Random) -> Mark:
    """As VoiceBench does, a reply to a lettered question that cannot be parsed is given a random letter."""
    if item.is_spoken and expected.upper() in set(LETTERS):
        letter = letter_in(reply)
        return Mark((letter or rng.choice(LETTERS)) == expected.upper(), letter)

    if item.choices and item.answer:
        chosen = next((each for each in (expected, *item.choices) if matches_choice(reply, each, item.choices)), None)
        return Mark(chosen == expected, chosen)

    if expected == item.label:
        named = class_named(reply, classes)
        return Mark(named == expected, named)
    return Mark(words_of(reply) == words_of(expected), reply or None)
