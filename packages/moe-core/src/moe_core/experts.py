"""The experts, and the sparse layer that joins them to a router."""

from typing import Literal

import torch
from torch import Tensor, nn

from moe_core import ops
from moe_core.ops.extension import serves_inference
from moe_core.ops.products import FEW_TOKENS, compute_dtype
from moe_core.ops.transforms import is_transformed
from moe_core.routing import Router, Routing

Activation = Literal["swiglu", "silu"]


class Experts(nn.Module):
    """Two-layer experts in stacked weights, [experts, out, in]. For SwiGLU, `input_weight` is gate above up."""

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        num_experts: int,
        activation: Activation = "swiglu",
        output_size: int | None = None,
    ) -> None:
        super().__init__()
        if activation not in ("swiglu", "silu"):
            raise ValueError(f"activation must be 'swiglu' or 'silu', not {activation!r}.")

        self.gated = activation == "swiglu"
        projected_size = 2 * intermediate_size if self.gated else intermediate_size
        self.input_weight = nn.Parameter(torch.empty(num_experts, projected_size, hidden_size))
        self.output_weight = nn.Parameter(torch.empty(num_experts, output_size or hidden_size, intermediate_size))

        for weight in (self.input_weight, self.output_weight):
            bound = weight.shape[-1] ** -0.5
            nn.init.uniform_(weight, -bound, bound)

    def forward(self, hidden: Tensor, routing: Routing) -> Tensor:
        """Sum the chosen experts' outputs for `hidden`, [..., hidden]. No token is dropped; padding gives zeros."""
        # Read once: under LoRA each read of a weight computes it.
        input_weight, output_weight = self.input_weight, self.output_weight
        if is_transformed(hidden, input_weight, output_weight, routing.weights):
            return self._run_all_experts(hidden, routing, input_weight, output_weight)

        tokens = hidden.flatten(0, -2) if hidden.dim() > 1 else hidden[None]
        experts = routing.experts.view(len(tokens), routing.experts.shape[-1])

        if len(tokens) <= FEW_TOKENS and serves_inference("expert_linear", tokens, input_weight, output_weight):
            slots = None
            rows = ops.activate(ops.expert_linear(tokens, input_weight, experts), self.gated)
            rows = ops.expert_linear(rows, output_weight, experts)
        else:
            plan = ops.plan_dispatch(experts, len(input_weight))
            slots = plan.slots
            rows = ops.permute(tokens.to(compute_dtype(tokens)), slots, plan.rows)
            rows = ops.activate(ops.grouped_linear(rows, input_weight, plan.ends), self.gated)
            rows = ops.grouped_linear(rows, output_weight, plan.ends)

        output = ops.combine(rows, slots, routing.weights.view(experts.shape))
        return output.view(*hidden.shape[:-1], output.shape[-1])

    def _run_all_experts(self, hidden: Tensor, routing: Routing, input_weight: Tensor, output_weight: Tensor) -> Tensor:
        """Run every expert on every token and mask the outputs, so that no shape depends on the routing."""
        outputs = []
        for index in range(input_weight.shape[0]):
            is_chosen = routing.experts == index
            weight = (routing.weights * is_chosen).sum(-1, keepdim=True)
            tokens = hidden.masked_fill(~is_chosen.any(-1, keepdim=True), 0)
            rows = ops.linear(ops.activate(ops.linear(tokens, input_weight[index]), self.gated), output_weight[index])
            outputs.append(rows * weight)
        return torch.stack(outputs).sum(0).to(rows.dtype)


class MoE(nn.Module):
    """A sparse feed-forward layer: a router and its experts."""

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        num_experts: int = 8,
        experts_per_token: int = 2,
        activation: Activation = "swiglu",
        output_size: int | None = None,
    ) -> None:
        super().__init__()
        self.router = Router(hidden_size, num_experts, experts_per_token)
        self.experts = Experts(hidden_size, intermediate_size, num_experts, activation, output_size)

    def forward(self, hidden: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Routing]:
        """Transform `hidden`, [..., hidden], and say how it was routed. `mask` is false at padding."""
        routing = self.router(hidden, mask)
        return self.experts(hidden, routing), routing
