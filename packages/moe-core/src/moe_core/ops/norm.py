"""RMSNorm."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from moe_core.ops import extension
from moe_core.ops.extension import launch, serves
from moe_core.ops.products import compute_dtype
from moe_core.ops.transforms import differentiate_reference, needs_reference_backward

# This matches ROWS_PER_TASK in csrc/checks.h.
_ROWS_PER_TASK = 64


def rms_norm(hidden: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Normalise the last axis in at least fp32, and return the dtype that the next product runs in."""
    dtype = compute_dtype(weight)
    if dtype in extension.DTYPES and serves("rms_norm", hidden, weight):
        flat = hidden.contiguous().view(-1, hidden.shape[-1])
        return _RmsNorm.apply(flat, weight.contiguous(), eps, dtype).view(hidden.shape)
    return _rms_norm_reference(hidden, weight, eps, dtype)


def _rms_norm_reference(hidden: Tensor, weight: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    wide = hidden.to(torch.promote_types(hidden.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(dtype)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
        output = torch.empty_like(hidden, dtype=dtype)
        launch("rms_norm", hidden, weight, eps, output)

        ctx.save_for_backward(hidden, weight)
        ctx.eps = eps
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        hidden, weight = ctx.saved_tensors
        if needs_reference_backward(grad):
            reference = partial(_rms_norm_reference, eps=ctx.eps, dtype=grad.dtype)
            grad_hidden, grad_weight = differentiate_reference(reference, [hidden, weight], grad)
            return grad_hidden, grad_weight, None, None

        tasks = -(-len(hidden) // _ROWS_PER_TASK)

        grad_hidden = torch.empty_like(hidden)
        grad_weights = weight.new_zeros(tasks, len(weight), dtype=torch.float32)
        launch("rms_norm_backward", grad.contiguous(), hidden, weight, ctx.eps, grad_hidden, grad_weights)
        return grad_hidden, grad_weights.sum(0), None, None
