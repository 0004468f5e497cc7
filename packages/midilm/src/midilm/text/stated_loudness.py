"""How loud a prompt asks for the whole piece to be. Where it may mean one part or one moment, it asks for nothing."""

import re

from midilm.text.instrument_words import NAMED
from midilm.text.notation import clause_before, is_doubted

# The mean velocity of each.
VELOCITIES = {"very soft": 42, "soft": 56, "loud": 104, "very loud": 114}

_SOFT = r"soft(?![ -](?:rock|pop|jazz|synth|drink|toy))|softly|quiet|quietly|hushed"
_LOUD = r"loud|loudly|(?<!piano[ -])(?<!mezzo[ -])forte"
_VERY = r"(?:very|really|extremely|super) "
_WORDS = {
    "very soft": rf"pianissimo|{_VERY}(?:{_SOFT})",
    "soft": _SOFT,
    "very loud": rf"fortissimo|{_VERY}(?:{_LOUD})",
    "loud": _LOUD,
}

_CHANGES = re.compile(
    r"\b(?:start|begin|open|intro|verse|chorus|outro|build|grow|swell|crescendo|diminuendo|climax|fad|sudden|accent)"
    r"|\b(?:then|first|ends?|ending)\b"
)
_INSTRUMENT = rf"\b(?:{'|'.join(map(re.escape, NAMED))})s?\b"
_ASIDE_BEFORE = re.compile(rf"\b(?:with|over|under|to|from|for|in|of|at|on|out|about|like)\b|{_INSTRUMENT}")
_ASIDE_AFTER = re.compile(r",? n?or\b|[^,.;]*\b(?:under|beneath|behind|background)\b(?! (?:music|piece|track))")
_INSTRUMENT_AFTER = re.compile(rf"(?: (?!for\b|on\b|with\b)\w+)? {_INSTRUMENT}")


def _is_about_the_piece(found: re.Match[str], parts: int) -> bool:
    before, after = clause_before(found), found.string[found.end() :]
    is_aside = _ASIDE_BEFORE.search(before) and not before.endswith("played ")
    is_for_one = parts > 1 and _INSTRUMENT_AFTER.match(after)
    return not (is_doubted(found) or is_aside or is_for_one or _ASIDE_AFTER.match(after))


def loudness_in(text: str, parts: int) -> str | None:
    """One of `VELOCITIES`, for a piece of so many `parts`."""
    text = text.lower()
    said = [(level, found) for level, words in _WORDS.items() for found in re.finditer(rf"\b(?:{words})\b", text)]
    sides = {level.split()[-1] for level, found in said if not is_doubted(found)}
    if len(sides) > 1 or _CHANGES.search(text):
        return None
    return next((level for level, found in said if _is_about_the_piece(found, parts)), None)
