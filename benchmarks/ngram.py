"""A baseline for a model's loss: n-grams under interpolated, modified Kneser-Ney smoothing (Chen and Goodman, 1998)."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def _grams(pieces: Sequence[Any], order: int, size: int) -> Any:
    """The n-gram that ends in each token but a piece's first, as one number with the latest token lowest."""
    padded = [np.concatenate([np.repeat(each[:1], order - 2), each]).astype(np.int64) for each in pieces]
    return np.concatenate([np.convolve(each, size ** np.arange(order), "valid") for each in padded])


def _look_up(keys: Any, values: Any, wanted: Any) -> Any:
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


def ngram_loss(training: Sequence[Any], scored: Sequence[Any], size: int, order: int = 5) -> float:
    """The nats of all the scored pieces' tokens but their first. `size` is the vocabulary's."""
    # Below the highest order, an n-gram counts once for each token that has come before it.
    tables = [np.unique(_grams(training, order, size), return_counts=True)]
    for length in range(order - 1, 0, -1):
        tables.append(np.unique(tables[-1][0] % size**length, return_counts=True))

    asked, probabilities = _grams(scored, order, size), 1 / size
    for length, (grams, counts) in enumerate(reversed(tables), 1):
        seen = np.maximum(1, np.bincount(counts.clip(max=5), minlength=6)[1:5])
        amounts = np.arange(1, 4) - np.arange(2, 5) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:3]
        discounts = amounts.clip(0.1, np.arange(1, 4))[counts.clip(max=3) - 1]

        contexts, firsts = np.unique(grams // size, return_index=True)
        gram = asked % size**length
        total, spare = (_look_up(contexts, np.add.reduceat(each, firsts), gram // size) for each in (counts, discounts))
        mixed = (_look_up(grams, counts - discounts, gram) + spare * probabilities) / np.maximum(total, 1)
        probabilities = np.where(total > 0, mixed, probabilities)
    return float(-np.log(probabilities).sum())
