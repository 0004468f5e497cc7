"""The positions of tokens in a forward pass that holds several sequences in one row."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from moe_core import ops


class _Permute(torch.autograd.Function):
    """Gathers rows by a permutation. The backward pass is a gather too, so it needs no atomic additions."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, order: Tensor, inverse_order: Tensor) -> Tensor:
        ctx.save_for_backward(inverse_order)
        return rows.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, ctx.saved_tensors[0]), None, None


class PackedPlacement:
    """The counterpart of `Placement` for packed sequences: each token sees the earlier tokens of its own sequence.

    Args:
        sequence_ids: The sequence of each token, [token_count]. Ids count from 0, and none is skipped. Sequences may
            be interleaved, so a model can keep tokens of one type together for their own feed-forward path.
        head_size: The size of an attention head.
        rope_base: The base of the rotary position embedding.
    """

    def __init__(self, sequence_ids: Tensor, head_size: int, rope_base: float) -> None:
        lengths = sequence_ids.bincount()
        self.sequence_ids = sequence_ids
        self.lengths: list[int] = lengths.tolist()
        self.offsets = F.pad(lengths.cumsum(0), (1, 0)).int()
        self.order = sequence_ids.argsort(stable=True)
        self.inverse_order = self.order.argsort()
        self.positions = self.inverse_order - self.offsets[sequence_ids]
        self.rotation = ops.rotation_at(self.positions, head_size, rope_base)

    def attend(self, heads: Tensor, head_counts: list[int]) -> Tensor:
        """Return the attention output for `heads`, [token_count, query, key and value heads, head_size]."""
        queries, keys, values = _Permute.apply(heads, self.order, self.inverse_order).split(head_counts, dim=1)
        output = ops.attend_varlen(queries, keys, values, self.lengths, self.offsets)
        return _Permute.apply(output, self.inverse_order, self.order)

    def unpack(self, values: Tensor, fill_value: int = 0) -> Tensor:
        """Return the `values` of the last n tokens, [n, ...], as padded rows, [sequence_count, max_length, ...]."""
        max_length = max(self.lengths)
        indices = (self.sequence_ids * max_length + self.positions)[-len(values) :]
        rows = values.new_full((len(self.lengths) * max_length, *values.shape[1:]), fill_value)
        return rows.index_copy(0, indices, values).unflatten(0, (-1, max_length))
