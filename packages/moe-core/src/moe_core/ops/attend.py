"""One-query attention over a layer's memory."""

from dataclasses import dataclass, replace
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from moe_core.ops.extension import launch, serves_inference
from moe_core.ops.int8 import convert, stored_as

Position = TypeVar("Position", int, Tensor)

# A GPU's blocks each take about this many slots.
_SLOTS_PER_SPLIT = 256


@dataclass(frozen=True)
class LayerMemory:
    """One layer's keys and values: a ring in the first `ring` slots, then room for the pinned prefix.

    A token sees its own segment, and `horizon` stored tokens before that. A finished segment leaves `kept` of its own.
    """

    keys: Tensor  # [batch, kv_heads, slots, head_size], or int8 rows
    values: Tensor
    lengths: Tensor  # [batch]: tokens seen, which is also the next token's position
    pinned: Tensor  # [batch]: how many of the first tokens are never forgotten
    horizon: int
    ring: int
    segment: int
    kept: int

    def rank_of(self, positions: Position) -> Position:
        """How many stored tokens come before a position. That is the position itself, unless segments are thinned."""
        return positions // self.segment * self.kept + positions % self.segment

    def slots_of(self, ranks: Tensor) -> Tensor:
        """Where the tokens of these `ranks`, [batch, time], are stored."""
        pinned = self.pinned[:, None]
        return torch.where(ranks < pinned, self.ring + ranks, (ranks - pinned) % self.ring)

    def held_ranks(self, lengths: Tensor) -> Tensor:
        """The rank of the token in each slot once rows have stored `lengths` tokens, [batch, slots]; -1 for none."""
        pinned, lengths = self.pinned[:, None], lengths[:, None]
        slots = torch.arange(self.keys.shape[2], device=lengths.device)

        newest = lengths - 1 - (lengths - 1 - pinned - slots) % self.ring
        in_ring = torch.where(newest >= pinned, newest, -1)
        in_prefix = torch.where(slots - self.ring < torch.minimum(pinned, lengths), slots - self.ring, -1)
        return torch.where(slots < self.ring, in_ring, in_prefix)


def visible(queries: Tensor, keys: Tensor, horizon: int | Tensor, pinned: Tensor) -> Tensor:
    """Which keys each query may see, [batch, queries, keys], from their positions. A key at -1 is absent."""
    queries, keys = queries[:, :, None], keys[:, None, :]
    remembered = (keys >= queries - horizon) | (keys < pinned[:, None, None])
    return remembered & (keys <= queries) & (keys >= 0)


def place(rows: Tensor, lengths: Tensor) -> Tensor:
    """Give each token the next position of its row in `rows`, and count it into that row's length."""
    positions = torch.empty_like(rows)
    if serves_inference("place", rows, lengths):
        launch("place", rows, lengths, positions)
        return positions

    for token, row in enumerate(rows):
        positions[token] = lengths[row]
        lengths[row] += 1
    return positions


def attend(heads: Tensor, memory: LayerMemory, rows: Tensor | None = None, positions: Tensor | None = None) -> Tensor:
    """Store each row's next key and value, and let its queries attend to all that the row remembers.

    `heads` is [batch, query heads + 2 · kv_heads, head_size]: queries, keys, values. The caller advances `lengths`.
    With `rows`, and the `positions` that `place` gave them, a row may have no token, or 1 + `max_rewind` of them.
    """
    (batch, _, head_size), (_, kv_heads, capacity, _) = heads.shape, memory.keys.shape
    query_heads, positions = heads.shape[1] - 2 * kv_heads, memory.lengths if positions is None else positions

    if serves_inference("attend", heads, memory.keys) and (heads.is_cpu or rows is None):
        output = heads.new_empty(batch, query_heads, head_size)
        stored = memory.keys, memory.values, positions, memory.pinned
        window = memory.horizon, memory.ring, memory.segment, memory.kept
        partials = batch, query_heads, -(-capacity // _SLOTS_PER_SPLIT), head_size + 2
        last = heads.new_empty(partials, dtype=torch.float32) if heads.is_cuda else rows
        launch("attend", heads.contiguous(), *stored, *window, output, last)
        return output

    chosen = slice(None) if rows is None else rows
    view, ranks = replace(memory, pinned=memory.pinned[chosen]), memory.rank_of(positions)
    places = (
        torch.arange(len(memory.keys), device=heads.device)[chosen],
        slice(None),
        view.slots_of(ranks[:, None])[:, 0],
    )

    queries, keys, values = heads.split([query_heads, kv_heads, kv_heads], dim=1)
    memory.keys[places] = stored_as(keys.detach(), memory.keys.dtype)
    memory.values[places] = stored_as(values.detach(), memory.keys.dtype)

    reach = memory.horizon + positions[:, None, None] % memory.segment
    mask = visible(ranks[:, None], view.held_ranks(ranks + 1), reach, view.pinned)

    # The queries that share a key head stand in for time steps, so the memory is never repeated.
    dtype = memory.keys.dtype if memory.keys.is_floating_point() else heads.dtype
    keys, values = (convert(each[chosen], dtype) for each in (memory.keys, memory.values))
    output = F.scaled_dot_product_attention(queries.unflatten(1, (kv_heads, -1)).to(dtype), keys, values, mask[:, None])
    return output.flatten(1, 2).to(heads.dtype)
