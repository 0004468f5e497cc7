"""The memory that a config describes, and which tokens selective caching keeps."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch

from dsmr.model.configuration import DsmrConfig
from dsmr.notes import PEDAL
from dsmr.tokens.encoding import Tokens
from dsmr.tokens.vocabulary import OFF, ON, PLAYER_OFF, PLAYER_ON, VELOCITY, WAIT
from moe_core import LayeredKVMemory


def importance(tokens: Tokens) -> Tokens:
    """How much each of a segment's tokens is worth keeping. A performance has no bar lines, so accents are its beats.

    Rests come last: waits that no note follows. Then come releases, other waits, and notes from soft to loud.
    """
    struck = np.isin(tokens, [*ON[:PEDAL], *PLAYER_ON])
    waits, loudness = np.isin(tokens, WAIT), np.where(np.isin(tokens, VELOCITY), tokens - VELOCITY.start, 0)
    moments = waits.cumsum()

    worth = 3 + loudness + struck * np.append(loudness[1:], 0)
    worth[np.isin(tokens, [*OFF, *PLAYER_OFF])] = 1
    worth[waits] = 2 * np.isin(moments[waits], moments[struck])
    return worth


class PerformanceMemory(LayeredKVMemory):
    """A model's memory. Under selective caching it also holds the latest tokens, to choose among them."""

    def __init__(
        self,
        config: DsmrConfig,
        batch_size: int,
        dtype: torch.dtype,
        device: torch.device,
        max_rewind: int = 0,
        longest: int | None = None,
    ) -> None:
        """No room is made for more than `longest` tokens in a row."""
        config.check_memory()
        horizons = [each if longest is None else min(each, longest) for each in config.stored_horizons()]
        super().__init__(
            horizons,
            batch_size,
            config.num_key_value_heads,
            config.head_size,
            max_rewind=max_rewind,
            segment=config.segment_size,
            kept=config.kept_tokens,
            dtype=config.memory_dtypes(dtype),
            device=device,
        )
        self.is_selective = min(config.kept_tokens) < self.segment

        # A rewind may go back into the segment before.
        self._latest = np.zeros((batch_size, 2 * self.segment), np.int64)

    def layers_reached(self, distance: int) -> int | None:
        """How many of the lowest layers need a token that is this far before all that matter. None is all, in full.

        Each layer passes a token on by its horizon, and by up to a segment at either end.
        """
        if distance < 2 * self.segment + self.max_rewind:
            return None
        reaches = accumulate((each.horizon // each.kept + 2) * self.segment for each in reversed(self.layers))
        return sum(distance < reach + self.max_rewind for reach in reaches)

    def select(self, rows: Sequence[Sequence[int]]) -> None:
        """Note the tokens that each row has just read, and thin any segment that they finish."""
        for row, (tokens, length) in enumerate(zip(rows, self.lengths.tolist(), strict=True)):
            self._latest[row].put(range(length - len(tokens), length), tokens, mode="wrap")
            if tokens and length % self.segment == 0:
                segment = self._latest[row].take(range(length - self.segment, length), mode="wrap")
                self.thin(row, torch.from_numpy(importance(segment)))
