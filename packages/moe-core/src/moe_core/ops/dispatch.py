"""Sorting tokens by expert, and bringing the experts' outputs back."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from moe_core.ops.extension import launch, serves
from moe_core.ops.transforms import differentiate_reference, is_transformed, needs_reference_backward

# oneDNN compiles a product for every shape that it meets. Rounding each expert's rows up keeps the shapes few.
_CPU_ROW_MULTIPLE = 32


@dataclass(frozen=True)
class Dispatch:
    """Where each token's copies lie in a matrix sorted by expert. Rows that no token owns are zero."""

    slots: Tensor  # [tokens, chosen]; -1 for padding
    ends: Tensor  # [experts]: the end of each expert's rows
    rows: int


def plan_dispatch(experts: Tensor, num_experts: int) -> Dispatch:
    """Give a row to every entry of `experts`, [tokens, chosen], that is not -1. No expert has a capacity."""
    pairs = experts.flatten()
    named = pairs == torch.arange(num_experts, device=pairs.device)[:, None]
    counts = named.sum(1)

    is_rounded = pairs.is_cpu and not is_transformed(pairs)
    if is_rounded:
        counts = (counts + _CPU_ROW_MULTIPLE - 1) // _CPU_ROW_MULTIPLE * _CPU_ROW_MULTIPLE
    ends = counts.cumsum(0)

    # Counted from 1, so that padding, which no expert names, comes out as -1.
    places = (ends - counts)[:, None] + named.cumsum(1)
    slots = (places * named).sum(0) - 1
    return Dispatch(slots.view_as(experts), ends.int(), int(ends[-1]) if is_rounded else len(pairs))


def permute(hidden: Tensor, slots: Tensor, rows: int) -> Tensor:
    """Copy each token of `hidden`, [tokens, hidden], to its slots in a new [rows, hidden]."""
    if serves("permute", hidden, slots):
        return _Permute.apply(hidden.contiguous(), slots.contiguous(), rows)

    # Slot -1 is a spare last row, which spares a GPU the wait that a boolean index costs.
    spare = hidden.new_zeros(rows + 1, hidden.shape[1])
    return spare.index_put((slots,), hidden[:, None].expand(-1, slots.shape[1], -1))[:rows]


def combine(rows: Tensor, slots: Tensor | None, weights: Tensor) -> Tensor:
    """Sum each token's rows under `weights`, [tokens, chosen]. Without `slots`, a token's rows are consecutive."""
    indices = () if slots is None else (slots,)
    if weights.dtype == torch.float32 and serves("combine", rows, weights, *indices):
        return _Combine.apply(rows.contiguous(), None if slots is None else slots.contiguous(), weights.contiguous())
    return _combine_reference(rows, weights, slots)


def _combine_reference(rows: Tensor, weights: Tensor, slots: Tensor | None) -> Tensor:
    if slots is None:
        picked = rows.view(*weights.shape, rows.shape[1])
    else:
        picked = torch.cat([rows, rows.new_zeros(1, rows.shape[1])])[slots]
    return (picked * weights[..., None]).sum(1).to(rows.dtype)


class _Permute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, slots: Tensor, rows: int) -> Tensor:
        output = hidden.new_zeros(rows, hidden.shape[1])
        launch("permute", hidden, slots, output)
        ctx.save_for_backward(slots)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (slots,) = ctx.saved_tensors
        return combine(grad, slots, torch.ones_like(slots, dtype=torch.float32)), None, None


class _Combine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, slots: Tensor | None, weights: Tensor) -> Tensor:
        output = rows.new_empty(len(weights), rows.shape[1])
        launch("combine", rows, slots, weights, output)
        ctx.save_for_backward(rows, slots, weights)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        rows, slots, weights = ctx.saved_tensors
        if needs_reference_backward(grad):
            reference = partial(_combine_reference, slots=slots)
            grad_rows, grad_weights = differentiate_reference(reference, [rows, weights], grad)
            return grad_rows, None, grad_weights

        grad_rows, grad_weights = torch.zeros_like(rows), torch.zeros_like(weights)
        launch("combine_backward", grad.contiguous(), rows, slots, weights, grad_rows, grad_weights)
        return grad_rows, None, grad_weights
