"""Attention of a stretch of new tokens to themselves, and to the detached memory before them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from moe_core.ops.attend import LayerMemory
from moe_core.ops.causal import attend_blockwise, causal_attention
from moe_core.ops.extension import is_ampere_or_newer
from moe_core.ops.int8 import convert
from moe_core.ops.tiled import attend_tiled, serves_tiles


class Span(NamedTuple):
    """The slots of a ring that all of a row's new tokens see. They may wrap around its end."""

    oldest: int
    slots: int


def attend_segment(queries: Tensor, keys: Tensor, values: Tensor, memory: LayerMemory, spans: Sequence[Span]) -> Tensor:
    """Causal attention on [batch, heads, time, head_size] after each row's span. No row pays for another's memory."""
    if queries.is_cuda and _flash_serves(queries):
        return _attend_packed(queries, keys, values, memory, spans)

    # The dtypes are settled, and autocast would only override them.
    with torch.autocast(queries.device.type, enabled=False):
        rows = zip(queries.split(1), keys.split(1), values.split(1), strict=True)
        return torch.cat([_attend_row(*new, memory, row, spans[row]) for row, new in enumerate(rows)])


def _flash_serves(queries: Tensor) -> bool:
    fits = queries.dtype in (torch.bfloat16, torch.float16) and queries.shape[3] % 8 == 0 and queries.shape[3] <= 256
    return fits and torch.backends.cuda.is_flash_attention_available() and is_ampere_or_newer(queries.device)


def _runs(stored: Tensor, span: Span, ring: int, dtype: torch.dtype) -> list[Tensor]:
    end = span.oldest + span.slots
    parts = stored[:, :, span.oldest : min(end, ring)], stored[:, :, : max(0, end - ring)]
    return [convert(part, dtype) for part in parts]


def _attend_row(queries: Tensor, keys: Tensor, values: Tensor, memory: LayerMemory, row: int, span: Span) -> Tensor:
    groups, time = keys.shape[1:3]
    old_keys, old_values, ring = memory.keys[row, None], memory.values[row, None], memory.ring
    if not queries.is_cpu:
        keys = torch.cat([*_runs(old_keys, span, ring, keys.dtype), keys], dim=2)
        values = torch.cat([*_runs(old_values, span, ring, keys.dtype), values], dim=2)
        bias = queries.new_full((1, time, span.slots + time), -torch.inf).triu(span.slots + 1)
        return causal_attention(queries, keys, values, bias)

    if serves_tiles(queries):
        if old_keys.dtype == queries.dtype and not torch.is_grad_enabled():
            return attend_tiled(queries, keys, values, old_keys, old_values, *span)

        # By the backward pass, later segments may have overwritten the ring.
        past_keys, past_values = (
            torch.cat(_runs(each, span, ring, keys.dtype), dim=2) for each in (old_keys, old_values)
        )
        return attend_tiled(queries, keys, values, past_keys, past_values, 0, span.slots)

    # Head by head, a block of scores stays in cache.
    bias, mixed = queries.new_full((1, time, time), -torch.inf).triu(1), []
    parts = (each.chunk(groups, 1) for each in (queries, keys, values, old_keys, old_values))
    for group_queries, group_keys, group_values, past_keys, past_values in zip(*parts, strict=True):
        past = _runs(past_keys, span, ring, keys.dtype), _runs(past_values, span, ring, keys.dtype)
        mixed.append(attend_blockwise(group_queries, group_keys, group_values, bias, *past))
    return torch.cat(mixed, dim=1)


def _attend_packed(queries: Tensor, keys: Tensor, values: Tensor, memory: LayerMemory, spans: Sequence[Span]) -> Tensor:
    """Lay the rows end to end, each as its memory and then its new tokens, for one call of FlashAttention."""
    batch, _, time, _ = queries.shape
    device, sizes = queries.device, [span.slots + time for span in spans]
    oldest, counts = torch.tensor([[span.oldest for span in spans], sizes], device=device)
    ends = counts.cumsum(0)

    rows = torch.repeat_interleave(counts, output_size=sum(sizes))
    slots = (torch.arange(len(rows), device=device) + (oldest + counts - ends)[rows]) % memory.ring
    fresh = (ends[:, None] + torch.arange(-time, 0, device=device)).flatten()

    def by_token(heads: Tensor) -> Tensor:
        return heads.transpose(1, 2).flatten(0, 1)

    def packed(stored: Tensor, new: Tensor) -> Tensor:
        return convert(stored[rows, :, slots], new.dtype).index_copy_(0, fresh, by_token(new))

    query_edges = torch.arange(0, (batch + 1) * time, time, device=device, dtype=torch.int32)
    key_edges = torch.cat([ends.new_zeros(1), ends]).int()
    inputs = by_token(queries), packed(memory.keys, keys), packed(memory.values, values)
    mixed = torch.ops.aten._flash_attention_forward(*inputs, query_edges, key_edges, time, max(sizes), 0.0, True, False)
    return mixed[0].unflatten(0, (batch, time)).transpose(1, 2)
