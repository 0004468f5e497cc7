"""The tempo at which a continuation resumes after a closing ritardando."""

import numpy as np

from midilm.music.piece import Piece

_MAX_CLOSING_BAR_COUNT = 3
_RECENT_BAR_COUNT = 16
_MEDIAN_BAR_COUNT = 32

# A tempo below this fraction of the one before the ending is a ritardando.
SLOWED_FRACTION = 0.9


def find_resumed_bpm(piece: Piece) -> float | None:
    """Return the tempo before the ritardando that ends `piece`, or None if it ends without one.

    That is the latest tempo with notes in over three bars if it is recent, and otherwise the median of the last bars.
    """
    bpms = piece.tempos["bpm"]
    tempo_indices = piece.tempos["start"].searchsorted(piece.notes["start"], "right") - 1
    pairs = np.unique(np.stack([tempo_indices, piece.note_bars], 1), axis=0)
    is_steady = np.bincount(pairs[:, 0])[pairs[:, 0]] > _MAX_CLOSING_BAR_COUNT
    steady_pairs = pairs[is_steady & (pairs[:, 1] >= len(piece.bars) - _RECENT_BAR_COUNT)]
    if len(steady_pairs):
        bpm = bpms[steady_pairs[-1, 0]]
    else:
        ending = piece.excerpt(max(0, len(piece.bars) - _MEDIAN_BAR_COUNT), len(piece.bars))
        bpm = np.quantile(ending.tempos["bpm"], 0.5, weights=ending.tempo_steps, method="inverted_cdf")
    return float(bpm) if bpms[-1] < SLOWED_FRACTION * bpm else None
