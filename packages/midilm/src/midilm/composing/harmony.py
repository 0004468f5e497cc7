"""How well a note would fit, over its whole length, with the chords that are asked for and the notes around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from midilm.music.chords import Chord
from midilm.music.piece import STEPS_PER_QUARTER, Array

# In logits, for a note that is wrong throughout and lasts a quarter note. Shorter ones pass more easily.
_OFF_CHORD = {"chords": 4.5, "bass": 4.0}
_OFF_CHORD_IN_MELODY = 1.5
_CLASH = 3.0
_FOUND_CHORDS = 0.5

# For a new track.
_UNISON, _OCTAVE = 3.0, 1.5

# How much each interval clashes: seconds and sevenths that are a semitone, and less the tritone.
_INTERVALS = np.array([0, 1, 0, 0, 0, 0, 0.4, 0, 0, 0, 0, 1])
_CLASHES = np.array([np.roll(_INTERVALS, shift) for shift in range(12)])


def _weight(duration: Array | int) -> Array:
    return np.minimum(1.5, np.sqrt(duration / STEPS_PER_QUARTER))


def sounding_classes(notes: Array, start: int, steps: int) -> Array:
    """Which pitch classes sound at each step from `start`, [steps, 12]."""
    changes = np.zeros((steps + 1, 12), int)
    for times, change in ((notes["start"], 1), (notes["start"] + notes["duration"], -1)):
        np.add.at(changes, (np.clip(times - start, 0, steps), notes["pitch"] % 12), change)
    return changes.cumsum(0)[:-1] > 0


@dataclass(frozen=True)
class Around:
    """What is played from a bar line on: the pitch classes that sound at each step, and the top notes struck."""

    sounding: Array
    tops: dict[int, int]

    @classmethod
    def of(cls, notes: Array, start: int, steps: int, with_tops: bool) -> Self:
        """Tops are for new tracks. One that is there already may be meant to double another."""
        others = np.sort(notes if with_tops else notes[:0], order="pitch")
        tops = dict(zip((others["start"] - start).tolist(), others["pitch"].tolist(), strict=True))
        return cls(sounding_classes(notes, start, steps), tops)


class Harmony:
    """The `steps` from one bar line on. `chords` has the length and the chords of that bar and the next.

    Chords that were not `asked` for, but found in the notes, count for less.
    """

    def __init__(
        self,
        steps: int,
        chords: Sequence[tuple[int, Sequence[Chord]]] = (),
        around: Around | None = None,
        asked: bool = True,
    ) -> None:
        self.around, self.has_chords = around, asked and bool(chords and chords[0][1])
        self.off_chord, start = np.zeros((steps, 12)), 0
        for length, in_bar in chords:
            for chord in in_bar:
                self.off_chord[start + chord.offset : start + length] = ~np.isin(np.arange(12), chord.pitch_classes)
            start += length
        self.off_chord *= 1 if asked else _FOUND_CHORDS

    def bias(self, role: str, offset: int, duration: int) -> Array:
        """For each pitch class."""
        span = slice(offset, offset + duration)
        cost = _OFF_CHORD.get(role, _OFF_CHORD_IN_MELODY) * self.off_chord[span].mean(0)
        if self.around:
            cost = cost + _CLASH * np.minimum(1, self.around.sounding[span] @ _CLASHES).mean(0)
        return -_weight(duration) * cost

    def length_bias(self, role: str, offset: int, durations: Array) -> Array:
        """For each length, that of the pitch class that suits the chords best. A length is drawn before its pitch."""
        so_far = self.off_chord[offset:].cumsum(0).min(1)
        steps = durations.clip(max=len(so_far))
        return -_weight(durations) * _OFF_CHORD.get(role, _OFF_CHORD_IN_MELODY) * so_far[steps - 1] / steps

    def doubling(self, role: str, offset: int) -> Array:
        """For each pitch, against striking the tune's own note with it."""
        bias = np.zeros(128)
        if self.around and role != "bass" and (top := self.around.tops.get(offset)) is not None:
            bias[top % 12 :: 12] = -_OCTAVE
            bias[top] = -_UNISON
        return bias

    def heard(self, offset: int, notes: list[tuple[int, int]]) -> None:
        """New notes are also there for those that come after them."""
        if self.around:
            for pitch, duration in notes:
                self.around.sounding[offset : offset + duration, pitch % 12] = True


def clash_share(notes: Array, everything: Array) -> float:
    """The share of the notes' time in which another track of `everything` sounds a pitch class a semitone away."""
    if not len(notes):
        return 0.0

    start = int(notes["start"].min())
    steps, clashing = int((notes["start"] + notes["duration"]).max()) - start, 0
    for track in np.unique(notes["track"]):
        others = sounding_classes(everything[everything["track"] != track], start, steps)
        so_far = np.pad((np.roll(others, 1, 1) | np.roll(others, -1, 1)).cumsum(0), ((1, 0), (0, 0)))
        own = notes[notes["track"] == track]
        first, classes = own["start"] - start, own["pitch"] % 12
        clashing += (so_far[first + own["duration"], classes] - so_far[first, classes]).sum()
    return float(clashing / notes["duration"].sum())
