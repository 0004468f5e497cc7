"""COSIATEC's compression ratio (Meredith, 2013): how much shorter a piece gets when its repeats are named as such.

A *pattern* is all the points that one vector maps onto other points. Its *class* is the pattern with every translation
under which it lies in the piece, and costs its points plus those translations, less one. Each round takes the best
class, and removes the points that it covers.

The search is exact, and fast because it is pruned: a class of p points and t occurrences covers at most p · t, and
most patterns are dropped by that bound after a few of their points have been tried.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from midilm.music.piece import Array
from moe_core import InputError

MOST_POINTS = 2000

# A point is onset · _ROW + pitch. The difference of two is then one number, which no other vector has.
_ROW = 256
_LATEST_ONSET = 2**18

_FIRST_BATCH, _LARGEST_BATCH = 64, 16_384
_COVERS_AT_ONCE = 2**19


@dataclass(frozen=True)
class _Class:
    shape: Array  # the pattern, less its first point
    places: Array  # where that first point lies in each occurrence


def _ranges(starts: Array, counts: Array) -> Array:
    """Each start, start + 1, … for its count, end to end."""
    return np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())


def _mixed(numbers: Array) -> Array:
    """Hashes whose sums tell shapes apart. Two collide about once in 2^64."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(32))


class _Round:
    """The search for the best class. `vectors` holds each pair's difference in order, and `sources` its first point."""

    def __init__(self, points: Array, vectors: Array, sources: Array, ranks: Array) -> None:
        self.points, self.sources, self.ranks = points, sources, ranks
        self.starts = np.flatnonzero(np.diff(vectors, prepend=0))
        self.sizes = np.diff(self.starts, append=len(vectors))
        self.vectors = vectors[self.starts]

        # A single point's class covers everything, at a ratio of 1.
        self.ratio, self.best = 1.0, list[_Class]()
        self._search()

    def _may_win(self, sizes: Array, counts: Array) -> Array:
        bounds = self._bounds(sizes, counts)
        return (bounds >= self.ratio) & (bounds > 1)

    def _bounds(self, sizes: Array, counts: Array) -> Array:
        """For patterns with at most `counts` occurrences. Once those could cover every point, more only cost."""
        total = len(self.points)
        full = -(-total // sizes)
        short = np.minimum(counts, full - 1)
        return np.maximum(sizes * short / (sizes + short - 1), np.where(counts >= full, total / (sizes + full - 1), 0))

    def _search(self) -> None:
        # Wherever a pattern occurs, so does the vector from its first point to its last.
        patterns = np.flatnonzero(self.sizes > 1)
        starts, sizes = self.starts[patterns], self.sizes[patterns]
        spans = self.vectors.searchsorted(self.sources[starts + sizes - 1] - self.sources[starts])
        bounds = self._bounds(sizes, self.sizes[spans])

        waiting, batch = np.argsort(-bounds), _FIRST_BATCH
        while len(waiting) and bounds[waiting[0]] >= self.ratio:
            taken, waiting = waiting[:batch], waiting[batch:]
            taken = taken[bounds[taken] >= self.ratio]
            self._try(starts[taken], sizes[taken], spans[taken])
            batch = min(4 * batch, _LARGEST_BATCH)

    def _try(self, starts: Array, sizes: Array, spans: Array) -> None:
        """Find these patterns' occurrences, by testing ever more of their points at each place that is left."""
        shapes = self.sources[_ranges(starts, sizes)] - np.repeat(self.sources[starts], sizes)
        starts = sizes.cumsum() - sizes
        distinct = np.unique(np.add.reduceat(_mixed(shapes), starts), return_index=True)[1]
        starts, sizes, counts = starts[distinct], sizes[distinct], self.sizes[spans[distinct]]
        places = self.sources[_ranges(self.starts[spans[distinct]], counts)]

        tested = 1
        while len(sizes) and tested < sizes.max() - 1:
            block = np.arange(tested, 2 * tested)[:, None]
            offsets = np.repeat(shapes[starts + np.minimum(block, sizes - 1)], counts, axis=1)
            fits = (self.ranks[offsets + places] > 0).all(0)

            found = np.add.reduceat(fits, counts.cumsum() - counts, dtype=np.int64)
            hopeful = self._may_win(sizes, found)
            places = places[fits & np.repeat(hopeful, counts)]
            starts, sizes, counts = starts[hopeful], sizes[hopeful], found[hopeful]
            tested *= 2

        self._weigh(shapes, starts, sizes, places, counts)

    def _weigh(self, shapes: Array, starts: Array, sizes: Array, places: Array, counts: Array) -> None:
        """Count what each class covers, the most promising first."""
        firsts, costs, total = counts.cumsum() - counts, sizes + counts - 1, len(self.points)
        bounds = np.minimum(sizes * counts, total) / costs
        waiting = np.argsort(-bounds)

        while len(waiting := waiting[(bounds[waiting] >= self.ratio) & (bounds[waiting] > 1)]):
            many = 1 + (sizes[waiting] * counts[waiting] + total).cumsum().searchsorted(_COVERS_AT_ONCE)
            taken, waiting = waiting[:many], waiting[many:]

            owners = np.repeat(np.arange(len(taken)), counts[taken])
            each = sizes[taken][owners]
            points = np.repeat(places[_ranges(firsts[taken], counts[taken])], each)
            points += shapes[_ranges(starts[taken][owners], each)]
            covered = np.zeros((len(taken), total + 1), bool)
            covered[np.repeat(owners, each), self.ranks[points]] = True

            ratios = np.count_nonzero(covered, axis=1) / costs[taken]
            if ratios.max() > self.ratio:
                self.ratio, self.best = ratios.max(), []
            for index in taken[(ratios == self.ratio) & (ratios > 1)]:
                shape, found = shapes[starts[index] :][: sizes[index]], places[firsts[index] :][: counts[index]]
                self.best.append(_Class(shape, found))

    def merit(self, candidate: _Class) -> tuple[Any, ...]:
        """Among equal ratios: the most compact occurrence, coverage, size, least width, least area, earliest points."""
        occurrences = candidate.places[:, None] + candidate.shape
        onsets, pitches = (each[..., None] for each in np.divmod(occurrences, _ROW))
        all_onsets, all_pitches = np.divmod(self.points, _ROW)

        inside = (all_onsets >= onsets[:, 0]) & (all_onsets <= onsets[:, -1])
        inside &= (all_pitches >= pitches.min(1)) & (all_pitches <= pitches.max(1))
        size, covered, width = len(candidate.shape), np.unique(occurrences), np.ptp(onsets[0])
        compactness = size / inside.sum(1).min()
        return compactness, len(covered), size, -width, -width * np.ptp(pitches[0]), (-covered).tolist()


def compression_ratio(onsets: ArrayLike, pitches: ArrayLike) -> float:
    """The number of distinct (onset, pitch) points over the cost of their classes. Only the first 2,000 count."""
    times, keys = np.asarray(onsets), np.asarray(pitches)
    if (
        times.ndim != 1
        or times.shape != keys.shape
        or not len(times)
        or (times % 1).any()
        or not np.isin(keys, range(128)).all()
    ):
        raise InputError("Give each note a whole number of steps as its onset, and a pitch from 0 to 127.")

    # In the largest unit that they share, ticks are as few as steps.
    times = (times - times.min()).astype(np.int64)
    points = np.unique(times // max(1, np.gcd.reduce(times)) * _ROW + keys.astype(np.int64))[:MOST_POINTS]
    points = points[points < _LATEST_ONSET * _ROW]
    total, cost = len(points), 0

    first, second = np.triu_indices(total, 1)
    pairs = np.sort((points[second] - points[first]) << 32 | points[first])
    vectors, sources = (pairs >> 32).astype(np.int32), pairs.astype(np.int32)

    # Each point's number from 1, and 0 where there is none.
    ranks = np.zeros(points[-1] + 1, np.int16)
    while len(points) > 2:
        ranks[points] = np.arange(1, len(points) + 1)
        search = _Round(points, vectors, sources, ranks)
        if not search.best:
            break

        best = max(search.best, key=search.merit)
        cost += len(best.shape) + len(best.places) - 1
        ranks[best.places[:, None] + best.shape] = 0
        left = (ranks[sources] > 0) & (ranks[sources + vectors] > 0)
        points, vectors, sources = points[ranks[points] > 0], vectors[left], sources[left]
    return total / (cost + len(points))
