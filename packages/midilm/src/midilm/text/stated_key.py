"""The key that a prompt states."""

import re

from midilm.music.instruments import PROGRAM_NAMED
from midilm.music.keys import Key
from midilm.text.captions import WORDS
from midilm.text.notation import NOTE_NAME, accidental_of, number_of
from moe_core import InputError

# A church mode counts as the key with the same third.
_MINOR = "minor|min|moll|aeolian|dorian|phrygian"
_MAJOR = "major|maj|dur|ionian|lydian|mixolydian"
_MODE = rf"(?:[\s-]?(?P<word>(?i:(?:harmonic\s|natural\s|melodic\s)?(?:(?P<minor>{_MINOR})|{_MAJOR})))|(?P<m>m)|M)"

_KEY = re.compile(rf"(?<![\w#♯♭'’/&]){NOTE_NAME}(?P<mode>{_MODE})?(?![\w#♯♭'’/&+])")
_CHORD = r"[A-G][#b♯♭]?(?:m|maj|dim|sus)?\d?"
_SIGNATURE = re.compile(
    r"(?i)(?:^|key (?:with|of) |signature (?:with|of) )(?P<count>[1-7]|one|two|three|four|five|six|seven) "
    r"(?:(?P<sharps>sharp)|flat)s?(?=$|[,.;])"
)
_INTRODUCED = re.compile(r"(?i)\b(?:(?P<by_key>key(?:\s(?:of|is)|\s?[:=])?)|in)\s?$")

_DENIED = re.compile(r"(?i)\b(?:not|never|avoid|instead of|anything but)(?: in)?(?: the key of| a)?\s$")

# "Clarinet in A" may only say which clarinet.
_TRANSPOSING = re.compile(r"(?i)\b(?:clarinet|trumpet|horn|sax|saxophone)s? in\s$")

# After these, "a minor" or "in A" is complete, so the "a" is no article.
_CONNECTIVES = "for|at|with|and|on|in|to|by|that|which|featuring|played|using|without|no|then|but|from|over|please"
_PHRASE_ENDS = re.compile(rf"(?i)\s?(?:$|[,.;:!?()\d–—]|-\s|(?:{_CONNECTIVES})\b)")

_MUSICAL_WORDS = {word for topic in ("genre", "noun") for each in WORDS[topic].values() for word in each}
_MUSICAL_WORDS |= {*PROGRAM_NAMED, *"jig reel minuet prelude fugue sonata nocturne melody scale loop string".split()}


def _key_of(match: re.Match[str]) -> Key:
    return Key.named(match["letter"], accidental_of(match), bool(match["minor"] or match["m"]))


def _is_article(match: re.Match[str], text: str) -> bool:
    """Whether an "a" is the word, as in "a minor key", "A major disaster" and "a sharp turn"."""
    before, after = text[: match.start()], text[match.end() :]
    if match["letter"] not in "Aa" or match[0][1:2] not in ("", " "):
        return False
    if accidental_of(match):
        return not match["mode"] and (match["letter"] == "a" or not _PHRASE_ENDS.match(after))
    if _PHRASE_ENDS.match(after):
        return False

    next_word = after.lower().split()[0].strip(",.")
    if match["word"] and next_word in _MUSICAL_WORDS:
        return False

    # Inside a sentence a capital is the note, unless it starts a title.
    starts_sentence = re.search(r"(?:^|[.!?:]\s)$", before)
    return match["letter"] == "a" or bool(starts_sentence) or after[1:2].isupper()


def _is_short_minor(match: re.Match[str], before: str, after: str) -> bool:
    """Whether a bare "Am" or "f#m" is a key, and neither a word nor one of a row of chords."""
    among_chords = re.search(rf"\b{_CHORD}[\s,–-]+$", before) or re.match(rf"[\s,–-]+{_CHORD}\b", after)
    is_verb = match[0] == "Am" and (re.search(r"\b[Ii]\s$", before) or after.startswith(" I"))
    written_as_a_note = (
        match["letter"].isupper() or accidental_of(match) or (before.endswith(", ") and after[:1] in ("", ","))
    )
    return bool(match["m"] and written_as_a_note and not among_chords and not is_verb)


def _certainty(match: re.Match[str], text: str) -> int:
    """0 where the letters are more likely a word, an initial or a chord; more, the more clearly they are a key."""
    before, after = text[: match.start()], text[match.end() :]
    if _is_article(match, text) or _DENIED.search(before):
        return 0
    if not match["mode"] and re.match(r"-\w|\.\w", after):
        return 0

    if match["mode"] and re.match(r"(?i) instead(?! of)", after):
        return 4
    if introduced := _INTRODUCED.search(before):
        if not match["mode"] and _TRANSPOSING.search(before):
            return 1
        if match["mode"] or introduced["by_key"] or match[0] not in "bcdefg" or _PHRASE_ENDS.match(after):
            return 3
    return 2 if match["word"] or _is_short_minor(match, before, after) else 0


def key_in(text: str) -> Key | None:
    """The first key that is stated most clearly."""
    text = re.sub(r"\b([A-G][#b♯♭]?), (major|minor)\b", r"\1 \2", text)
    if signature := _SIGNATURE.search(text):
        count = int(number_of(signature["count"].lower()))
        return Key(count if signature["sharps"] else -count, "minor" in text.lower())

    best = max(_KEY.finditer(text), key=lambda match: _certainty(match, text), default=None)
    if not best or not _certainty(best, text):
        return None

    relative = re.search(r"(?i)\brelative (major|minor) (?:of|to)\s$", text[: best.start()])
    return Key(_key_of(best).sharps, relative[1].lower() == "minor") if relative else _key_of(best)


def mode_in(text: str) -> str | None:
    """The mode of "a minor-key tune" or "in major"."""
    found = re.search(
        r"\b(major|minor)[\s-](?:key|mode|scale|tonality)|\bin (major|minor)\b|(?:^|, )(major|minor)(?:,|$)",
        text.lower(),
    )
    if not found or _DENIED.search(text[: found.start()]):
        return None
    return next(filter(None, found.groups()))


def key_named(name: str) -> Key:
    """The key that a flag names."""
    if not (match := _KEY.fullmatch(" ".join(name.split()))):
        raise InputError(f"'{name}' is not a key. Write it like 'D minor', 'Bb major' or 'F#m'.")
    return _key_of(match)
