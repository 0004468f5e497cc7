"""The ids of the `bars` format. Checkpoints depend on this order, so new tokens take spare ids."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from midilm.music.chords import QUALITIES


@dataclass(frozen=True, eq=False)
class Kind:
    """A run of ids for the values 0 to `count` - 1."""

    name: str
    first: int
    count: int

    def __call__(self, value: int) -> int:
        return self.first + value

    def __contains__(self, token: int) -> bool:
        return self.first <= token < self.first + self.count

    @cached_property
    def ids(self) -> slice:
        return slice(self.first, self.first + self.count)


KIND_OF: list[Kind] = []


def _kind(name: str, count: int) -> Kind:
    kind = Kind(name, len(KIND_OF), count)
    KIND_OF.extend([kind] * count)
    return kind


def _single(name: str) -> int:
    return _kind(name, 1).first


TEMPOS = (*range(20, 160, 5), *range(160, 300, 10), *range(300, 420, 20))
DENOMINATORS = (1, 2, 4, 8, 16, 32)

# Onsets in a part: none, 1, 2, 3 or 4, up to 6, up to 8, up to 12, more.
DENSITY_LIMITS = (0, 1, 2, 4, 6, 8, 12)
SEMITONES_PER_RANGE = 6

PAD = _single("Pad")
BOS = _single("Start")
EOS = _single("End")
BAR = _single("Bar")
OPENING = _single("Opening")
MIDWAY = _single("Midway")
FLAT = _single("Flat")
EXPRESSIVE = _single("Expressive")
SHORT = _single("Short")
ADVANCE = _single("Advance")
TIE = _single("Tie")

# No example has these two. The starter was trained with them, so their ids stay reserved.
GAP = _single("Gap")
FILL = _single("Fill")

KEY = _kind("Key", 30)
NUMERATOR = _kind("Numerator", 64)
DENOMINATOR = _kind("Denominator", len(DENOMINATORS))
TEMPO = _kind("Tempo", len(TEMPOS))
TWIN = _kind("Twin", 63)
PROGRAM = _kind("Program", 129)
COUNTDOWN = _kind("Countdown", 8)
ROOT = _kind("Root", 12)
QUALITY = _kind("Quality", len(QUALITIES))
BASS = _kind("Bass", 12)
DENSITY = _kind("Density", len(DENSITY_LIMITS) + 1)
LOWEST = _kind("Lowest", 22)
HIGHEST = _kind("Highest", 22)
POSITION = _kind("Position", 192)
VELOCITY = _kind("Velocity", 16)
DURATION = _kind("Duration", 96)
PITCH = _kind("Pitch", 128)
DRUM = _kind("Drum", 128)

# From here on, tokens are only ever given to the model: they are never sampled or scored.
LOOKAHEAD = _single("Lookahead")
RESUME = _single("Resume")
JOIN = _kind("Join", 8)
SPARE = _kind("Spare", 54)

SIZE = len(KIND_OF)

VELOCITY_STEP = 128 // VELOCITY.count
DEFAULT_VELOCITY_LEVEL = 10
DRUM_STEPS = 3

# A tempo takes the nearest token, but never one across an edge of the paper's tempo bins.
TEMPO_BIN_EDGES = (40, 60, 70, 90, 110, 140, 160, 210)
_TEMPO_BOUNDS = [low + 0.01 if low in TEMPO_BIN_EDGES else (low + high) / 2 for low, high in pairwise(TEMPOS)]


def tempo_token(bpm: float) -> int:
    return TEMPO(bisect_left(_TEMPO_BOUNDS, bpm))


def velocity_of(level: int) -> int:
    """The middle of a level's velocities."""
    return level * VELOCITY_STEP + VELOCITY_STEP // 2
