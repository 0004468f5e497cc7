"""The router: which experts each token goes to."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from moe_core import ops
from moe_core.errors import InputError
from moe_core.recomputation import add_deferred_gradient, defer_gradient, is_in_reentrant_forward


@dataclass(frozen=True)
class Routing:
    """A router's decision. Leading axes are the input's. Padding has expert -1 and zeros elsewhere."""

    probabilities: Tensor  # [..., num_experts]: the softmax over all experts
    weights: Tensor  # [..., experts_per_token]: the softmax over the chosen ones
    experts: Tensor  # [..., experts_per_token], best first


class Router(nn.Module):
    """Top-k routing on scores that are fp32 whatever the model's precision."""

    def __init__(self, hidden_size: int, num_experts: int, experts_per_token: int) -> None:
        super().__init__()
        if not 1 <= experts_per_token <= num_experts:
            raise InputError(f"experts_per_token must be from 1 to {num_experts}, not {experts_per_token}.")

        self.experts_per_token = experts_per_token
        self.weight = nn.Parameter(torch.empty(num_experts, hidden_size))
        nn.init.normal_(self.weight, std=0.02)

    def forward(self, hidden: Tensor, mask: Tensor | None = None) -> Routing:
        """Route `hidden`, [..., hidden]. Tokens where `mask` is false are padding, and go nowhere."""
        if is_in_reentrant_forward():
            with torch.enable_grad():
                return self._route(defer_gradient(self, hidden), mask)
        add_deferred_gradient(self, hidden)
        return self._route(hidden, mask)

    def _route(self, hidden: Tensor, mask: Tensor | None) -> Routing:
        logits = ops.linear(hidden, self.weight, torch.promote_types(hidden.dtype, torch.float32))
        flat = ops.route(logits.view(-1, logits.shape[-1]), self.experts_per_token)
        probabilities, weights, experts = (part.view(*hidden.shape[:-1], part.shape[-1]) for part in flat)

        if self.experts_per_token == 1 and torch.is_grad_enabled():
            # The softmax over one expert is constant. This straight-through term is 0, with the probability's gradient.
            probability = probabilities.gather(-1, experts)
            weights = weights + (probability - probability.detach())

        if mask is None:
            return Routing(probabilities, weights, experts)
        real = mask.bool()[..., None]
        return Routing(probabilities.where(real, 0), weights.where(real, 0), experts.where(real, -1))
