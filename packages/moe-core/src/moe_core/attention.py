"""Causal self-attention with rotary positions, with or without a memory."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from moe_core import ops
from moe_core.dense import Linear
from moe_core.errors import InputError
from moe_core.memory import LayeredKVMemory
from moe_core.ops.attend import visible
from moe_core.ops.segment import Span
from moe_core.ops.tiled import attend_packed, serves_tiles
from moe_core.packing import PackedPlacement


class Placement:
    """Where the tokens of one forward pass stand, and what they may see. All layers share one.

    Padding, wherever it lies, takes no position and is seen by nothing. Without a memory, `horizon` and `pinned` give
    the view that a memory would give. Call `finish` after the last layer.

    With a memory of segments, a pass stays inside one segment in every row, and its padding is on the right. There,
    `horizon_shares` can give each row only a part of the horizons.
    """

    def __init__(
        self,
        hidden: Tensor,
        mask: Tensor | None,
        head_size: int,
        rope_base: float,
        memory: LayeredKVMemory | None = None,
        horizon: int | None = None,
        pinned: Tensor | None = None,
        horizon_shares: Sequence[float] | None = None,
    ) -> None:
        batch, time, _ = hidden.shape
        self.memory = memory
        # One-query attention reads even the new key from the memory, so no gradient could reach it.
        self.is_step = memory is not None and time == 1 and mask is None and not torch.is_grad_enabled()

        if memory is not None and self.is_step:
            rows = memory.step_rows
            self.positions = memory.lengths if rows is None else ops.place(rows, memory.lengths)
            self.rotation = ops.rotation_at(self.positions, head_size, rope_base)
            return

        real = hidden.new_ones(batch, time, dtype=torch.bool) if mask is None else mask.bool()
        start = real.new_zeros(batch, dtype=torch.int64) if memory is None else memory.lengths
        self.positions = torch.where(real, start[:, None] + real.cumsum(1) - 1, -1)
        self.rotation = ops.rotation_at(self.positions, head_size, rope_base)

        if memory is not None and memory.segment > 1:
            # Without a mask, no tensor's value decides a branch, so the pass can be traced.
            starts = start.tolist()
            counts = [int(time)] * batch if mask is None else real.sum(1).tolist()
            end = max(length % memory.segment + count for length, count in zip(starts, counts, strict=True))
            if end > memory.segment or (mask is not None and (real[:, 1:] > real[:, :-1]).any()):
                raise ValueError("A pass must stay inside one segment, with any padding on the right.")
            self._rows = list(zip(starts, horizon_shares or [1.0] * batch, strict=True))
            return

        self.reads_memory = memory is not None and bool(start.any())
        self._horizon = time if horizon is None else horizon
        pinned = pinned if memory is None else memory.pinned
        self._pinned = torch.zeros_like(start) if pinned is None else pinned
        self._biases: dict[int, Tensor] = {}

    def bias(self, layer: int, dtype: torch.dtype) -> Tensor:
        """0 where a query may see a key and -inf elsewhere, [batch, time, remembered slots + time]."""
        horizon = self._horizon if self.memory is None else self.memory.layers[layer].horizon
        if horizon not in self._biases:
            keys = self.positions
            if self.memory is not None and self.reads_memory:
                keys = torch.cat([self.memory.layers[layer].held_ranks(self.memory.lengths), keys], dim=1)

            allowed = visible(self.positions, keys, horizon, self._pinned)
            # Padding sees itself, because a softmax over nothing is NaN.
            allowed.diagonal(keys.shape[1] - allowed.shape[1], 1, 2).fill_(1)
            self._biases[horizon] = torch.full_like(allowed, -torch.inf, dtype=dtype).masked_fill_(allowed, 0)
        return self._biases[horizon]

    def sees_all(self, layer: int) -> bool:
        """Whether every token sees all the earlier ones of this pass, and nothing else."""
        horizon = self._horizon if self.memory is None else self.memory.layers[layer].horizon
        return not self.reads_memory and bool((self.positions.amax(1) - self._pinned <= horizon).all())

    def spans(self, layer: int) -> list[Span]:
        """What each row sees in a memory of segments: its segment so far, and the horizon before that."""
        assert self.memory is not None
        memory, spans = self.memory.layers[layer], []
        for length, share in self._rows:
            oldest = max(0, memory.rank_of(length - length % memory.segment) - int(share * memory.horizon))
            spans.append(Span(oldest % memory.ring, memory.rank_of(length) - oldest))
        return spans

    def finish(self) -> None:
        """Count this pass's tokens into the memory."""
        if self.memory is not None and self.memory.step_rows is None:
            self.memory.advance(1 if self.is_step else (self.positions >= 0).sum(1))


class Attention(nn.Module):
    """Grouped-query attention without biases. `layer` is its index in the memory."""

    def __init__(self, hidden_size: int, query_heads: int, kv_heads: int, layer: int) -> None:
        super().__init__()
        if hidden_size % (2 * query_heads) or query_heads % kv_heads:
            raise InputError(
                f"A width of {hidden_size} does not make {query_heads} heads of even size in {kv_heads} equal groups."
            )

        self.layer = layer
        self.head_size = hidden_size // query_heads
        self.head_counts = [query_heads, kv_heads, kv_heads]
        self.qkv_proj = Linear(hidden_size, sum(self.head_counts) * self.head_size)
        self.o_proj = Linear(hidden_size, hidden_size)

    def forward(self, hidden: Tensor, placement: Placement | PackedPlacement) -> Tensor:
        """Mix the tokens of `hidden`, [batch, time, hidden], with those before them."""
        heads = self._heads(hidden, placement)
        if isinstance(placement, PackedPlacement):
            mixed = placement.attend(heads, self.head_counts)
        elif (memory := placement.memory) is not None and placement.is_step:
            mixed = ops.attend(heads, memory.layers[self.layer], memory.step_rows, placement.positions)
        else:
            mixed = self._attend_many(heads.unflatten(0, hidden.shape[:2]), placement)
        return self.o_proj(mixed.reshape(hidden.shape))

    def remember(self, hidden: Tensor, placement: Placement) -> None:
        """Store the tokens' keys and values, and spare the attention itself."""
        assert placement.memory is not None
        _, keys, values = self._heads(hidden, placement).unflatten(0, hidden.shape[:2]).split(self.head_counts, dim=2)
        placement.memory.write(self.layer, keys.transpose(1, 2), values.transpose(1, 2), placement.positions)

    def weights(self, hidden: Tensor, placement: Placement) -> Tensor:
        """How much each token attends to each, [batch, heads, time, time], in a pass without a memory."""
        heads = self._heads(hidden, placement).unflatten(0, hidden.shape[:2]).float()
        queries, keys, _ = (part.transpose(1, 2) for part in heads.split(self.head_counts, dim=2))
        scores = queries @ keys.repeat_interleave(queries.shape[1] // keys.shape[1], dim=1).mT / self.head_size**0.5
        return (scores + placement.bias(self.layer, scores.dtype)[:, None]).softmax(-1)

    def _heads(self, hidden: Tensor, placement: Placement | PackedPlacement) -> Tensor:
        heads = self.qkv_proj(hidden).view(-1, sum(self.head_counts), self.head_size)
        return ops.rotate(heads, placement.rotation, turned=sum(self.head_counts[:2]))

    def _attend_many(self, heads: Tensor, placement: Placement) -> Tensor:
        queries, new_keys, new_values = (part.transpose(1, 2) for part in heads.split(self.head_counts, dim=2))
        keys, values, memory = new_keys, new_values, placement.memory

        if memory is not None and memory.segment > 1:
            mixed = ops.attend_segment(queries, keys, values, memory.layers[self.layer], placement.spans(self.layer))
            memory.write(self.layer, keys, values, placement.positions)
            return mixed.transpose(1, 2)

        if memory is not None:
            if placement.reads_memory:
                past = memory.layers[self.layer]
                keys = torch.cat([ops.convert(past.keys, keys.dtype), keys], dim=2)
                values = torch.cat([ops.convert(past.values, values.dtype), values], dim=2)
            memory.write(self.layer, new_keys, new_values, placement.positions)

        if serves_tiles(queries) and placement.sees_all(self.layer):
            return attend_packed(queries, keys, values, placement.positions >= 0).transpose(1, 2)
        return ops.causal_attention(queries, keys, values, placement.bias(self.layer, queries.dtype)).transpose(1, 2)
