"""SwiGLU and plain SiLU."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from moe_core.ops.extension import launch, serves
from moe_core.ops.transforms import differentiate_reference, needs_reference_backward


def activate(inputs: Tensor, gated: bool) -> Tensor:
    """SiLU of the last axis. When `gated`, that axis is [gate, up], and the result is SiLU(gate) · up."""
    if serves("activate", inputs):
        width = inputs.shape[-1] // 2 if gated else inputs.shape[-1]
        return _Activate.apply(inputs.contiguous().view(-1, inputs.shape[-1]), width).view(*inputs.shape[:-1], width)
    return _activate_reference(inputs, gated)


def _activate_reference(inputs: Tensor, gated: bool) -> Tensor:
    if not gated:
        return F.silu(inputs)
    gate, up = inputs.chunk(2, dim=-1)
    return F.silu(gate) * up


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, width: int) -> Tensor:
        output = inputs.new_empty(len(inputs), width)
        launch("activate", inputs, output)
        ctx.save_for_backward(inputs)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (inputs,) = ctx.saved_tensors
        if needs_reference_backward(grad):
            reference = partial(_activate_reference, gated=grad.shape[1] != inputs.shape[1])
            return differentiate_reference(reference, [inputs], grad)[0], None

        grad_inputs = torch.empty_like(inputs)
        launch("activate_backward", grad.contiguous(), inputs, grad_inputs)
        return grad_inputs, None
