"""The metre that a prompt states."""

import re

from midilm.music.piece import Meter
from midilm.text.notation import NUMBER, START, number_of
from midilm.tokens.vocabulary import DENOMINATORS
from moe_core import InputError

MAX_BEATS = 32

_METER_WORDS = {
    "common time|four on the floor": Meter(4, 4),
    "cut time|cut common|alla breve": Meter(2, 2),
    "triple (?:time|met(?:re|er))": Meter(3, 4),
    "slip[ -]?jig": Meter(9, 8),
    "waltz(?:es)?|valse|minuet|menuet|mazurka|polonaise|sarabande|ländler": Meter(3, 4),
    "jigs?|gigue|tarantella|barcarolle|siciliana": Meter(6, 8),
    "polka": Meter(2, 4),
}

_FRACTION = re.compile(
    rf"(?P<before>\b[a-z]+:? )?{START}(?P<beats>\d{{1,3}}(?:\+\d)*)\s?[/⁄]\s?(?P<unit>\d{{1,3}})(?![\w/])"
    r"(?=[\s-]?(?P<after>[a-z]*))"
)
_IDIOMS = ("24/7", "50/50", "9/11", "20/20")


def _checked(numerator: int, denominator: int) -> Meter:
    if not 1 <= numerator <= MAX_BEATS or denominator not in DENOMINATORS:
        raise InputError(
            f"{numerator}/{denominator} is not a possible metre. The upper number is from 1 to {MAX_BEATS}, and the "
            f"lower is one of {', '.join(map(str, DENOMINATORS))}."
        )
    return Meter(numerator, denominator)


def _metre_certainty(fraction: re.Match[str]) -> int:
    """0 for a note value, a chord, a date or an idiom; 2 where the words around it say that it is a metre."""
    before = (fraction["before"] or "").strip(": ")
    if f"{fraction['beats']}/{fraction['unit']}" in _IDIOMS or re.fullmatch(
        "notes?|chords?|speed|size|of", fraction["after"]
    ):
        return 0
    if before in ("in", "meter", "metre", "signature") or fraction["after"] in ("time", "meter", "metre"):
        return 2
    return int(fraction["beats"] != "1" and before not in ("on", "released", "dated", "born"))


def meter_in(text: str) -> Meter | None:
    """A time signature, or else the usual one of a named dance."""
    text = text.lower().replace("¾", "3/4")
    fraction = max(_FRACTION.finditer(text), key=_metre_certainty, default=None)
    if fraction and _metre_certainty(fraction):
        return _checked(sum(map(int, fraction["beats"].split("+"))), int(fraction["unit"]))

    spoken = rf"\b(?P<in>in )?(?P<beats>{NUMBER})[\s-](?P<unit>two|four|quarter|eight|2|4|8)\b"
    spoken += r"(?P<time> time| met(?:re|er))?"
    for found in re.finditer(rf"{spoken}(?![\s-]?(?:bar|measure|sec|min|part|voice))", text):
        hyphenated = re.fullmatch(r"[a-z]+-(?:four|eight)", found[0])
        if (found["in"] or found["time"] or hyphenated) and number_of(found["beats"]) <= 15:
            return _checked(int(number_of(found["beats"])), int(number_of(found["unit"].replace("quarter", "4"))))

    per_bar = (
        rf"\b({NUMBER}) (?:(eighth|quaver)s?|beats?|quarter|crotchets?)(?:[ -]notes?)?(?: beats)? (?:per|to|in|a) ?"
    )
    per_bar += r"(?:the|a|each|every)? ?(?:bar|measure)"
    if counted := re.search(per_bar, text):
        return _checked(int(number_of(counted[1])), 8 if counted[2] else 4)

    return next(
        (meter for words, meter in _METER_WORDS.items() if re.search(rf"(?<!not a )\b(?:{words})\b", text)), None
    )


def meter_named(name: str) -> Meter:
    """The metre that a flag names."""
    if found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", name):
        return _checked(int(found[1]), int(found[2]))
    if meter := meter_in(name):
        return meter
    raise InputError(f"'{name}' is not a metre. Write it like 3/4 or 6/8.")
