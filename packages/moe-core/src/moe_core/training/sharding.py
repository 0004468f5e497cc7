"""Fully sharded data parallel: each process holds a share of the trained weights, their gradients and their moments.

A sharded copy of the model trains. The model and its optimizers themselves stay whole and on the CPU, and take the
copy's state for each checkpoint. So checkpoints are the same however a run is split, and saving knows nothing of this.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor, init_device_mesh

from moe_core.training.optimizers import build_optimizers
from moe_core.training.recipe import Recipe


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The layers that train. Each is gathered only while it runs."""
    if isinstance(module, nn.ModuleList):
        return [each for each in module if any(weight.requires_grad for weight in each.parameters())]
    return [block for child in module.children() for block in _blocks(child)]


def _split_like(weight: Any, value: Tensor) -> Tensor:
    """Every process has read the same checkpoint, so none needs to send anything."""
    if not value.dim():
        return value.to(weight.device)
    return distribute_tensor(value.to(weight.device), weight.device_mesh, weight.placements, src_data_rank=None)


def _weights(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


class Shards:
    """`model` and `optimizers` are the sharded twins of those given, in the same state. Frozen weights stay whole."""

    def __init__(self, model: Any, optimizers: list[Any], recipe: Recipe, device: torch.device) -> None:
        frozen = {each for each in model.parameters() if not each.requires_grad}
        # The twins have one config, since training may change it.
        self.model = deepcopy(model, {id(each): each for each in (*frozen, getattr(model, "config", None))})

        mesh = init_device_mesh(device.type, (torch.distributed.get_world_size(),))
        for module in [*_blocks(self.model), self.model]:
            fully_shard(module, mesh=mesh, ignored_params=frozen)
        self.model.to(device)
        # What each process has fitted for itself, such as a codebook, may differ by a GPU's order of sums.
        for buffer in self.model.buffers():
            torch.distributed.broadcast(buffer, 0)
        self.optimizers = build_optimizers(self.model, recipe)

        self._twins = [
            (whole, sharded, weight, shard)
            for whole, sharded in zip(optimizers, self.optimizers, strict=True)
            for weight, shard in zip(_weights(whole), _weights(sharded), strict=True)
        ]
        for whole, sharded, weight, shard in self._twins:
            sharded.state[shard] = {
                name: _split_like(shard, each) for name, each in whole.state.pop(weight, {}).items()
            }

    @torch.no_grad()
    def gather(self) -> None:
        """Bring the main process's whole model and optimizers up to date. Every process calls this."""
        for whole, sharded, weight, shard in self._twins:
            parts = sharded.state[shard] | {"weight": shard}
            state = {name: each.full_tensor() if isinstance(each, DTensor) else each for name, each in parts.items()}
            if torch.distributed.get_rank() == 0:
                weight.copy_(state.pop("weight"))
                whole.state[weight] = {name: each.to("cpu", copy=True) for name, each in state.items()}
