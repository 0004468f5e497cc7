"""Cross-entropy."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from moe_core.ops.extension import launch, serves
from moe_core.ops.transforms import differentiate_reference, needs_reference_backward


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The fp32 loss of each of `targets`, flat, under `logits`, [..., vocabulary]. A target of -100 has 0."""
    logits, targets = logits.flatten(0, -2), targets.flatten()
    if targets.dtype == torch.int64 and serves("cross_entropy", logits, targets):
        return _CrossEntropy.apply(logits.contiguous(), targets.contiguous())
    return _cross_entropy_reference(logits, targets)


def _cross_entropy_reference(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), targets, reduction="none")


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        losses = torch.empty_like(targets, dtype=torch.float32)
        launch("cross_entropy", logits, targets, losses)
        ctx.save_for_backward(logits, targets)
        return losses

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        logits, targets = ctx.saved_tensors
        if needs_reference_backward(grad):
            return differentiate_reference(partial(_cross_entropy_reference, targets=targets), [logits], grad)[0], None

        grad_logits = torch.empty_like(logits)
        launch("cross_entropy_backward", logits, targets, grad.contiguous(), grad_logits)
        return grad_logits, None
