"""Keeping a given caption true when its piece is transposed."""

import re

from midilm.music.keys import Key
from midilm.text.notation import NOTE_NAME, accidental_of

_PHRASE_END = r"(?=\s*(?:$|[,.;:!?)]|(?i:for|at|with|on|and|by)\b))"

# A tonic with its mode, or a bare tonic that follows "in" and ends its phrase.
_KEY = re.compile(
    rf"(?P<introduced>(?<=\b[Ii]n ))?\b{NOTE_NAME}"
    rf"(?:[\s-]*(?P<mode>(?i:major|minor))\b|(?(introduced)(?P<short_minor>m)?{_PHRASE_END}|(?!)))"
)

# Any other note or chord name. "A" before a lower-case word is the article.
_OTHER_NOTES = re.compile(
    r"\b(?!A [a-z])[A-G][#b♯♭]?(?:m|maj|min|dim|aug|sus)?\d*(?![\w'])"
    r"|(?i:chord|\bkey of|\bkey\s?[:=]"
    r"|(?<![\w'’.&/])(?!a(?![\w#♯♭])|am\b)[a-g][#b♯♭]?(?:m|maj|min|dim|aug|sus)?\d*(?![\w'’&])"
    r"|\ba[\s-](?:sharp|flat|maj|min|ionian|dorian|phrygian|lydian|mixolydian|aeolian|locrian|harmonic minor"
    r"|melodic minor|natural minor|pentatonic)\b|\bam[\s,-]+am\b"
    r"|[\s-](?:dur|moll|majeur|mineur|mayor|menor|maior|maggiore|minore)\b)"
)
_TRANSPOSING_INSTRUMENT = re.compile(r"(?i)\b(?:clarinet|trumpet|cornet|horn|sax|saxophone)s? in $")


def _is_ambiguous(match: re.Match[str]) -> bool:
    """Return True if `match` may be an article, as in "a minor key", or an instrument's pitch, as in "horn in F"."""
    prefix, suffix = match.string[: match.start()], match.string[match.end() :]
    if not match["mode"] and _TRANSPOSING_INSTRUMENT.search(prefix):
        return True
    if not re.match(r"[Aa] [mfs]", match[0]):
        return False
    return not re.search(r"(?i)\b(in|of) $", prefix) or (match["letter"] == "a" and not re.match(_PHRASE_END, suffix))


def transpose_caption(caption: str, semitones: int) -> str | None:
    """The caption with its key moved, or None if it names pitches in some other way, and so cannot be trusted to."""
    remainder = re.sub(r"(?i)key of (?=\S+.{0,7}m(aj|in)or)", "", caption)
    if any(map(_is_ambiguous, _KEY.finditer(caption))) or _OTHER_NOTES.search(_KEY.sub("", remainder)):
        return None

    def transpose_key(match: re.Match[str]) -> str:
        is_minor = bool(match["short_minor"]) or (match["mode"] or "").lower() == "minor"
        name = str(Key.named(match["letter"], accidental_of(match), is_minor).transposed(semitones))
        return name if match["mode"] or is_minor else name.removesuffix(" major")

    return _KEY.sub(transpose_key, caption)
