"""How people write notes and numbers, as pieces of regular expressions."""

import re

NOTE_NAME = r"(?P<letter>[A-Ga-g])(?:(?P<sharp>\s?[#♯]|[\s-]?(?i:sharp))|(?P<flat>[bB]|\s?♭|[\s-]?(?i:flat)))?"

PITCH_CLASSES = dict(zip("cdefgab", (0, 2, 4, 5, 7, 9, 11), strict=True))

_UNITS = "one two three four five six seven eight nine".split()
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_VALUES = dict(zip(_UNITS + _TEENS + _TENS, [*range(1, 20), *range(20, 100, 10)], strict=True))

_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})(?:[\s-]?(?:{'|'.join(_UNITS)}))?|{'|'.join(_TEENS + _UNITS)})"
_HUNDREDS = rf"(?:(?:a|{'|'.join(_UNITS)})\s)?hundred(?:\s(?:and\s)?{_BELOW_100})?"
_IN_WORDS = rf"(?:{_HUNDREDS}|one[\s-](?=\w+ty){_BELOW_100}|(?:(?:half\sa|a|{'|'.join(_UNITS)})\s)?dozen|{_BELOW_100})"

NUMBER = rf"(?:\d{{1,3}}(?:,\d{{3}})+|\d+(?:\.\d+)?|{_IN_WORDS}\b)"
AMOUNT = rf"(?:(?<![\w)])-)?{NUMBER}"
BPM = r"(?:bpm|b\.p\.m|beats?\s?(?:per|a|/)\s?min(?:ute)?)"

# Where a number may start: not inside a word, a fraction, a decimal or a time.
START = r"(?<![\w/.:])"


def accidental_of(match: re.Match[str]) -> int:
    """1, -1 or 0 for a match that holds NOTE_NAME."""
    return bool(match["sharp"]) - bool(match["flat"])


def number_of(text: str) -> float:
    """The value of a NUMBER or an AMOUNT. "one-forty" is 140."""
    if text.startswith("-"):
        return -number_of(text[1:])
    if text.endswith("dozen"):
        return 6 if text.startswith("half") else 12 * _VALUES.get(text.split()[0], 1)
    if text[0].isdigit():
        return float(text.replace(",", ""))

    text = re.sub(r"^one[\s-](?=\w+ty)", "hundred ", text)
    total = 0
    for word in re.findall("|".join(["hundred", *_TENS, *_TEENS, *_UNITS]), text.lower()):
        total = max(total, 1) * 100 if word == "hundred" else total + _VALUES[word]
    return total


# What stands before a denied adjective, such as "not too", "nothing" or "don't make it". DEGREE is its second part.
DEGREE = (
    r"(?:(?:too|so|very|overly|really|super|extremely|at all|that|be|sound|feel|gets?|go|play|played"
    r"|make it|want it|to|anything|an?|any|much|many) )*"
)
DENYING = (
    r"\b(?<!why )(?<!more or )(?:not|never|nothing|neither|non|less|avoid|anything but|cannot|dont|\w+n['’]t)"
    rf"[ -]{DEGREE}"
)
_DENIED_BEFORE = re.compile(rf"(?:(?P<not>{DENYING})|\b(?:no|without) {DEGREE})(?:(?:\w+, )*\w+ n?or {DEGREE})?$")
_DOUBTING = re.compile(r"\b(?:not?|never|nothing|neither|avoid\w*|without|instead of|than|dont)\b|n['’]t\b")


def denial_before(found: re.Match[str]) -> re.Match[str] | None:
    """What denies these words of a lower-case text. Its group `not` is empty for "no" and "without"."""
    return _DENIED_BEFORE.search(found.string, 0, found.start())


def clause_before(found: re.Match[str]) -> str:
    """From the last stop or comma up to these words, in lower case."""
    return re.split(r"[,.;:!?]| but ", found.string[: found.start()].lower())[-1]


def is_doubted(found: re.Match[str]) -> bool:
    """Whether anything earlier in the clause may deny these words. It is for those that are safer left unread."""
    return bool(denial_before(found) or _DOUBTING.search(clause_before(found)))
