"""Models whose layers hold their matrices as int8 rows."""

from collections.abc import Iterable

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from moe_core.dense import Linear
from moe_core.experts import Experts
from moe_core.ops.int8 import convert, stored_as, stored_width


def quantize(layers: nn.Module) -> None:
    """Turn the dense and expert matrices in `layers` into int8 buffers. Routers and norms stay as they are."""
    for module in (each for each in layers.modules() if isinstance(each, Linear | Experts)):
        for name, weight in list(module.named_parameters(recurse=False)):
            rows = weight.new_empty(*weight.shape[:-1], stored_width(weight.shape[-1], torch.int8), dtype=torch.int8)
            if not weight.is_meta:
                # A few rows at a time stay in cache.
                for part, target in zip(
                    *(each.flatten(0, -2).split(256) for each in (weight.detach(), rows)), strict=True
                ):
                    target.copy_(stored_as(part, torch.int8))
            delattr(module, name)
            module.register_buffer(name, rows)


def load_dequantized(files: Iterable[str], dtype: torch.dtype) -> dict[str, Tensor]:
    """Read the state dict in the safetensors `files`, with int8 rows converted to `dtype`."""
    return {
        name: convert(weight, dtype) if weight.dtype == torch.int8 else weight
        for file in files
        for name, weight in load_file(file).items()
    }
