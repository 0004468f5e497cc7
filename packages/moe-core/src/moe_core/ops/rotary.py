"""Rotary position embedding, with each head split into halves."""

from typing import Any

import torch
from torch import Tensor

from moe_core.ops.extension import launch, serves


def rotation_at(positions: Tensor, head_size: int, base: float) -> Tensor:
    """[cosines, sines] for each of `positions`, as [tokens, head_size]. Angles are fp64, because fp32 drifts."""
    positions = positions.reshape(-1)
    if serves("rotation_at", positions):
        rotation = positions.new_empty(len(positions), head_size, dtype=torch.float32)
        launch("rotation_at", positions.contiguous(), base, rotation)
        return rotation

    # MPS has no fp64.
    device = "cpu" if positions.is_mps else positions.device
    exponents = torch.arange(0, head_size, 2, dtype=torch.float64, device=device) / head_size
    angles = positions.to(device)[:, None] * base**-exponents
    return torch.cat([angles.cos(), angles.sin()], dim=-1).float().to(positions.device)


def rotate(heads: Tensor, rotation: Tensor, turned: int) -> Tensor:
    """Rotate the first `turned` of each token's heads, [tokens, heads, head_size]: the queries and keys."""
    return _rotate(heads, rotation, turned, 1.0)


def _rotate(heads: Tensor, rotation: Tensor, turned: int, direction: float) -> Tensor:
    """A `direction` of -1 gives the inverse rotation."""
    if serves("rotate", heads, rotation):
        return _Rotate.apply(heads.contiguous(), rotation, turned, direction)

    cosines, sines = rotation[:, None].chunk(2, dim=-1)
    sines = sines if direction > 0 else -sines
    x, y = heads[:, :turned].chunk(2, dim=-1)
    rotated = torch.cat([x * cosines - y * sines, y * cosines + x * sines], dim=-1)
    return torch.cat([rotated.to(heads.dtype), heads[:, turned:]], dim=1)


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: Tensor, rotation: Tensor, turned: int, direction: float) -> Tensor:
        output = torch.empty_like(heads)
        launch("rotate", heads, rotation, turned, direction, output)

        ctx.save_for_backward(rotation)
        ctx.inverse = turned, -direction
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        (rotation,) = ctx.saved_tensors
        return _rotate(grad, rotation, *ctx.inverse), None, None, None
