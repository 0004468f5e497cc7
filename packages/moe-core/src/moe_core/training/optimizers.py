"""AdamW, and Muon for the hidden matrices."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from moe_core.devices import has_fast_bfloat16
from moe_core.training.recipe import Recipe

# Thinner matrices, such as routers and LoRA factors, stay with AdamW.
_MUON_MIN_SIDE = 33
_STACK_ELEMENTS = 2**25


def orthogonalize(matrices: Tensor) -> Tensor:
    """Push the singular values of [..., out, in] towards one, by five Newton-Schulz steps (Jordan et al., 2024)."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    wide = matrices.mT if tall else matrices
    x = wide / wide.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-7)
    x = x.to(torch.bfloat16 if has_fast_bfloat16(x.device) else x.dtype).reshape(-1, *wide.shape[-2:]).contiguous()

    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)

    x = x.view(wide.shape)
    return x.mT if tall else x


def _stacks(parameters: list[Tensor]) -> Iterator[list[Tensor]]:
    """Small parameters of one shape go together: one by one, a GPU spends its time launching kernels."""
    for shape in dict.fromkeys(each.shape for each in parameters):
        alike = [each for each in parameters if each.shape == shape]
        count = 1 if alike[0].is_cpu else max(1, _STACK_ELEMENTS // shape.numel())
        yield from (alike[start : start + count] for start in range(0, len(alike), count))


def _orthogonal(matrices: Sequence[Any]) -> list[Tensor]:
    """Each of these, orthogonalized. Sharded ones are gathered for that, and split again."""
    if type(first := matrices[0]) is Tensor:
        return list(orthogonalize(torch.stack(list(matrices))).to(first.dtype).contiguous().unbind())

    from torch.distributed.tensor import distribute_tensor

    whole = _orthogonal([each.full_tensor() for each in matrices])
    return [distribute_tensor(each, first.device_mesh, first.placements, src_data_rank=None) for each in whole]


class Muon(torch.optim.Optimizer):
    """Muon, scaled to take AdamW's learning rate. Unlike torch's, it takes stacked experts, each on its own."""

    def __init__(self, parameters: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameters in _stacks([each for each in group["params"] if each.grad is not None]):
                for parameter in (each for each in parameters if not self.state[each]):
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)

                gradients = [each.grad for each in parameters if each.grad is not None]
                momenta = [self.state[each]["momentum"] for each in parameters]
                torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
                updates = _orthogonal(torch._foreach_lerp(gradients, momenta, group["momentum"]))

                rate = group["lr"] * 0.2 * max(updates[0].shape[-2:]) ** 0.5
                torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(parameters, updates, alpha=-rate)


def build_optimizers(model: Any, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Optimizers for the trainable parameters of a transformers model. Norms do not decay."""
    ends = {
        id(each) for end in (model.get_input_embeddings(), model.get_output_embeddings()) for each in end.parameters()
    }
    hidden, matrices, vectors = [], [], []

    for parameter in (each for each in model.parameters() if each.requires_grad):
        if parameter.dim() < 2:
            vectors.append(parameter)
        elif recipe.optimizer == "muon" and id(parameter) not in ends and min(parameter.shape[-2:]) >= _MUON_MIN_SIDE:
            hidden.append(parameter)
        else:
            matrices.append(parameter)

    groups = [{"params": matrices, "weight_decay": recipe.weight_decay}, {"params": vectors, "weight_decay": 0.0}]
    adamw = torch.optim.AdamW(groups, recipe.learning_rate, betas=(0.9, recipe.beta2), fused=True)
    return [adamw, Muon(hidden, recipe.learning_rate, recipe.weight_decay)] if hidden else [adamw]


def take_step(optimizers: Sequence[torch.optim.Optimizer], learning_rate: float) -> None:
    """Apply the gradients at this rate, and clear them."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        optimizer.step()
        optimizer.zero_grad()
