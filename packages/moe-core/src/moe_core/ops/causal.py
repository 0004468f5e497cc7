"""Attention of many queries, each of which sees no key after its own."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from moe_core.ops.transforms import differentiate_reference, is_transformed, needs_reference_backward

_BLOCK = 128
_DIAGONAL_BIAS = torch.full((_BLOCK, _BLOCK), -torch.inf, device="cpu").triu(1)


def causal_attention(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Attention on [batch, heads, time, head_size], where the queries belong to the last keys.

    `bias` is [batch, queries, keys], 0 or -inf, and must hide every later key. Keys may have fewer heads.
    """
    if queries.is_cpu and queries.dtype in (torch.bfloat16, torch.float32):
        return attend_blockwise(queries, keys, values, bias)

    # No memory-efficient GPU kernel takes both a mask and shared heads.
    keys, values = (each.repeat_interleave(queries.shape[1] // each.shape[1], dim=1) for each in (keys, values))
    return F.scaled_dot_product_attention(queries, keys, values, bias[:, None])


def _blocks(queries: int, keys: int) -> list[tuple[slice, int]]:
    """Each block of queries, with the number of keys that it can reach."""
    starts = range(0, queries, _BLOCK)
    return [(slice(start, start + _BLOCK), min(keys, keys - queries + start + _BLOCK)) for start in starts]


def by_group(heads: Tensor, groups: int) -> Tensor:
    """[batch, heads, time, size] as [batch · groups, time, heads per group, size]."""
    return heads.unflatten(1, (groups, -1)).transpose(2, 3).flatten(0, 1).contiguous()


def by_head(grouped: Tensor, batch: int) -> Tensor:
    return grouped.unflatten(0, (batch, -1)).transpose(2, 3).flatten(1, 2)


def _weights(queries: Tensor, keys: Tensor, bias: Tensor | None, block: slice, reach: int) -> Tensor:
    """The softmax of one block of queries over the first `reach` keys. `bias` belongs to the last keys."""
    scores = queries[:, block].flatten(1, 2) @ keys[:, :reach].contiguous().mT
    if bias is None:
        size = reach - block.start
        diagonal = scores.view(len(keys), size, -1, reach)[..., block.start :]
        diagonal.add_(_DIAGONAL_BIAS[:size, None, :size])
        return scores.softmax(-1)

    unbiased = keys.shape[1] - bias.shape[2]
    by_row = scores.view(len(bias), len(keys) // len(bias), -1, queries.shape[2], reach)
    by_row[..., unbiased:].add_(bias[:, None, block, None, : reach - unbiased])
    return scores.softmax(-1)


def attend_grouped(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """The differentiable reference of blockwise attention, on scaled `queries` in the layout of `by_group`.

    `keys` and `values` are [batch · groups, key_count, head_size]. The output has the shape of `queries`.
    """
    outputs = [
        _weights(queries, keys, bias, block, reach) @ values[:, :reach]
        for block, reach in _blocks(queries.shape[1], keys.shape[1])
    ]
    return torch.cat(outputs, dim=1).view_as(queries)


def _prepend_past(past: Sequence[Tensor], new: Tensor) -> Tensor:
    return (torch.cat([*past, new], dim=2) if past else new).flatten(0, 1)


def attend_blockwise(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None,
    past_keys: Sequence[Tensor] = (),
    past_values: Sequence[Tensor] = (),
) -> Tensor:
    """Attention on [batch, heads, time, head_size] in batched products, skipping the blocks above the diagonal.

    Torch's fused CPU attention skips nothing under a mask, and makes little use of bf16 instructions.
    Every query also sees all the `past` runs of keys, which get no gradient: that spares two products of five.
    Without a `bias` there is no past, and each query sees every key up to its own.
    """
    batch, groups, _, head_size = keys.shape
    queries = by_group(queries, groups) * head_size**-0.5
    if is_transformed(queries, keys, values):
        output = attend_grouped(queries, _prepend_past(past_keys, keys), _prepend_past(past_values, values), bias)
    else:
        output = _Blockwise.apply(queries, keys.contiguous(), values.contiguous(), bias, past_keys, past_values)
    return by_head(output, batch)


class _Blockwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        new_keys: Tensor,
        new_values: Tensor,
        bias: Tensor | None,
        past_keys: Sequence[Tensor],
        past_values: Sequence[Tensor],
    ) -> Tensor:
        keys = _prepend_past(past_keys, new_keys)
        values = _prepend_past(past_values, new_values)

        # Weights over a long past are computed again, because they would outweigh the rest of training's memory.
        keeps_weights = any(ctx.needs_input_grad) and keys.shape[1] <= 2 * new_keys.shape[2]
        outputs, kept = [], []
        for block, reach in _blocks(queries.shape[1], keys.shape[1]):
            weights = _weights(queries, keys, bias, block, reach)
            outputs.append(weights @ values[:, :reach].contiguous())
            if keeps_weights:
                kept.append(weights)

        ctx.save_for_backward(queries, new_keys, new_values, keys, values, bias, *kept)
        return torch.cat(outputs, dim=1).view_as(queries)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        queries, new_keys, new_values, keys, values, bias, *kept = ctx.saved_tensors
        past, size = keys.shape[1] - new_keys.shape[2], keys.shape[2]

        if not torch.compiler.is_compiling() and needs_reference_backward(grad):

            def reference(queries: Tensor, new_keys: Tensor, new_values: Tensor) -> Tensor:
                all_keys = torch.cat([keys.detach()[:, :past], new_keys.flatten(0, 1)], dim=1)
                all_values = torch.cat([values.detach()[:, :past], new_values.flatten(0, 1)], dim=1)
                return attend_grouped(queries.to(grad.dtype), all_keys.to(grad.dtype), all_values.to(grad.dtype), bias)

            return *differentiate_reference(reference, [queries, new_keys, new_values], grad), None, None, None

        grad = grad.contiguous()
        grad_queries = []
        grad_keys, grad_values = keys.new_zeros(2, len(keys), keys.shape[1] - past, size, dtype=torch.float32)
        for index, (block, reach) in enumerate(_blocks(queries.shape[1], keys.shape[1])):
            weights = kept[index] if kept else _weights(queries, keys, bias, block, reach)
            incoming = grad[:, block].flatten(1, 2).contiguous()
            grad_weights = incoming @ values[:, :reach].contiguous().mT
            grad_scores = torch._softmax_backward_data(grad_weights, weights, -1, weights.dtype)

            grad_queries.append(grad_scores @ keys[:, :reach].contiguous())
            asking = queries[:, block].flatten(1, 2).contiguous()
            grad_keys[:, : reach - past] += (asking.mT @ grad_scores[..., past:].contiguous()).mT
            grad_values[:, : reach - past] += (incoming.mT @ weights[..., past:].contiguous()).mT

        grad_keys, grad_values = grad_keys.view_as(new_keys), grad_values.view_as(new_values)
        return torch.cat(grad_queries, dim=1).view_as(queries), grad_keys, grad_values, None, None, None
