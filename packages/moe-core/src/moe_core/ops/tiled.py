"""The compiled CPU kernel for the attention of many queries, with its gradient."""

from typing import Any

import torch
from torch import Tensor

from moe_core.ops import extension
from moe_core.ops.causal import attend_grouped, by_group, by_head
from moe_core.ops.extension import launch, serves
from moe_core.ops.transforms import differentiate_reference, needs_reference_backward

_HEAD_SIZE = 64

# Each task of the backward pass has its own copy of the keys' gradient, so there are no more than keep the cores busy.
_TASKS_PER_THREAD, _FEWEST_QUERIES = 4, 256


def serves_tiles(queries: Tensor) -> bool:
    return (
        queries.dtype == torch.bfloat16
        and queries.shape[-1] == _HEAD_SIZE
        and serves("attend_tiles", queries)
        and hasattr(extension.active.cpu, "attend_tiles")
    )


def attend_packed(queries: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Tensor:
    """Causal attention on [batch, heads, time, head_size] among the `real` tokens. Padding's results mean nothing."""
    batch, time = real.shape

    # With its padding moved to the end, a row needs no mask.
    order = (real.long().argsort(dim=1, descending=True, stable=True) + time * torch.arange(batch)[:, None]).flatten()
    queries, keys, values = (
        _Reorder.apply(each.transpose(1, 2), order).transpose(1, 2).flatten(0, 1)[None]
        for each in (queries, keys, values)
    )
    nothing = keys.detach()[:, :, :0]

    mixed = attend_tiled(queries, keys, values, nothing, nothing, 0, 0)[0].unflatten(0, (batch, -1)).transpose(1, 2)
    return _Reorder.apply(mixed, order.argsort()).transpose(1, 2)


class _Reorder(torch.autograd.Function):
    """Permutes [batch, time] as one axis. The gradient of plain indexing would add up, which is slow in bf16."""

    @staticmethod
    def forward(ctx: Any, tokens: Tensor, order: Tensor) -> Tensor:
        ctx.order = order
        return tokens.flatten(0, 1).index_select(0, order).view(tokens.shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Reorder.apply(grad, ctx.order.argsort()), None


def attend_tiled(
    queries: Tensor, keys: Tensor, values: Tensor, old_keys: Tensor, old_values: Tensor, oldest: int, slots: int
) -> Tensor:
    """Heads are [1, heads, time, head_size]. The old ones are a ring, of which `slots` are seen from `oldest` on."""
    stored = (heads.squeeze(0).contiguous() for heads in (keys, values, old_keys, old_values))
    return by_head(_Tiled.apply(by_group(queries, keys.shape[1]), *stored, oldest, slots), 1)


class _Tiled(torch.autograd.Function):
    """Queries and the output are in the layout of `by_group`, and the other heads are [groups, time, head_size]."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        old_keys: Tensor,
        old_values: Tensor,
        oldest: int,
        slots: int,
    ) -> Tensor:
        stored = keys, values, old_keys, old_values
        output = torch.empty_like(queries)
        log_totals = queries.new_empty(len(queries), queries.shape[1] * queries.shape[2], dtype=torch.float32)

        ctx.span = oldest, slots, old_keys.shape[1]
        launch("attend_tiles", queries.flatten(1, 2), *stored, *ctx.span, output.flatten(1, 2), log_totals)
        ctx.save_for_backward(queries, *stored, output, log_totals)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grouped, *stored, output, log_totals = ctx.saved_tensors
        keys, values, old_keys, old_values = stored
        groups, time, size = keys.shape

        if needs_reference_backward(grad):
            oldest, slots, _ = ctx.span

            def reference(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
                keys = torch.cat([old_keys.roll(-oldest, 1)[:, :slots], keys], dim=1)
                values = torch.cat([old_values.roll(-oldest, 1)[:, :slots], values], dim=1)
                bias = queries.new_full((1, time, time), -torch.inf).triu(1)
                return attend_grouped(queries * size**-0.5, keys, values, bias)

            return *differentiate_reference(reference, [grouped, keys, values], grad), None, None, None, None

        queries, grad, output = (heads.contiguous().flatten(1, 2) for heads in (grouped, grad, output))
        grad_queries = torch.empty_like(queries)
        tasks = min(-(-_TASKS_PER_THREAD * torch.get_num_threads() // groups), -(-queries.shape[1] // _FEWEST_QUERIES))
        shares = log_totals.new_zeros(2 * groups, tasks, time, size)
        launch("attend_tiles_backward", queries, *stored, *ctx.span, grad, log_totals, output, grad_queries, shares)

        grad_keys, grad_values = (shares.sum(1) if tasks > 1 else shares).view(2, groups, time, size)
        return grad_queries.view_as(grouped), grad_keys, grad_values, None, None, None, None
