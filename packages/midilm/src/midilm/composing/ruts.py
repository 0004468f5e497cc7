"""Noticing that the bars have gone round in a circle for too long, and leading out of it."""

from collections.abc import Iterable

import numpy as np

# A circle lasts up to so many seconds, within these bounds in bars. Bars echo when they share this much of their notes.
_CIRCLE_BARS, _CIRCLE_SECONDS, _LIKENESS = (4, 64), 20, 0.6

# Echoes are free for so many seconds or rounds, whichever is longer. Each further second costs more, in logits.
_FREE_IN_A_GROOVE, _FREE_ELSEWHERE = (10, 3), (3, 1)
_MOST_FREE_IN_ONE_BAR = 10  # seconds; a slow bar may hold its figure several times over
_COST_PER_SECOND, _MOST_COST = 1.5, 14.0


class Rut:
    """The `cost` of going round again is nothing at first. `pitch_costs` lay it on the pitches that would come next."""

    def __init__(self, bar_seconds: float, grooves: bool) -> None:
        seconds, rounds = _FREE_IN_A_GROOVE if grooves else _FREE_ELSEWHERE
        circles = np.arange(np.clip(int(_CIRCLE_SECONDS / bar_seconds), *_CIRCLE_BARS)) + 1
        self.bar_seconds, self.free_seconds = bar_seconds, (rounds * circles * bar_seconds).clip(seconds)
        self.free_seconds[0] = min(self.free_seconds[0], _MOST_FREE_IN_ONE_BAR)

        # Counts of pitches, the latest bar first, and for each circle the seconds that echo less those that do not.
        self.bar, self.earlier = np.zeros(128, int), np.zeros((len(circles), 128), int)
        self.echoes = np.zeros(len(circles))
        self.cost, self.pitch_costs = 0.0, np.zeros(128)

    def heard(self, pitches: Iterable[int]) -> None:
        for pitch in pitches:
            self.bar[pitch] += 1

    def start_bar(self) -> None:
        shared, either = (join(self.earlier, self.bar).sum(1) for join in (np.minimum, np.maximum))

        # In a bar of three or four notes, one other note is no real change.
        is_echo = (shared > _LIKENESS * either) | ((shared >= 2) & (either - shared <= 2))
        steps = np.where(is_echo, self.bar_seconds, -self.bar_seconds)
        self.echoes = (self.echoes + steps).clip(0, self.free_seconds + _MOST_COST / _COST_PER_SECOND)
        self.bar, self.earlier = np.zeros(128, int), np.vstack([self.bar, self.earlier[:-1]])

        costs = (_COST_PER_SECOND * (self.echoes - self.free_seconds)).clip(0)
        self.cost, self.pitch_costs = costs.max(), (costs[:, None] * (self.earlier > 0)).max(0)
