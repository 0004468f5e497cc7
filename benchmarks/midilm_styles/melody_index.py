"""A hash index of the melodies of a training set, which finds shared passages in any transposition.

A *line* is the top note at each onset of one pitched track, and a *step* the time and interval between two of its
notes. A *passage* is the notes of a line in 8 successive non-empty bars, or in as many more as it takes to reach 32
notes. It is shared if a training line has exactly its steps. It is a *melody* if it has at least 5 pitches and 4 bars
that differ by more than transposition, which a one-note bass or a figure of one or two bars does not.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from midilm.music.piece import Array, Piece

MIN_BAR_COUNT = 8
MIN_NOTE_COUNT = 32
_MIN_PITCH_COUNT = 5
_MIN_DISTINCT_BAR_COUNT = 4

# Only every `_STRIDE`-th block of steps is indexed. The 31 steps of the shortest passage contain one such block.
_STRIDE = 8
_BLOCK_LENGTH = MIN_NOTE_COUNT - _STRIDE
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# No step has this value, because its time is at least 1.
_LINE_END = 0


@dataclass(frozen=True)
class MelodyIndex:
    """The `steps` of all lines end to end, the sorted `hashes` of the indexed blocks, and their `positions`."""

    steps: Array
    hashes: Array
    positions: Array


def _extract_lines(piece: Piece) -> Iterator[tuple[Array, Array]]:
    """Yield the onsets and pitches of each line that is long enough for a passage."""
    notes = piece.notes[piece.pitched]
    tracks, starts, pitches = (notes[field].astype(np.int64) for field in ("track", "start", "pitch"))
    for track in np.unique(tracks):
        in_track = tracks == track
        first_indices = np.flatnonzero(np.diff(starts[in_track], prepend=-1))
        if len(first_indices) >= MIN_NOTE_COUNT:
            yield starts[in_track][first_indices], np.maximum.reduceat(pitches[in_track], first_indices)


def _encode_steps(onsets: Array, pitches: Array) -> Array:
    return (256 * np.diff(onsets) + np.diff(pitches) + 128).astype(np.uint32)


def _hash_blocks(steps: Array, stride: int) -> Array:
    blocks = np.lib.stride_tricks.sliding_window_view(steps, _BLOCK_LENGTH)[::stride]
    hashes = np.zeros(len(blocks), np.uint64)
    for column in blocks.T:
        hashes = (hashes + column) * _HASH_MULTIPLIER
    return hashes


def build_index(pieces: Iterable[Piece]) -> MelodyIndex:
    terminator = np.array([_LINE_END], np.uint32)
    lines = (line for piece in pieces for line in _extract_lines(piece))
    steps = np.concatenate([part for line in lines for part in (_encode_steps(*line), terminator)])
    hashes = _hash_blocks(steps, _STRIDE)
    order = hashes.argsort()
    return MelodyIndex(steps, hashes[order], order * _STRIDE)


def _is_melody(offsets: Array, pitches: Array, bar_starts: Array) -> bool:
    """`offsets` are onsets within their bars, and `bar_starts` the indices of the first notes of the later bars."""
    bars = zip(np.split(offsets, bar_starts), np.split(pitches, bar_starts), strict=True)
    shapes = {(bar_offsets.tobytes(), np.diff(bar_pitches).tobytes()) for bar_offsets, bar_pitches in bars}
    return len(np.unique(pitches)) >= _MIN_PITCH_COUNT and len(shapes) >= _MIN_DISTINCT_BAR_COUNT


def _contains_steps(index: MelodyIndex, steps: Array, candidates: Array) -> bool:
    """Return True if `steps` occur at one of the positions `candidates`."""
    candidates = candidates[(candidates >= 0) & (candidates + len(steps) <= len(index.steps))]
    return bool((index.steps[candidates[:, None] + np.arange(len(steps))] == steps).all(1).any())


def has_shared_passage(index: MelodyIndex, piece: Piece, melodies_only: bool = True) -> bool:
    for onsets, pitches in _extract_lines(piece):
        steps = _encode_steps(onsets, pitches)
        hashes = _hash_blocks(steps, 1)
        lows = index.hashes.searchsorted(hashes, "left")
        highs = index.hashes.searchsorted(hashes, "right")

        bars = piece.bar_lines.searchsorted(onsets, "right") - 1
        offsets = onsets - piece.bar_lines[bars]
        bounds = np.append(np.flatnonzero(np.diff(bars, prepend=-1)), len(onsets))
        for first_bar, start in enumerate(bounds[:-MIN_BAR_COUNT]):
            end_bar = max(first_bar + MIN_BAR_COUNT, bounds.searchsorted(start + MIN_NOTE_COUNT))
            if end_bar == len(bounds):
                break
            end = bounds[end_bar]
            matches = [index.positions[lows[start + shift] : highs[start + shift]] - shift for shift in range(_STRIDE)]
            candidates = np.concatenate(matches)
            if not len(candidates):
                continue
            bar_starts = bounds[first_bar + 1 : end_bar] - start
            if melodies_only and not _is_melody(offsets[start:end], pitches[start:end], bar_starts):
                continue
            if _contains_steps(index, steps[start : end - 1], candidates):
                return True
    return False
