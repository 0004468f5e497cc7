"""Top-k routing."""

from typing import Any

import torch
from torch import Tensor

from moe_core.ops.extension import launch, serves


def route(logits: Tensor, chosen: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the softmax over all experts, the softmax over the best `chosen`, and those experts, best first.

    `logits` is [tokens, experts] in fp32. On a tie the lower expert wins.
    """
    if serves("route", logits):
        return _Route.apply(logits.contiguous(), chosen)

    best, experts = logits.sort(dim=-1, descending=True, stable=True)
    return logits.softmax(-1), best[:, :chosen].softmax(-1), experts[:, :chosen].contiguous()


def _softmax_backward(grad: Tensor, output: Tensor) -> Tensor:
    return output * (grad - (grad * output).sum(-1, keepdim=True))


class _Route(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, chosen: int) -> tuple[Tensor, Tensor, Tensor]:
        probabilities = torch.empty_like(logits)
        weights = logits.new_empty(len(logits), chosen)
        experts = logits.new_empty(len(logits), chosen, dtype=torch.int64)
        launch("route", logits, probabilities, weights, experts)

        ctx.save_for_backward(probabilities, weights, experts)
        return probabilities, weights, experts

    @staticmethod
    def backward(ctx: Any, grad_probabilities: Tensor, grad_weights: Tensor, _: Tensor) -> tuple[Tensor, None]:
        probabilities, weights, experts = ctx.saved_tensors
        grad = _softmax_backward(grad_probabilities, probabilities)
        return grad.scatter_add(1, experts, _softmax_backward(grad_weights, weights)), None
