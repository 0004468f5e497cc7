"""Keys and values of past tokens, with a horizon for each layer."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from moe_core import ops
from moe_core.ops.attend import LayerMemory
from moe_core.ops.int8 import stored_as, stored_width

Rows = int | slice | Sequence[int] | Tensor


class LayeredKVMemory:
    """A fixed budget of keys and values. Everything is allocated here, once.

    In layer `i` a token sees itself, the `horizons[i]` tokens before it, and its row's pinned prefix. Rows are
    independent: each has its own length, and can be reset, or rewound by up to `max_rewind` tokens.

    With a `segment` above 1, the memory is trimmed only between segments: a token sees its segment so far, and
    `horizons[i]` tokens before that. A layer with a smaller `kept[i]` stores only that many of each finished segment,
    which `thin` names. `dtype` may be one for each layer, and may be int8.

    While `step_rows` is set, it says which row each token of a step belongs to. Otherwise there is one for each row.
    """

    # transformers' `generate` reads this of any cache.
    is_compileable = False

    def __init__(
        self,
        horizons: Sequence[int],
        batch_size: int,
        kv_heads: int,
        head_size: int,
        *,
        max_pinned: int = 0,
        max_rewind: int = 0,
        segment: int = 1,
        kept: Sequence[int] | None = None,
        dtype: torch.dtype | Sequence[torch.dtype] | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        if not horizons or min(*horizons, max_pinned, max_rewind) < 0:
            raise ValueError("A memory needs at least one layer, and no negative horizon, prefix or rewind.")
        kept = kept or [segment] * len(horizons)
        if not 1 <= min(kept) <= max(kept) <= segment or (segment > 1 and max_pinned):
            raise ValueError("A memory of segments keeps from one to all tokens of each, and pins none.")
        if min(kept) < segment < max_rewind:
            raise ValueError("A memory that is thinned rewinds by at most one segment.")

        self.segment = segment
        self.max_pinned = max_pinned
        self.max_rewind = max_rewind
        self.lengths = torch.zeros(batch_size, dtype=torch.int64, device=device)
        self.pinned = torch.zeros_like(self.lengths)
        self.step_rows: Tensor | None = None
        self._furthest = torch.zeros_like(self.lengths)
        self._before_thinning: dict[int, tuple[int, list[tuple[LayerMemory, Tensor, Tensor, Tensor]]]] = {}

        self.layers: list[LayerMemory] = []
        dtypes = dtype if isinstance(dtype, Sequence) else [dtype] * len(horizons)
        for horizon, count, kind in zip(horizons, kept, dtypes, strict=True):
            ring = horizon + segment + max_rewind
            shape = (2, batch_size, kv_heads, ring + max_pinned, stored_width(head_size, kind))
            keys, values = torch.zeros(shape, dtype=kind, device=device)
            self.layers.append(LayerMemory(keys, values, self.lengths, self.pinned, horizon, ring, segment, count))

    @property
    def nbytes(self) -> int:
        """The size of all keys and values."""
        return sum(layer.keys.nbytes + layer.values.nbytes for layer in self.layers)

    def get_seq_length(self) -> int:
        """Return the most tokens that a row has read after its pinned prefix. transformers' `generate` calls this."""
        return int((self.lengths - self.pinned).max())

    def pin(self, counts: Tensor | int, rows: Rows = slice(None)) -> None:
        """Keep the first `counts` tokens of these empty rows for good. They must all arrive in the next call."""
        counts = torch.as_tensor(counts, device=self.pinned.device)
        if self.lengths[rows].any():
            raise ValueError("Only an empty row can be given a pinned prefix. Reset it first.")
        if counts.min() < 0 or counts.max() > self.max_pinned:
            raise ValueError(f"This memory pins from 0 to {self.max_pinned} tokens. Raise max_pinned.")
        self.pinned[rows] = counts

    def write(self, layer: int, keys: Tensor, values: Tensor, positions: Tensor) -> None:
        """Store a layer's new keys and values, [batch, kv_heads, time, head_size], detached. Padding is at -1."""
        memory = self.layers[layer]

        # Of more tokens than the ring holds, only the last are stored, so no slot is written twice.
        fits = (positions > positions.amax(1, keepdim=True) - memory.ring) | (positions < self.pinned[:, None])
        rows, times = (fits & (positions >= 0)).nonzero(as_tuple=True)
        slots = memory.slots_of(memory.rank_of(positions))[rows, times]

        memory.keys[rows, :, slots] = stored_as(keys.detach()[rows, :, times], memory.keys.dtype)
        memory.values[rows, :, slots] = stored_as(values.detach()[rows, :, times], memory.values.dtype)

    def advance(self, counts: Tensor | int = 1) -> None:
        """Count the tokens that every layer has now stored."""
        if isinstance(counts, int) and counts == 1:
            ops.increment(self.lengths)
        else:
            self.lengths += counts

    def thin(self, row: int, importance: Tensor) -> None:
        """Keep the most important tokens of the segment that `row` has just finished. `importance` is [segment]."""
        length, replaced = int(self.lengths[row]), []
        order = importance.to(self.lengths.device).argsort(descending=True, stable=True)

        for layer in (layer for layer in self.layers if layer.kept < self.segment):
            slots = (layer.rank_of(length - self.segment) + torch.arange(self.segment).to(order)) % layer.ring
            keys, values = layer.keys[row, :, slots], layer.values[row, :, slots]
            replaced.append((layer, slots, keys, values))

            chosen = order[: layer.kept].sort().values
            layer.keys[row, :, slots[: layer.kept]] = keys[:, chosen]
            layer.values[row, :, slots[: layer.kept]] = values[:, chosen]

        if self.max_rewind:
            self._before_thinning[row] = length, replaced

    def shorten(self, horizons: Sequence[int]) -> None:
        """Move to these shorter horizons and free the rest, keeping each row's newest tokens. Rewinding starts anew."""
        if any(not 0 <= horizon <= layer.horizon for horizon, layer in zip(horizons, self.layers, strict=True)):
            raise ValueError("A memory's horizons can only be shortened.")

        for index, (horizon, old) in enumerate(zip(horizons, self.layers, strict=True)):
            ring = horizon + self.segment + self.max_rewind
            new = replace(old, keys=old.keys[:, :, : ring + self.max_pinned], horizon=horizon, ring=ring)
            sources = old.slots_of(new.held_ranks(old.rank_of(self.lengths)).clamp(min=0))[:, None, :, None]
            keys, values = (stored.take_along_dim(sources, dim=2) for stored in (old.keys, old.values))
            self.layers[index] = replace(new, keys=keys, values=values)

        self._furthest.copy_(self.lengths + self.max_rewind)
        self._before_thinning.clear()

    def reset(self, rows: Rows = slice(None)) -> None:
        """Empty these rows, pinned prefix included."""
        for counters in (self.lengths, self.pinned, self._furthest):
            counters[rows] = 0
        self._undo_thinning()

        # A masked slot still spoils torch's attention if it holds a NaN.
        for layer in self.layers:
            layer.keys[rows] = 0
            layer.values[rows] = 0

    def rewind(self, counts: Tensor | int, rows: Rows = slice(None)) -> None:
        """Take back the last `counts` tokens of these rows, as if they had never come."""
        lengths = self.lengths[rows] - counts
        furthest = torch.maximum(self._furthest[rows], self.lengths[rows])

        if (lengths > self.lengths[rows]).any() or (lengths < self.pinned[rows]).any():
            raise ValueError("A row rewinds backwards, and no further than the end of its pinned prefix.")
        if (furthest - lengths > self.max_rewind).any():
            raise ValueError(f"A row rewinds at most {self.max_rewind} tokens from its furthest. Raise max_rewind.")

        self._furthest[rows] = furthest
        self.lengths[rows] = lengths
        self._undo_thinning()

    def _undo_thinning(self) -> None:
        """Bring back the whole of any thinned segment that its row has gone back into."""
        for row, (length, replaced) in list(self._before_thinning.items()):
            if self.lengths[row] < length:
                for layer, slots, keys, values in replaced:
                    layer.keys[row, :, slots] = keys
                    layer.values[row, :, slots] = values
                del self._before_thinning[row]
