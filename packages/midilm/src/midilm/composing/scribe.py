"""The tokens of one row as they are written, and the logits for the next."""

from collections import deque
from collections.abc import Generator, Iterable
from typing import TypeVar

import numpy as np

from midilm.music.piece import Array
from moe_core.decoding import Logits, Sampler

Result = TypeVar("Result")

# Part of a writer: it yields tokens, is sent logits, and may return something to the part that called it.
Writing = Generator[int, Logits, Result]


class Scribe:
    """A grammar allows some tokens, draws one, and puts it, or whatever must stand in its place."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler
        self.tokens: list[int] = []
        self.logits = self.scores = np.zeros(0, np.float32)
        self.theme, self.pull = deque[int](), 0.0

    def resume(self, last_token: int) -> Writing[None]:
        """Feed the last token of a context that the model has otherwise read."""
        self.logits = yield last_token
        self.scores = np.full_like(self.logits, -np.inf)

    def recall(self, theme: Iterable[int], pull: float) -> None:
        """Favour each of these tokens in turn by `pull` logits, until another is put. `theme` keeps those still due."""
        self.theme, self.pull = deque(theme), pull

    def put(self, *tokens: int) -> Writing[None]:
        for token in tokens:
            if self.theme and self.theme.popleft() != token:
                self.theme.clear()
            self.tokens.append(token)
            self.logits = yield token

    def allow(self, ids: int | slice | list[int], bias: Array | float | None = None) -> None:
        self.scores[ids] = self.logits[ids] if bias is None else self.logits[ids] + bias

    def draw(self) -> int:
        """One of the tokens allowed since the last draw."""
        if self.theme:
            self.scores[self.theme[0]] += self.pull
        token = self.sampler.draw(self.scores)
        self.scores.fill(-np.inf)
        return token

    def choose(self, ids: slice | Iterable[int], bias: Array | float | None = None) -> Writing[int]:
        """Draw one of these tokens, put it, and return it."""
        self.allow(ids if isinstance(ids, slice) else list(ids), bias)
        token = self.draw()
        yield from self.put(token)
        return token

    def probability(self, ids: slice) -> float:
        """What the model gives to these tokens, of all."""
        weights = np.exp(self.logits - self.logits.max())
        return float(weights[ids].sum() / weights.sum())
