"""The two progressions that a prompt can name without spelling them: the twelve-bar blues, and a single chord."""

import re

from midilm.music.keys import Key
from midilm.text.captions import WORDS
from midilm.text.notation import is_doubted
from midilm.text.stated_key import key_named

_STAYING = r"(?:stay|sit|remain|stick|built|based|vamp|hold)\w* (?:on|to|around) (?:just |only )?"

# In major, and in minor.
_PROGRESSIONS = {
    r"(?:twelve|12)[ -]bar (?:(?!intro|then|and)\w+ ){0,2}blues": (
        "I7 I7 I7 I7 IV7 IV7 I7 I7 V7 IV7 I7 I7",
        "i7 i7 i7 i7 iv7 iv7 i7 i7 V7 iv7 i7 i7",
    ),
    rf"(?:one|single)-chord|{_STAYING}(?:one|a single) chord(?! (?:per|a|an|every|each|at|in each|for|then|until)\b)"
    r"|(?:no|without) chord changes": ("I", "i"),
}

# A capital tells the note from the article.
_ON_A_NOTE = re.compile(
    r"\b(?i:drone|vamp) on (?P<note>[A-G][#b]?)(?![\w#]|(?: major| minor)?(?:,| and| or| to| then)? [A-G]\b)"
)
_MINOR = {"minor", "dorian", "phrygian", "aeolian", *WORDS["mood"]["sad"], *WORDS["mood"]["wistful"]}


def chords_in(text: str, key: Key | None, mode: str | None) -> str | None:
    """As `--chords` takes them. Unless a `key` or a `mode` is stated, they are minor if some word points to that."""
    leans_to_minor = any(word[0] in _MINOR and not is_doubted(word) for word in re.finditer("[a-z]+", text.lower()))
    is_minor = key.minor if key else mode == "minor" if mode else leans_to_minor

    if (found := _ON_A_NOTE.search(text)) and not is_doubted(found):
        is_tonic = not key or key.tonic == key_named(found["note"]).tonic
        return found["note"] + "m" * is_minor if is_tonic else None
    for words, by_mode in _PROGRESSIONS.items():
        if (found := re.search(rf"\b(?:{words})\b", text.lower())) and not is_doubted(found):
            return by_mode[is_minor]
    return None
