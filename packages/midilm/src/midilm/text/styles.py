"""The style that a prompt names, and the band and tempo that are usual in it."""

import re
from typing import NamedTuple

from midilm.music.instruments import PROGRAM_NAMED


class Style(NamedTuple):
    """Its words and its instruments, each between commas. Only a style that is defined by one has a `tempo`."""

    words: str = ""
    band: str = ""
    tempo: tuple[float, float] | None = None

    @property
    def programs(self) -> list[int]:
        return [PROGRAM_NAMED[name] for name in self.band.split(", ") if name]


_SYNTHS = "synth, synth pad, synth bass, drums"

# Of several in a prompt, the one that stands first here counts.
STYLES = [
    Style("unplugged, folk rock, acoustic rock, acoustic pop, acoustic blues", "acoustic guitar, acoustic bass, drums"),
    Style("chiptune, 8 bit, eight bit", "square lead, synth, synth bass, drums"),
    Style("metal, punk, hard rock, grunge", "distorted guitar, picked bass, drums"),
    Style("bluegrass", "banjo, acoustic guitar, violin, acoustic bass"),
    Style("country music, country song, country tune, country ballad", "acoustic guitar, violin, bass, drums"),
    Style("bossa nova, samba", "classical guitar, flute, acoustic bass, drums"),
    Style("salsa, mambo", "piano, trumpet, acoustic bass, drums"),
    Style("tango", "bandoneon, piano, violin, double bass"),
    Style("flamenco", "classical guitar"),
    Style("ragtime", "piano"),
    Style("reggae, ska", "electric guitar, hammond organ, bass, drums"),
    Style("gospel, soul music, soul song, motown", "piano, hammond organ, bass, drums"),
    Style("funk, funky, disco, r&b, afrobeat", "electric piano, electric guitar, slap bass, drums"),
    Style("trap beat, trap music, trap song", "synth, synth bass, drums", (130, 150)),
    Style("hip hop, hiphop, rap, boom bap, lo fi, lofi", "electric piano, synth bass, drums", (76, 96)),
    Style("drum and bass, drum & bass, dnb", _SYNTHS, (166, 176)),
    Style("techno, trance, edm, house music, deep house", _SYNTHS, (120, 136)),
    Style("synthwave, dubstep, electronic", _SYNTHS),
    Style("rock", "overdriven guitar, bass, drums"),
    Style("blues, bluesy", "electric guitar, piano, bass, drums"),
    Style("jazz, jazzy, bebop", "tenor sax, piano, acoustic bass, drums"),
    Style("pop", "piano, electric guitar, bass, drums"),
    Style("military band, military march", "piccolo, clarinet, trumpet, trombone, tuba, drums"),
    Style("orchestral, symphony, symphonic, cinematic, film score", "flute, french horn, violin, strings, cello"),
    Style("ambient", "synth pad, harp"),
]
_BY_WORD = {word: style for style in STYLES for word in style.words.split(", ")}
_WORD = re.compile(rf"\b(?:{'|'.join(sorted(_BY_WORD, key=len, reverse=True))})\b".replace(" ", "[ -]"), re.IGNORECASE)

# In the patterns below, % stands for an earlier style.
_DENIED_BEFORE = re.compile(
    r"(?:\b(?:no|not|non|nothing|neither|never|without|less|avoid|unlike|hate|anything but|instead of|rather than)|n't)"
    r"(?: (?!but|just|more|only)\w+){0,3} (?:%,? )*(?:n?or |and )?$"
)

# "Rock the baby", "the clang of metal" and "in a funk" name no style.
_EVERYDAY = {"rock", "pop", "metal", "funk", "blues", "trance"}
_EVERYDAY_BEFORE = re.compile(
    r"\b(?:my|your|to|that|gently|\w+day|make the \w+|(?<!style )(?<!kind )(?<!piece )of|in a|(?:on|against|under)"
    r"(?: an?| the)?) $"
)
_EVERYDAY_AFTER = re.compile(r" (?:the|an?|my|me|you|him|her|them|baby|gently|up|back|pools?)\b")
_MUSIC_AFTER = re.compile(r" (?:music|song|riff|beat|groove|style|ballad|track|anthem)")


def style_in(prompt: str) -> Style:
    """An empty style where the prompt asks for none."""
    text, named = prompt.lower().replace("-", " ").replace("’", "'"), set()
    for word in _WORD.finditer(text):
        before, after = _WORD.sub("%", text[: word.start()]), text[word.end() :]
        is_everyday = word[0] in _EVERYDAY and (_EVERYDAY_BEFORE.search(before) or _EVERYDAY_AFTER.match(after))
        if not _DENIED_BEFORE.search(before) and (not is_everyday or _MUSIC_AFTER.match(after)):
            named.add(_BY_WORD[word[0]])
    return next((style for style in STYLES if style in named), Style())


def without_styles(prompt: str) -> str:
    return _WORD.sub("music", prompt)
