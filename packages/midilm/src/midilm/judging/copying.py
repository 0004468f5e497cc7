"""The longest passage that a piece shares with any of a training set, in any transposition.

A *line* is the top notes of one track, or of all together, and a *step* the interval and the time from one to the
next. A passage is a run of steps. It counts from eight up, and from where it moves by at least three different
intervals in eight steps, so that a drone or a tremolo is nobody's property.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from midilm.music.piece import Array, Piece

_SHORTEST, _DIFFERENT_INTERVALS = 8, 3
_STEPS_AT_ONCE = 2**22

# Runs are compared by a hash of 64 bits.
_BASE = np.uint64(0x9E3779B97F4A7C15)
_FILTER_BITS = 24


@dataclass(frozen=True)
class Passage:
    """`bar` is where it starts in the piece that was checked, from 1."""

    notes: int
    bars: float
    bar: int
    source: str


@dataclass(frozen=True)
class _Lines:
    """All lines end to end, each closed by a step that nothing on the other side has."""

    steps: Array
    onsets: Array
    owners: Array

    @classmethod
    def of(cls, pieces: Sequence[Piece], closing: int) -> Self:
        empty = np.zeros(0, np.int64)
        steps, onsets, owners = [empty], [empty], [empty]
        for index, piece in enumerate(pieces):
            notes = piece.notes[piece.pitched]
            parts = [notes[notes["track"] == track] for track in np.unique(notes["track"])]
            for part in [*parts, notes] if len(parts) > 1 else parts:
                firsts = np.flatnonzero(np.diff(part["start"], prepend=-1))
                top, times = np.maximum.reduceat(part["pitch"], firsts).astype(np.int64), part["start"][firsts]
                steps.append(np.append(256 * np.diff(times).astype(np.int64) + np.diff(top) + 128, closing))
                onsets.append(times)
                owners.append(np.full(len(times), index))
        return cls(np.concatenate(steps).astype(np.uint64), np.concatenate(onsets), np.concatenate(owners))

    def openings(self) -> tuple[Array, Array]:
        """Each place where a passage could start, and the hash of its first steps."""
        count = max(0, len(self.steps) - _SHORTEST)
        hashes = np.zeros(count, np.uint64)
        for offset in range(_SHORTEST):
            hashes = (hashes + self.steps[offset : offset + count]) * _BASE
        return np.arange(count), hashes


def _slots(hashes: Array) -> Array:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).astype(np.int64)


def _shared_runs(ours: _Lines, theirs: _Lines) -> tuple[Array, Array]:
    """For each of our places, the longest run from there that they have too, and the piece that has it."""
    (here, own), (there, other) = ours.openings(), theirs.openings()
    intervals = np.sort(ours.steps[here[:, None] + np.arange(_SHORTEST)] % 256, axis=1)
    moves = 1 + (np.diff(intervals, axis=1) != 0).sum(1) >= _DIFFERENT_INTERVALS
    here, own = here[moves], own[moves]

    # One lookup rules out nearly all of their places, which spares sorting them.
    seen = np.zeros(2**_FILTER_BITS, bool)
    seen[_slots(own)] = True
    there, other = there[seen[_slots(other)]], other[seen[_slots(other)]]

    lengths, sources, length = *np.zeros((2, len(ours.steps)), np.int64), _SHORTEST
    while len(here) and len(there):
        order = other.argsort()
        nearest = order[np.minimum(other[order].searchsorted(own), len(order) - 1)]
        is_shared, is_wanted = other[nearest] == own, np.isin(other, own)
        lengths[here[is_shared]], sources[here[is_shared]] = length, theirs.owners[there[nearest[is_shared]]]

        here, there = here[is_shared], there[is_wanted]
        own = (own[is_shared] + ours.steps[here + length]) * _BASE
        other = (other[is_wanted] + theirs.steps[there + length]) * _BASE
        length += 1
    return lengths, sources


def _in_portions(named: Iterable[tuple[str, Piece]]) -> Iterator[list[tuple[str, Piece]]]:
    portion, notes = [], 0
    for name, piece in named:
        portion.append((name, piece))
        notes += len(piece.notes)
        if notes > _STEPS_AT_ONCE:
            yield portion
            portion, notes = [], 0
    yield portion


def longest_passages(pieces: Sequence[Piece], training: Iterable[tuple[str, Piece]]) -> list[Passage | None]:
    """For each piece, its passage of the most bars that is also in one of the named `training` pieces."""
    ours, found = _Lines.of(pieces, closing=0), dict[int, Passage]()
    edges = ours.owners.searchsorted(np.arange(len(pieces) + 1))

    for portion in _in_portions(training):
        lengths, sources = _shared_runs(ours, _Lines.of([piece for _, piece in portion], closing=1))
        for index in np.unique(ours.owners[lengths > 0]).tolist():
            starts, lines = np.arange(edges[index], edges[index + 1]), pieces[index].bar_lines
            firsts, lasts = np.interp(ours.onsets[[starts, starts + lengths[starts]]], lines, np.arange(len(lines)))

            best = (lasts - firsts).argmax()
            start, bars = starts[best], round(float(lasts[best] - firsts[best]), 2)
            if index not in found or bars > found[index].bars:
                found[index] = Passage(int(lengths[start]) + 1, bars, int(firsts[best]) + 1, portion[sources[start]][0])
    return [found.get(index) for index in range(len(pieces))]
