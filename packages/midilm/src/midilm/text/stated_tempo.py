"""The tempo that a prompt states."""

import re

from midilm.text.notation import AMOUNT, BPM, NUMBER, START, denial_before, number_of

# The BPM that each word allows.
_TEMPO_WORDS = {
    "larghissimo|(?<!the )(?<!a )grave(?=,|$)": (36, 48),
    "largo|lento": (42, 60),
    "larghetto": (60, 66),
    "adagio|adagietto": (56, 76),
    "andante|andantino|walking pace": (76, 104),
    "allegro moderato|allegretto": (104, 120),
    "moderato": (96, 116),
    "allegro": (120, 156),
    "vivace|vivo": (144, 176),
    "presto": (168, 200),
    "prestissimo": (188, 220),
    "(?:very|extremely|really|super) slow(?:ly)?|glacial": (42, 58),
    "(?:very|extremely|really|super) (?:fast|quick)|breakneck": (164, 200),
    "slow(?! strings|[ -]burn)|slowly(?! build| grow| ris| fad)|slowish|sluggish|down-?tempo": (56, 80),
    "fast(?! (?:food|car|river|lane|asleep|forward))|quick(?! change)|brisk|rapid|speedy|up-?tempo": (126, 168),
    "(?:moderate|medium|mid)[ -]?(?:tempo|pace|paced|speed)": (92, 116),
}
_BALLAD = 60, 92

# "Not fast" asks for a moderate tempo, but "no fast runs" only rules one side out.
_MODERATE, _NOT_FAST, _NOT_SLOW = (84, 116), (50, 116), (84, 190)

_UNDER = r"under|below|less than|slower than|at most|(?<!\d )(?<!speed )(?<!speeds )up to"

# In quarter notes.
_BEAT_UNITS = {
    "♩": 1.0,
    "quarter": 1.0,
    "crotchet": 1.0,
    "♪": 0.5,
    "eighth": 0.5,
    "quaver": 0.5,
    "half": 2.0,
    "minim": 2.0,
}

# What may follow a number that is a tempo though it has no unit.
_PHRASE_ENDS = r"(?=$|[,;!?)]|\.(?!\d)| (?:in|with|for|on|and)\b)"
_USUAL_BPM = r"[6-9]\d|1\d\d"

# From the clearest wording to the least clear.
_NUMBERS = (
    rf"{START}({AMOUNT})[\s-]?{BPM}",
    rf"(?:\btempo|\bmetronome|\bclick|\b{BPM})(?:\s(?:of|is|at|to|around|about))*\s?[:=]?\s?({NUMBER})"
    r"(?![\d/]|s\b|[\s-]?(?:bar|measure|sec|min))",
    r"(?:\bq\s?=|@)\s?(\d{2,3})\b",
    rf"\bat (?:about |around )?((?=\d\d|\w* ?hundred|\w+ty\b|one[ -]\w+ty){NUMBER}){_PHRASE_ENDS}",
    rf"(?:,| [/|]) ({_USUAL_BPM})(?=\.?$|, | [/|] )",
    rf"(?:[#b♯♭]m|min|maj|minor|major) ({_USUAL_BPM})(?: (?!bar|measure|sec|min|s\b)|{_PHRASE_ENDS})",
    rf"\bbeat ({_USUAL_BPM}) (?!bar|measure|sec|min)",
)


def _word_in(text: str) -> tuple[float, float] | None:
    """Of two words, as in "a slow tune with fast runs", the first is about the piece. Denied ones count last."""
    found_words = []
    for words, span in _TEMPO_WORDS.items():
        if found := re.search(rf"\b(?:{words})\b", text):
            if denial := denial_before(found):
                span = _MODERATE if denial["not"] else _NOT_FAST if span[1] > _MODERATE[1] else _NOT_SLOW
            found_words.append((bool(denial), found.start(), -len(found[0]), span))
    return min(found_words)[-1] if found_words else None


def tempo_in(text: str, usual: tuple[float, float] | None = None) -> tuple[float, float] | None:
    """The lowest and highest BPM that fit. A number wins over a word, and that over what is `usual` in the style."""
    text = re.sub(rf"(?<=\d),(?=\d\d?\s?{BPM})", ".", text.lower())
    if found := re.search(
        rf"(?P<dotted>dotted )?(?P<unit>{'|'.join(_BEAT_UNITS)})(?: note)?(?P<dot>\.)?\s?=\s?(?P<count>\d+)", text
    ):
        bpm = int(found["count"]) * _BEAT_UNITS[found["unit"]] * (1.5 if found["dotted"] or found["dot"] else 1)
        return bpm, bpm

    if found := re.search(rf"\b(?:({_UNDER})|over|above|more than|faster than|at least) (\d+)\s?{BPM}", text):
        limit, is_denied = int(found[2]), bool(denial_before(found))
        margin = 0 if is_denied or found[0].startswith(("at ", "up ")) else 1
        if bool(found[1]) != is_denied:
            return max(20, round(0.7 * limit)), limit - margin
        return limit + margin, min(400, 1.25 * limit)

    if found := re.search(rf"{START}(\d{{2,3}})\s?(?:-|–|to|and)\s?(\d{{2,3}})\s?{BPM}", text):
        low, high = sorted(map(float, found.groups()))
        return low, high

    for pattern in _NUMBERS:
        if found := re.search(pattern, text):
            return number_of(found[1]), number_of(found[1])

    is_ballad = re.search(r"(?<!not a )(?<!no )\bballad\b", text)
    span, usual = _word_in(text), _BALLAD if is_ballad else usual
    if usual and span and span in (_NOT_FAST, _NOT_SLOW) and span[0] < usual[1] and usual[0] < span[1]:
        return max(span[0], usual[0]), min(span[1], usual[1])
    return span or usual
