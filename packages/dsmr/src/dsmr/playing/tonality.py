"""Keeping the prompt's key at first. A small model, left alone, often leaves it within a few phrases."""

from collections.abc import Sequence

import numpy as np

from dsmr.notes import DRUMS, PEDAL
from dsmr.tokens.vocabulary import ON, PROGRAM, STEPS_PER_SECOND, WAIT
from moe_core.decoding import Logits

# The aim is each pitch class's share of the notes in the prompt's last stretch. One that it lacks counts as rare.
_AIM_STEPS, _FEWEST_NOTES, _RARE = 30 * STEPS_PER_SECOND, 16, 0.01

# A class costs so many nats for a unit of the logarithm of its excess: less with time, so that the piece may modulate.
_GAIN_BY_STEP = (0, 20 * STEPS_PER_SECOND, 90 * STEPS_PER_SECOND), (0.8, 0.8, 0.0)

# One that is short of its share gains little, since a note that is forced in is a wrong note.
_NATS = -1.5, 0.1

# The new notes are counted on top of so many that are just as aimed, so that a first chord is no excess.
_HEAD_START = 40

_CLASSES = np.arange(PEDAL) % 12


class Tonality:
    """`aim` is None where the prompt has too few pitched notes to show a key."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self.step, self.program, self.played = 0, 0, np.zeros(12)
        presses = []
        for token in prompt:
            if (key := self._advance(token)) is not None:
                presses.append((self.step, key))
        recent = [key % 12 for step, key in presses if step >= presses[-1][0] - _AIM_STEPS]

        self.aim = np.bincount(recent, minlength=12) / len(recent) + _RARE if len(recent) >= _FEWEST_NOTES else None
        self.step, self.bias = 0, np.zeros(PEDAL)

    def _advance(self, token: int) -> int | None:
        """Follow the clock and the instrument, and return the key if the token strikes a pitched one."""
        if token in WAIT:
            self.step += WAIT.index(token) + 1
        elif token in PROGRAM:
            self.program = PROGRAM.index(token)
        return ON.index(token) if token in ON[:PEDAL] and self.program != DRUMS else None

    def read(self, token: int) -> None:
        if (key := self._advance(token)) is not None and self.aim is not None:
            self.played[key % 12] += 1
            excess = np.log((self.played / self.aim + _HEAD_START) / (self.played.sum() / self.aim.sum() + _HEAD_START))
            self.bias = (-np.interp(self.step, *_GAIN_BY_STEP) * excess).clip(*_NATS)[_CLASSES]

    def steer(self, scores: Logits) -> Logits:
        """The scores, changed in place."""
        if self.program != DRUMS:
            scores[ON.start : ON[PEDAL]] += self.bias
        return scores
