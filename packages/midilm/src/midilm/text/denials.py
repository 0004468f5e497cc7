"""Denied qualities as their opposites. A table of words makes "without sadness" read as sadness."""

import re

from midilm.music.instruments import PROGRAM_NAMED
from midilm.text.captions import WORDS
from midilm.text.notation import DEGREE, DENYING

_MOOD, _CAUSE = WORDS["mood"], WORDS["cause"]

# Each side of a quality has a word that stands for it, its adjectives, and its nouns. Opposites are next to each other.
_SIDES = {
    "simple": (WORDS["density"]["sparse"], ["space", "silence"]),
    "full": (WORDS["density"]["dense"], [*_CAUSE["dense"], "clutter", "fuss", "frill"]),
    "relaxed": (WORDS["energy"]["calm"], ["calm", "peace"]),
    "lively": (WORDS["energy"]["energetic"], ["energy", "excitement", "stress", "tension", "drama", "haste", "hurry"]),
    "pleasant": (_MOOD["warm"] + _MOOD["joyful"], [*_CAUSE["major"], "fun"]),
    "wistful": (_MOOD["wistful"] + _MOOD["sad"], [*_CAUSE["minor"], "sorrow", "grief", "tear", "worry", "worries"]),
}
_OPPOSITE = {side: [*_SIDES][place ^ 1] for place, side in enumerate(_SIDES)}
_ADJECTIVES = {word: side for side, (words, _) in _SIDES.items() for word in words}
_NOUNS = {noun + end: side for side, (_, nouns) in _SIDES.items() for noun in nouns for end in ("", "s")}

_WORD = r"[a-z]+(?:-[a-z]+)*"
_OR = rf",? n?or {DEGREE}"

# In "not heavy metal" and "no doom metal", what is denied is a thing. In "not sad piano", the piano is wanted.
_NOUNS_AFTER = "|".join([*WORDS["noun"]["any"], *map(re.escape, PROGRAM_NAMED)])
_ENDS = rf"(?=$| ?[^\w -]| - | (?:and|but|for|in|at|with|on|just|please|though|one|{_NOUNS_AFTER})\b)"
_DENIED = re.compile(
    rf"(?:(?P<not>{DENYING})|\b(?<!not )(?:no|without|free of) {DEGREE})"
    rf"(?P<words>{_WORD}(?:(?:, {_WORD}){{0,4}}{_OR}{_WORD}){{0,4}}){_ENDS}|\b(?P<free>[a-z]+)-free\b",
    re.IGNORECASE,
)


def _denied_in(found: re.Match[str]) -> dict[str, str | None]:
    """Each word, and its side if it has one."""
    words = re.split(rf"{_OR}|, ", (found["words"] or found["free"]).lower())
    return {word: _NOUNS.get(word) or (_ADJECTIVES.get(word) if found["not"] else None) for word in words}


def without_denials(prompt: str) -> str:
    """Such as "pleasant" for "not too sad", "no tears" or "worry-free". Other denials stay as they are.

    A denial is only left out where it sets a limit: in "calm, not sleepy", in "neither happy nor sad", and in "not too
    happy", which asks for no minor key.
    """
    prompt = " ".join(prompt.split())
    stated = {_ADJECTIVES.get(word) for word in re.findall(_WORD, _DENIED.sub(" ", prompt).lower())}
    denied = {side for found in _DENIED.finditer(prompt) for side in _denied_in(found).values()}

    def reworded(found: re.Match[str]) -> str:
        sides = _denied_in(found)
        if not any(sides.values()):
            return found[0]

        limits = stated | {_OPPOSITE[side] for side in denied if side}
        limits |= {"pleasant"} if re.search(r"(?i)\b(?:too|so|very|overly|super|extremely|less)\b", found[0]) else set()
        words = [
            _OPPOSITE[side] if side else f"not {word}" for word, side in sides.items() if not side or side not in limits
        ]
        return ", ".join(dict.fromkeys(words))

    return _DENIED.sub(reworded, prompt).strip() or "music"
