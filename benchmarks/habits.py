"""Repetition statistics of a piece: repeated bars, repeated phrases, repeated top notes and unisons."""

from statistics import fmean

import numpy as np

from midilm.music.piece import Piece

# Two bars are alike if they share more than this, of the notes of both.
LIKENESS = 0.7


def _bars_of(piece: Piece) -> list[set[tuple[int, int]]]:
    """The offsets and pitches in each, drums aside."""
    notes, note_bars = piece.notes[piece.pitched], piece.note_bars[piece.pitched]
    bars: list[set[tuple[int, int]]] = [set() for _ in piece.bars]
    for bar, offset, pitch in zip(note_bars, notes["start"] - piece.bar_lines[note_bars], notes["pitch"], strict=True):
        bars[bar].add((offset, pitch))
    return bars


def _repeating(bars: list[set[tuple[int, int]]], distances: list[int]) -> float:
    """The share of bars that are like the one at any of these distances before."""

    def is_repeat(bar: int, distance: int) -> bool:
        now, then = bars[bar], bars[bar - distance]
        return bar >= distance and len(now & then) > LIKENESS * len(now | then)

    return fmean(any(is_repeat(bar, each) for each in distances) for bar in range(min(distances), len(bars)))


def habits(piece: Piece) -> dict[str, float]:
    """Shares of the bars, of the top line's steps, and of the notes. The piece has more than eight bars."""
    notes, bars = piece.notes[piece.pitched], _bars_of(piece)
    if len(notes) < 2:
        return {}

    tops = np.maximum.reduceat(notes["pitch"], np.unique(notes["start"], return_index=True)[1])

    return {
        "repeats the last bar": _repeating(bars, [1]),
        "repeats a phrase": _repeating(bars, [4, 8]),
        "top note stays": float(np.mean(tops[1:] == tops[:-1])),
        "unisons": 1 - sum(map(len, bars)) / len(notes),
    }
