"""Whether a piece is what its caption states, by the paper's measures."""

import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from midilm.judging.captions import Caption
from midilm.music.keys import Key
from midilm.music.piece import DRUMS, Meter, Piece
from midilm.tokens.vocabulary import TEMPO_BIN_EDGES
from moe_core import InputError
from moe_core.midi.reading import read_bytes

Marks = dict[str, float | None]

_PROGRAMS_IN_A_FAMILY = 8


@dataclass(frozen=True)
class Answer:
    """What a piece turns out to be. Its tempo and metre are the first, as in MidiCaps. Drums alone have no key."""

    key: Key | None
    tempo: float
    meter: Meter
    programs: frozenset[int]

    @classmethod
    def of(cls, piece: Piece, key: Key | None) -> Self:
        # A file holds whole microseconds, so 140 BPM comes back as 140.0001.
        tempo = round(float(piece.tempos["bpm"][0]), 2)
        return cls(key, tempo, piece.meter_at(0), frozenset(piece.programs))


def key_by_music21(path: Path) -> Key | None:
    """The paper's judge. It reads the file for itself, which takes far longer than all else here."""
    from music21 import converter

    try:
        with warnings.catch_warnings(action="ignore"):
            score = converter.parseData(read_bytes(path), format="midi")
            found = score.analyze("key") if score.pitches else None
    except Exception as error:
        # music21 reports what it cannot read with errors of many unrelated kinds.
        raise InputError(f"music21 cannot read the file ({error})") from None
    return found and Key.on(found.tonic.pitchClass, found.mode == "minor")


def tempo_bin(bpm: float) -> int:
    """A tempo on an edge is in the lower bin."""
    return bisect_left(TEMPO_BIN_EDGES, bpm)


def mark(answer: Answer, caption: Caption) -> Marks:
    """1 or 0 for each measure, or a share for the instruments. What the caption does not state has no mark."""
    marks: Marks = {}
    if caption.tempo is not None:
        distance = abs(tempo_bin(answer.tempo) - tempo_bin(caption.tempo))
        marks |= {"tb": distance == 0, "tbt": distance <= 1}

    if caption.key:
        # A key and its relative have one signature. Twelve sharps further on it is the same again, respelled.
        is_related = answer.key is not None and (answer.key.sharps - caption.key.sharps) % 12 == 0
        marks |= {"ck": is_related and answer.key is not None and answer.key.minor == caption.key.minor}
        marks |= {"ckd": is_related}
    if caption.meter:
        marks |= dict.fromkeys(["ct", f"ct {caption.meter}"], answer.meter == caption.meter)

    for prefix, size in {"": 1, "family_": _PROGRAMS_IN_A_FAMILY}.items() if caption.programs else ():
        asked, played = ({program // size for program in each} for each in (caption.programs, answer.programs))
        marks[f"{prefix}precision"] = len(asked & played) / len(played)
        marks[f"{prefix}recall"] = len(asked & played) / len(asked)
    return marks


def commonest_answer(captions: Sequence[Caption]) -> Answer:
    """What a system that ignores its captions does best to answer: their commonest tempo bin, key, metre and band."""
    tempos = [each.tempo for each in captions if each.tempo is not None] or [120]
    best_bin = Counter(map(tempo_bin, tempos)).most_common(1)[0][0]
    keys = Counter(each.key.transposed(0) for each in captions if each.key) or Counter([Key(0, False)])
    meters = Counter(each.meter for each in captions if each.meter) or Counter([Meter(4, 4)])
    bands = Counter(each.programs for each in captions if each.programs) or Counter([frozenset([DRUMS])])

    tempo = next(each for each in tempos if tempo_bin(each) == best_bin)
    return Answer(keys.most_common(1)[0][0], tempo, meters.most_common(1)[0][0], bands.most_common(1)[0][0])
