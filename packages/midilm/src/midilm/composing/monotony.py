"""What it costs one part to strike again the pitches that it has been dwelling on."""

from collections import deque

import numpy as np

from midilm.music.piece import Array

# Each repeat of an onset past these costs more, in logits. A bass or a chord may pulse for longer than a melody.
_MELODY_REPEATS = 1
_PULSE_REPEATS = 4
_STUCK = 0.8

# A line can also be stuck by always coming back to one pitch: each use past a share of its recent notes costs more.
_RECENT_NOTES = 16
_MELODY_USES = 3
_BASS_USES = 8
_OVERUSED = 0.4


class Monotony:
    """A note that comes alone is a melody's. So is the top of a chord, in a part that `has_the_tune`."""

    def __init__(self, is_bass: bool, has_the_tune: bool) -> None:
        self.is_bass, self.has_the_tune = is_bass, has_the_tune
        self.onset: tuple[int, ...] = ()
        self.repeats = 0
        self.recent = deque[int](maxlen=_RECENT_NOTES)

    def heard(self, pitches: tuple[int, ...]) -> None:
        """One onset, from low to high."""
        pitches = pitches[-1:] if self.has_the_tune else pitches
        self.onset, self.repeats = pitches, self.repeats + 1 if pitches == self.onset else 1
        if len(pitches) == 1:
            self.recent.extend(pitches)

    def costs(self) -> Array:
        """For each of the 128 pitches."""
        costs = np.zeros(128)
        for pitch in set(self.recent):
            if (excess := self.recent.count(pitch) - (_BASS_USES if self.is_bass else _MELODY_USES)) > 0:
                costs[pitch] = _OVERUSED * excess

        patience = _PULSE_REPEATS if self.is_bass or len(self.onset) > 1 else _MELODY_REPEATS
        if self.repeats > patience:
            costs[list(self.onset)] += _STUCK * (self.repeats - patience)
        return costs
