"""How far some pieces are from real ones in pitch, rhythm, density, polyphony and repetition."""

from collections.abc import Sequence

import numpy as np

from midilm.music.keys import find_key
from midilm.music.piece import STEPS_PER_QUARTER, Array, Piece

ASPECTS = ("pitch", "rhythm", "density", "polyphony", "repetition")

# For each aspect, a histogram that sums to one. Drums alone have none for pitch and polyphony.
Profile = dict[str, Array]

_MOST_VOICES = 12
_BARS_LOOKED_BACK = 8
_DURATION_EDGES = STEPS_PER_QUARTER * 2 ** np.arange(-2.5, 3)
_DENSITY_EDGES = 2 ** np.arange(-1.25, 5, 0.5)
_LIKENESS_EDGES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def _shares(bins: Array, count: int, weights: Array | None = None) -> Array:
    totals = np.bincount(bins, weights, minlength=count)
    return totals / totals.sum()


def _voices(notes: Array) -> tuple[Array, Array]:
    """How many notes sound together, and for how long, in each stretch in which any does."""
    times = np.concatenate([notes["start"], notes["start"] + notes["duration"]])
    order = times.argsort()
    counts, lengths = np.repeat([1, -1], len(notes))[order].cumsum()[:-1], np.diff(times[order])
    return counts[(counts > 0) & (lengths > 0)], lengths[(counts > 0) & (lengths > 0)]


def _likenesses(piece: Piece) -> list[float]:
    """For each bar with notes, the most that it shares with one of the bars just before, of the notes of both."""
    events = (piece.notes["start"] - piece.bar_lines[piece.note_bars]) * 128 + piece.notes["pitch"]
    bars = [set(each.tolist()) for each in np.split(events, np.flatnonzero(np.diff(piece.note_bars)) + 1)]
    return [
        max(
            (len(bar & other) / len(bar | other) for other in bars[max(0, index - _BARS_LOOKED_BACK) : index]),
            default=0,
        )
        for index, bar in enumerate(bars)
    ]


def profile(piece: Piece) -> Profile:
    """- pitch: the notes' pitches. rhythm: their place in the quarter note, by their length in doublings.
    - density: each bar's notes per quarter note. polyphony: the notes that sound together, by time.
    - repetition: how like one of the eight before it each bar is.
    """
    notes, pitched, lengths = piece.notes, piece.notes[piece.pitched], len(_DURATION_EDGES) + 1
    places = (notes["start"] - piece.bar_lines[piece.note_bars] + 1) % STEPS_PER_QUARTER // 2
    densities = np.bincount(piece.note_bars, minlength=len(piece.bars)) * STEPS_PER_QUARTER / piece.bars["length"]

    found = {
        "rhythm": _shares(places * lengths + _DURATION_EDGES.searchsorted(notes["duration"]), 12 * lengths),
        "density": _shares(_DENSITY_EDGES.searchsorted(densities), len(_DENSITY_EDGES) + 1),
        "repetition": _shares(_LIKENESS_EDGES.searchsorted(_likenesses(piece)), len(_LIKENESS_EDGES) + 1),
    }
    if len(pitched):
        counts, steps = _voices(pitched)
        found["pitch"] = _shares(pitched["pitch"], 128)
        found["polyphony"] = _shares(np.minimum(counts, _MOST_VOICES), _MOST_VOICES + 1, steps)
    return found


def plain_figures(piece: Piece) -> dict[str, float | None]:
    """Numbers that say in which direction a piece is unusual."""
    figures: dict[str, float | None] = {"notes_per_bar": len(piece.notes) / len(piece.bars)}
    if len(pitched := piece.notes[piece.pitched]):
        counts, steps = _voices(pitched)
        figures["voices"] = float(np.average(counts, weights=steps))
        figures["in_key"] = float(np.isin(pitched["pitch"] % 12, find_key(pitched).scale).mean())
    return figures


def distances(ours: Sequence[Profile], real: Sequence[Profile]) -> dict[str, float | None]:
    """The share of our mean histogram that would have to move to make it the real one: 0 is alike, and 1 disjoint."""
    found: dict[str, float | None] = {}
    for aspect in ASPECTS:
        sides = [[each[aspect] for each in side if aspect in each] for side in (ours, real)]
        if all(sides):
            found[f"{aspect}_distance"] = float(np.abs(np.mean(sides[0], 0) - np.mean(sides[1], 0)).sum() / 2)
    return found
