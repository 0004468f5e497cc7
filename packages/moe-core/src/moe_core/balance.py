"""Losses that spread tokens evenly over the experts."""

from typing import Literal

import torch
from torch import Tensor

from moe_core.routing import Routing

BalanceKind = Literal["cv_squared", "squared_probabilities", "switch"]


def balance_loss(routing: Routing, kind: BalanceKind = "cv_squared", per_sequence: bool = False) -> Tensor:
    """How unevenly `routing`, [..., time, experts], uses its experts. Padding takes no part.

    With p the mean probability of each of E experts and f its share of the routed tokens:

    - `cv_squared`: variance / mean² of the loads, 0 when even. Counts have no gradient, so an expert's load is the sum
      of the weights that it was given. With one expert per token those are all 1, so the load has the gradient of p.
    - `squared_probabilities`: Σ p², 1 / E when even.
    - `switch`: E · Σ p · f, 1 when even.

    By default all tokens are pooled into one loss, as in the papers. `per_sequence` gives one for each sequence, which
    does not depend on the rest of the batch, and so not on how a batch is split.
    """
    parts = routing.probabilities, routing.weights, routing.experts
    if not per_sequence:
        parts = parts[0].flatten(0, -2), parts[1].flatten(0, -2), parts[2].flatten(0, -2)
    probabilities, weights, experts = parts

    num_experts = probabilities.shape[-1]
    tokens = (experts[..., :1] >= 0).sum(-2).clamp(min=1)
    mean_probabilities = probabilities.sum(-2) / tokens

    def mean_per_expert(values: Tensor) -> Tensor:
        totals = torch.zeros_like(mean_probabilities)
        return totals.scatter_add(-1, experts.clamp(min=0).flatten(-2), values.flatten(-2)) / tokens

    if kind == "cv_squared":
        loads = mean_per_expert(weights)
        if experts.shape[-1] == 1:
            loads = loads.detach() + (mean_probabilities - mean_probabilities.detach())
        # The loads' mean is 1 / E, because each token's weights sum to one.
        return loads.var(-1, correction=0) * num_experts**2
    if kind == "squared_probabilities":
        return mean_probabilities.square().sum(-1)
    if kind == "switch":
        shares = mean_per_expert((experts >= 0).to(weights.dtype)) / experts.shape[-1]
        return num_experts * (mean_probabilities * shares).sum(-1)
    raise ValueError(f"The balance loss is cv_squared, squared_probabilities or switch, not {kind!r}.")
