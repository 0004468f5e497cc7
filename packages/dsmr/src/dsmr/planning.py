"""`plan`: what each layer would remember, without loading any weights."""

from dataclasses import dataclass
from typing import Any

from dsmr.model.budgeting import layer_bytes
from dsmr.model.configuration import DsmrConfig
from dsmr.model.loading import LOADER, shape_memory
from moe_core import InputError
from moe_core.devices import choose_device, choose_precision
from moe_core.files import PathLike

# About the mean of real performances.
TOKENS_PER_MINUTE = 2800


@dataclass(frozen=True)
class LayerPlan:
    """A layer, counted from 1. `minutes` is for typical piano playing; `bytes` includes the segment being played."""

    layer: int
    tokens: int
    minutes: float
    bytes: int


def plan(
    model: PathLike | None = None,
    *,
    preset: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    **memory_options: Any,
) -> list[LayerPlan]:
    """Each layer's horizon in a model or a preset, as `load` would set it under the same options."""
    if model and preset:
        raise InputError("A plan is for a model or for a preset. Give only one.")
    config = DsmrConfig.from_preset(preset) if preset else LOADER.load_config(model or "starter")

    place = choose_device(device)
    precision, is_int8 = choose_precision(dtype, place)
    config.int8 |= is_int8
    shape_memory(config, precision, place, **memory_options)

    layers = enumerate(zip(config.horizons, layer_bytes(config, precision), strict=True), 1)
    return [LayerPlan(layer, tokens, round(tokens / TOKENS_PER_MINUTE, 2), size) for layer, (tokens, size) in layers]
