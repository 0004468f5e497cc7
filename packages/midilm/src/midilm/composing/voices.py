"""What one track may play."""

from dataclasses import dataclass, replace

import numpy as np

from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS, STEPS_PER_WHOLE, Array
from midilm.text.textures import Texture

_MOST_AT_ONCE = {"wind": 1, "bass": 1, "line": 2, "effect": 3, "drums": 4, "chords": 8}

# In logits for each semitone into the top fifth of a range.
_STRAIN = 0.25

# How far, in semitones, new notes may go beyond those that a track has already.
_REACH = 4
_TOP_OF_THE_KIT, _GROOVE = 59, (6, 32)
_PITCHES = np.arange(128)

# String sections, choirs and pads.
_SUSTAINING = {*range(48, 53), *range(88, 96)}


@dataclass(frozen=True)
class Voice:
    """`grid` is in steps. `density` is the fewest and the most onsets in the time of a whole note.

    A voice that `strums` starts each bar with a chord. One that `leads` is asked to have the tune.
    """

    program: int
    lowest: int
    highest: int
    at_once: int
    grid: int = 1
    density: tuple[int, int] | None = None
    strums: bool = False
    leads: bool = False

    @property
    def role(self) -> str:
        return INSTRUMENTS[self.program].role

    @property
    def keeps_time(self) -> bool:
        return self.role in ("drums", "bass")

    @property
    def sustains(self) -> bool:
        return self.program in _SUSTAINING

    @property
    def range_bias(self) -> Array:
        """Nothing outside the range, and less of the instrument's very top, unless that is all of it."""
        instrument = INSTRUMENTS[self.program]
        comfortable = max(
            instrument.highest - (instrument.highest - instrument.lowest) // 5, (self.lowest + self.highest) // 2
        )
        strain = 0 if self.program == DRUMS else _STRAIN * np.maximum(0, _PITCHES - comfortable)
        return np.where((self.lowest <= _PITCHES) & (self.highest >= _PITCHES), -strain, -np.inf)

    def holding(self, steps: int) -> "Voice":
        """With notes of this length or a multiple, if it is one that sustains and has no texture of its own."""
        is_free = self.sustains and self.grid == 1 and not self.density
        return replace(self, grid=steps, strums=True) if is_free else self

    def onsets_in(self, length: int) -> tuple[int, int]:
        """The fewest and the most onsets in a bar of `length` steps."""
        slots = -(-length // self.grid)
        fewest, most = (min(slots, max(1, round(each * length / STEPS_PER_WHOLE))) for each in self.density or (0, 0))
        return (fewest, most) if self.density else (0, slots)


def voice_for(
    program: int, texture: Texture | None = None, played: Array | None = None, grooves: bool = False
) -> Voice:
    """The instrument's own limits, narrowed to any notes that the track has `played`, under the user's `texture`.

    Notes that the instrument cannot play show that the program misleads, and then they alone count. New drums
    that are to make `grooves` keep to the kit, and do not thin out.
    """
    instrument = INSTRUMENTS[program]
    voice = Voice(program, instrument.lowest, instrument.highest, _MOST_AT_ONCE[instrument.role])

    if played is not None and len(played):
        low, high = int(played["pitch"].min()), int(played["pitch"].max())
        reach = 0 if program == DRUMS else max(_REACH, (19 - (high - low)) // 2)
        lowest = min(low, max(low - reach, voice.lowest))
        highest = max(high, min(high + reach, voice.highest))
        chord_size = int(np.percentile(np.unique(played["start"], return_counts=True)[1], 75))
        voice = replace(voice, lowest=lowest, highest=highest, at_once=max(voice.at_once, chord_size))
    elif grooves and program == DRUMS:
        voice = replace(voice, highest=_TOP_OF_THE_KIT, density=_GROOVE)

    given = texture.of(program) if texture else {}
    lowest, highest = given.pop("ranges", (voice.lowest, voice.highest))
    return replace(voice, lowest=lowest, highest=highest, **given)
