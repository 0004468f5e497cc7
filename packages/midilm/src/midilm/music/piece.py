"""A piece of music on a grid of 24 steps to the quarter note."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from midilm.music.keys import Key

STEPS_PER_QUARTER = 24
STEPS_PER_WHOLE = 4 * STEPS_PER_QUARTER

# Drums count as a 129th General MIDI program, as in MidiCaps.
DRUMS = 128

NOTE = np.dtype([("start", "<i4"), ("duration", "<i4"), ("pitch", "u1"), ("velocity", "u1"), ("track", "<u2")])

# A pickup or a cut bar is shorter than its metre. `key` is a `Key.number`.
BAR = np.dtype([("length", "<i4"), ("numerator", "u1"), ("denominator", "u1"), ("key", "u1")])

# Beats are quarter notes in every metre, as in MIDI.
TEMPO = np.dtype([("start", "<i4"), ("bpm", "<f8")])

Array = NDArray[Any]


class Meter(NamedTuple):
    """A time signature."""

    numerator: int
    denominator: int

    @property
    def steps(self) -> int:
        """The length of a full bar."""
        return max(1, round(self.numerator * STEPS_PER_WHOLE / self.denominator))

    @property
    def beat_steps(self) -> int:
        """The length of a felt beat: dotted in compound time."""
        unit = max(1, STEPS_PER_WHOLE // self.denominator)
        return 3 * unit if self.denominator >= 8 and self.numerator % 3 == 0 else unit

    def seconds_at(self, bpm: float) -> float:
        """How long a full bar lasts."""
        return 60 * self.steps / STEPS_PER_QUARTER / bpm

    def __str__(self) -> str:
        return f"{self.numerator}/{self.denominator}"


def in_order(notes: Array) -> Array:
    """Notes sorted by start, track and pitch, as a piece keeps them."""
    return notes[np.lexsort((notes["duration"], notes["pitch"], notes["track"], notes["start"]))]


def is_line(notes: Array) -> bool:
    """Whether these are mostly struck one at a time."""
    return len(notes) < 1.15 * len(np.unique(notes["start"]))


@dataclass(frozen=True, eq=False)
class Piece:
    """Notes, bars and tempos. Every note starts inside a bar, and the first tempo at step 0."""

    notes: Array
    bars: Array
    tempos: Array
    programs: tuple[int, ...]  # one per track

    @cached_property
    def bar_lines(self) -> Array:
        """The start of every bar, and the end of the last."""
        return np.concatenate([[0], np.cumsum(self.bars["length"])])

    @cached_property
    def note_bars(self) -> Array:
        """The bar in which each note starts."""
        return np.searchsorted(self.bar_lines, self.notes["start"], "right") - 1

    @property
    def pitched(self) -> Array:
        """Which notes are not drums."""
        return np.array(self.programs, dtype=int)[self.notes["track"]] != DRUMS

    @property
    def tempo_steps(self) -> Array:
        """How long each tempo lasts."""
        return np.diff(np.minimum(self.tempos["start"], self.bar_lines[-1]), append=self.bar_lines[-1])

    @property
    def seconds(self) -> float:
        """The time until the last bar line."""
        return float((self.tempo_steps * 60 / self.tempos["bpm"]).sum() / STEPS_PER_QUARTER)

    def meter_at(self, bar: int) -> Meter:
        """The time signature of a bar, counted from 0."""
        return Meter(int(self.bars["numerator"][bar]), int(self.bars["denominator"][bar]))

    def key_at(self, bar: int) -> Key:
        return Key.from_number(self.bars["key"][bar])

    def excerpt(self, first: int, end: int) -> "Piece":
        """Bars `first` up to `end`, with the notes that start in them."""
        start, stop = self.bar_lines[first], self.bar_lines[end]
        notes = self.notes[slice(*np.searchsorted(self.notes["start"], [start, stop]))].copy()
        notes["start"] -= start

        times = self.tempos["start"]
        tempos = self.tempos[np.searchsorted(times, start, "right") - 1 : np.searchsorted(times, stop)].copy()
        tempos["start"] = np.maximum(tempos["start"] - start, 0)
        return Piece(notes, self.bars[first:end].copy(), tempos, self.programs)

    def regrouped(self, tracks: list[list[int]]) -> "Piece":
        """A piece whose n-th track joins the tracks `tracks[n]`, under the first one's program. Others are dropped."""
        target = np.full(len(self.programs), -1)
        for new, members in enumerate(tracks):
            target[members] = new

        notes = self.notes[target[self.notes["track"]] >= 0]
        notes["track"] = target[notes["track"]]
        return replace(self, notes=in_order(notes), programs=tuple(self.programs[members[0]] for members in tracks))

    def without_silent_tracks(self) -> "Piece":
        return self.regrouped([[track] for track in np.unique(self.notes["track"]).tolist()])

    def without_overlaps(self) -> "Piece":
        """End each note where its track strikes that pitch again. Of two struck together, the longer stays."""
        notes = self.notes[np.lexsort([self.notes[field] for field in ("duration", "start", "pitch", "track")])]
        again = (np.diff(notes["track"]) == 0) & (np.diff(notes["pitch"]) == 0)

        durations = notes["duration"][:-1]
        durations[again] = np.minimum(durations, np.diff(notes["start"]))[again]
        return replace(self, notes=in_order(notes[notes["duration"] > 0]))
