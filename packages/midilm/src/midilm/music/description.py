"""What can be said about a piece from its notes alone."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from midilm.music.chords import Chord, find_chords
from midilm.music.instruments import INSTRUMENTS
from midilm.music.keys import Key, find_key
from midilm.music.patterns import find_patterns
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, Meter, Piece

_MOODS = {
    (False, "calm"): "peaceful",
    (False, "moderate"): "warm",
    (False, "energetic"): "joyful",
    (True, "calm"): "sad",
    (True, "moderate"): "wistful",
    (True, "energetic"): "dramatic",
}


@dataclass(frozen=True)
class Description:
    """A piece's facts. Drums alone have no key, chords or mood."""

    key: Key | None
    tempo: float
    meter: Meter
    programs: tuple[int, ...]
    chords: tuple[str, ...]
    bars: int
    notes: int
    seconds: float
    density: str
    energy: str
    mood: str | None
    patterns: tuple[str, ...] = ()


def _grade(value: float, low: float, high: float, names: tuple[str, str, str]) -> str:
    return names[(value >= low) + (value > high)]


def _usual_notes(programs: tuple[int, ...]) -> int:
    """Per quarter note. Against one figure for all, "sparse" would only mean a solo, and "dense" a band with drums."""
    roles = [INSTRUMENTS[program].role for program in programs if program != DRUMS]
    drums = 4 * (DRUMS in programs)
    if "chords" in roles or len(roles) > 2:
        return max(4, len(roles)) + drums
    return (0, 2, 3)[len(roles)] + drums


def _commonest_progression(chords: list[list[Chord]], key: Key) -> tuple[str, ...]:
    symbols = [chord.symbol(key) for bar in chords for chord in bar]
    changes = [symbol for index, symbol in enumerate(symbols) if index == 0 or symbol != symbols[index - 1]]
    runs = Counter(tuple(changes[index : index + 4]) for index in range(max(1, len(changes) - 3)))
    return runs.most_common(1)[0][0]


def describe_piece(piece: Piece, chords: list[list[Chord]] | None = None) -> Description:
    """Tempo and metre are those that last longest. The rules for the graded facts:

    - density: sparse under 0.72 of the notes that are usual for these instruments, dense over 1.45.
    - energy: calm under 2.7 onsets a second, energetic over 5.2. A chord is one onset; drums add one a second.
    - mood: peaceful, warm or joyful in major, and sad, wistful or dramatic in minor, as energy rises.
    """
    pitched = piece.notes[piece.pitched]
    key = find_key(pitched) if len(pitched) else None

    tempos, which = np.unique(piece.tempos["bpm"].round(2), return_inverse=True)
    meters = Counter[Meter]()
    for length, numerator, denominator, _ in piece.bars.tolist():
        meters[Meter(numerator, denominator)] += length

    # Onsets less than a 32nd note apart are one gesture, as in a played chord.
    onsets = 1 + int((np.diff(piece.notes["start"]) >= 3).sum())
    activity = onsets / piece.seconds + (DRUMS in piece.programs)
    energy = _grade(activity, 2.7, 5.2, ("calm", "moderate", "energetic"))
    per_quarter = len(piece.notes) * STEPS_PER_QUARTER / int(piece.bar_lines[-1])

    return Description(
        key=key,
        tempo=float(tempos[np.bincount(which, piece.tempo_steps).argmax()]),
        meter=meters.most_common(1)[0][0],
        programs=piece.programs,
        chords=_commonest_progression(chords or find_chords(piece), key) if key else (),
        bars=len(piece.bars),
        notes=len(piece.notes),
        seconds=piece.seconds,
        density=_grade(per_quarter / _usual_notes(piece.programs), 0.72, 1.45, ("sparse", "medium", "dense")),
        energy=energy,
        mood=_MOODS[key.minor, energy] if key else None,
        patterns=tuple(find_patterns(piece)),
    )
