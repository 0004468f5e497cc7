"""Turning the dense projector of an existing audio model into experts that start as its copies."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    Qwen2AudioConfig,
    Qwen2AudioForConditionalGeneration,
    VoxtralConfig,
    VoxtralForConditionalGeneration,
)

from moe_core import InputError, Router, ops
from moe_core.balance import balance_loss
from moe_core.ops.products import compute_dtype
from moe_core.routing import Routing

# Qwen2-Audio's encoder halves its frames twice.
_QWEN_FRAMES_PER_TOKEN = 4


class StackedLinear(nn.Module):
    """A linear layer for each expert, each a copy of `dense`. The weight is [experts, out, in]."""

    def __init__(self, dense: nn.Linear, num_experts: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(dense.weight.detach().repeat(num_experts, 1, 1))
        self.bias = None if dense.bias is None else nn.Parameter(dense.bias.detach().repeat(num_experts, 1))

    def forward(self, rows: Tensor, ends: Tensor) -> Tensor:
        """`rows` are sorted by expert, and each expert's run stops at its entry in `ends`."""
        output = ops.grouped_linear(rows, self.weight, ends)
        if self.bias is None:
            return output
        counts = ends.diff(prepend=ends.new_zeros(1))
        return output + self.bias.to(output.dtype).repeat_interleave(counts, dim=0, output_size=len(rows))


class UpcycledProjector(nn.Module):
    """The chosen experts' weights sum to one, so while all are alike the output is the dense projector's.

    `routing` is that of the last call.
    """

    def __init__(self, dense: nn.Module, num_experts: int, experts_per_token: int) -> None:
        super().__init__()
        layers = list(dense.children())
        first: Any = layers[0]
        self.router = Router(first.in_features, num_experts, experts_per_token).to(first.weight)
        self.experts = nn.ModuleList(
            StackedLinear(each, num_experts) if isinstance(each, nn.Linear) else each for each in layers
        )
        self.routing: Routing | None = None

    def forward(self, features: Tensor) -> Tensor:
        routing = self.routing = self.router(features)
        tokens = features.flatten(0, -2)
        plan = ops.plan_dispatch(routing.experts.flatten(0, -2), len(self.router.weight))

        rows = ops.permute(tokens.to(compute_dtype(tokens)), plan.slots, plan.rows)
        for layer in self.experts:
            rows = layer(rows, plan.ends) if isinstance(layer, StackedLinear) else layer(rows)
        return ops.combine(rows, plan.slots, routing.weights.flatten(0, -2)).unflatten(0, features.shape[:-1])


def _add_balance(model: Any, args: Any, inputs: dict[str, Any], output: Any) -> Any:
    """Add the balance loss to any loss. The projector then lets go of its routing, which holds a graph."""
    projector = model.model.multi_modal_projector
    routing, projector.routing = projector.routing, None
    if routing is None or getattr(output, "loss", None) is None:
        return output

    if (mask := inputs.get("feature_attention_mask")) is not None:
        lengths = (mask.sum(1, keepdim=True) + 1) // _QWEN_FRAMES_PER_TOKEN
        real = torch.arange(routing.experts.shape[1], device=mask.device) < lengths
        routing = Routing(routing.probabilities[real], routing.weights[real], routing.experts[real])

    # Under gradient accumulation the loss is this call's share of the batch's, and so must the balance be.
    share = 1.0
    if (targets := inputs.get("num_items_in_batch")) is not None:
        share = (inputs["labels"][:, 1:] >= 0).sum() / targets
    output["loss"] = output.loss + model.config.balance_weight * share * balance_loss(routing, "switch")
    return output


def _replace_projector(model: Any) -> None:
    sizes = model.config.projector_experts, model.config.projector_experts_per_token
    model.model.multi_modal_projector = UpcycledProjector(model.model.multi_modal_projector, *sizes)
    model.register_forward_hook(_add_balance, with_kwargs=True)


# With types of their own, these checkpoints cannot be opened as dense ones, whose projector would be left random.
class Qwen2AudioMoeConfig(Qwen2AudioConfig):
    model_type = "qwen2_audio_moe"


class VoxtralMoeConfig(VoxtralConfig):
    model_type = "voxtral_moe"


class Qwen2AudioMoeForConditionalGeneration(Qwen2AudioForConditionalGeneration):
    config_class = Qwen2AudioMoeConfig

    def __init__(self, config: Qwen2AudioMoeConfig) -> None:
        super().__init__(config)
        _replace_projector(self)


class VoxtralMoeForConditionalGeneration(VoxtralForConditionalGeneration):
    config_class = VoxtralMoeConfig

    def __init__(self, config: VoxtralMoeConfig) -> None:
        super().__init__(config)
        _replace_projector(self)


UPCYCLED: dict[type, Any] = {
    Qwen2AudioForConditionalGeneration: Qwen2AudioMoeForConditionalGeneration,
    VoxtralForConditionalGeneration: VoxtralMoeForConditionalGeneration,
}


def upcycle(
    model: Any, num_experts: int = 8, experts_per_token: int = 4, balance_weight: float = 0.01, freeze: bool = True
) -> Any:
    """Give a Qwen2-Audio or Voxtral model a sparse projector, in place, and return it. Its output does not change.

    With `freeze`, only that projector trains. Once this package is imported, the Auto classes load what it saves.
    """
    if type(model) not in UPCYCLED:
        raise InputError(
            f"upcycle takes a {' or a '.join(each.__name__ for each in UPCYCLED)}, not a {type(model).__name__}."
        )
    if not 1 <= experts_per_token <= num_experts:
        raise InputError(f"experts_per_token must be from 1 to {num_experts}, not {experts_per_token}.")

    # Other models may have been built from the same config object.
    kind, model.config = UPCYCLED[type(model)], copy.copy(model.config)
    model.__class__, model.config.__class__ = kind, kind.config_class
    sizes = {"projector_experts": num_experts, "projector_experts_per_token": experts_per_token}
    model.config.update(sizes | {"balance_weight": balance_weight, "model_type": kind.config_class.model_type})

    # Weights are saved under their present names, and not under those that the dense checkpoint had.
    model._weight_conversions = []
    if freeze:
        model.requires_grad_(False)
    _replace_projector(model)
    return model
