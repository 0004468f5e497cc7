"""Keeping the pace that a piece set out with. A small model, left alone, drifts off it and mostly grows busy."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from dsmr.notes import PEDAL
from dsmr.playing.keyboard import LONGEST_GAP_STEPS
from dsmr.tokens.vocabulary import ON, STEPS_PER_SECOND, WAIT
from moe_core.decoding import Logits

# The aim is the notes per step over the prompt's last stretch, or without enough of a prompt, over the piece's first.
_AIM_STEPS, _FEWEST_NOTES = 30 * STEPS_PER_SECOND, 16
_RECENT_STEPS = 10 * STEPS_PER_SECOND

# How far the logarithm of the pace may stray freely: little at first, and more once a contrast is due.
_SLACK_BY_STEP = (0, 120 * STEPS_PER_SECOND), (0.05, 0.45)

# Beyond that, each note costs so many nats for a unit of excess, and a wait earns those of the notes that it is worth.
_GAIN, _MOST_NATS, _MOST_NOTES_IN_A_WAIT = 2.0, 0.8, 3
_WAIT_STEPS = np.arange(1, len(WAIT) + 1)


class Pace:
    """`presses` are the steps of all notes so far, on a clock that stands still during a long pause."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self.presses: list[int] = []
        self.step, self.aim, self.aimed_at = 0, 0.0, 0
        for token in prompt:
            self.read(token)
        if len(self.presses) >= _FEWEST_NOTES:
            self._take_aim()

    def read(self, token: int) -> None:
        if token in WAIT:
            latest = self.presses[-1] if self.presses else 0
            self.step = min(self.step + WAIT.index(token) + 1, latest + LONGEST_GAP_STEPS)
        elif token in ON[:PEDAL]:
            self.presses.append(self.step)

    def _rate(self, steps: int) -> float:
        notes = len(self.presses) - bisect_left(self.presses, self.step - steps)
        return max(1, notes) / max(STEPS_PER_SECOND, min(steps, self.step))

    def _take_aim(self) -> None:
        self.aim, self.aimed_at = self._rate(_AIM_STEPS), self.step

    def steer(self, scores: Logits) -> Logits:
        """The scores, changed in place."""
        if not self.aim and self.step >= _AIM_STEPS and len(self.presses) >= _FEWEST_NOTES:
            self._take_aim()

        excess = math.log(self._rate(_RECENT_STEPS) / self.aim) if self.aim else 0
        if (beyond := abs(excess) - np.interp(self.step - self.aimed_at, *_SLACK_BY_STEP)) > 0:
            cost = math.copysign(min(_GAIN * beyond, _MOST_NATS), excess)
            scores[ON.start : ON[PEDAL]] -= cost
            scores[WAIT.start : WAIT.stop] += cost * np.minimum(self.aim * _WAIT_STEPS, _MOST_NOTES_IN_A_WAIT)
        return scores
