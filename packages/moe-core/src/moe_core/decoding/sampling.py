"""Drawing one token."""

import math
import secrets

import numpy as np
from numpy.typing import NDArray

from moe_core.errors import InputError
from moe_core.ops import extension


def choose_seed(seed: int | None) -> int:
    """The user's seed, or a fresh one that is short enough to type again."""
    if seed is not None and not (seed >= 0 and seed == int(seed)):
        raise InputError(f"The seed is a whole number from 0 up, not {seed}.")
    return secrets.randbelow(10**6) if seed is None else int(seed)


def check_sampling(temperature: float, top_p: float) -> None:
    if not 0 <= temperature < math.inf:
        raise InputError(f"The temperature is a number from 0 up, not {temperature}. Try 0.8 to 1.1.")
    if not 0 < top_p <= 1:
        raise InputError(f"top-p is above 0 and at most 1, not {top_p}.")


class Sampler:
    """One row's draws. Its n-th random number depends only on the seed and the row, never on the rest of a batch.

    A temperature of 0 takes the likeliest token. `top_k` 0 and `top_p` 1 keep every token.
    """

    def __init__(self, seed: int, row: int = 0, temperature: float = 1.0, top_p: float = 1.0, top_k: int = 0) -> None:
        self.random = np.random.default_rng([seed, row])
        self.temperature = temperature
        self.top_p = top_p
        self.top_k = top_k

    def draw(self, scores: NDArray[np.floating]) -> int:
        """The index drawn from these logits. Forbidden tokens have -inf."""
        if self.temperature == 0:
            return int(scores.argmax())

        kernels = extension.active.cpu
        draw = kernels.draw if kernels else _draw
        token: int = draw(scores, self.temperature, self.top_p, self.top_k, self.random.random())
        if token < 0:
            raise FloatingPointError(
                "The model's logits are not finite. Its weights are damaged, or overflow the dtype."
            )
        return token


def _draw(scores: NDArray[np.floating], temperature: float, top_p: float, top_k: int, uniform: float) -> int:
    """The reference of csrc/cpu/draw.h."""
    if not np.isfinite(peak := scores.max()):
        return -1

    weights = np.exp((scores - peak).astype(np.float64) / temperature)
    if 0 < top_k < len(weights):
        weights[weights < np.partition(weights, -top_k)[-top_k]] = 0
    if top_p < 1:
        ascending = np.sort(weights)
        tail = ascending.cumsum()
        cut = min(int(tail.searchsorted(tail[-1] * (1 - top_p), "right")), len(weights) - 1)
        weights[weights < ascending[cut]] = 0

    totals = weights.cumsum()
    return int(totals.searchsorted(uniform * totals[-1], "right"))
