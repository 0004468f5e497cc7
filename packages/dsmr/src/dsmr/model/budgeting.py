"""Fitting the horizons to a memory size: one that the user names, what is free, or what turns out to be enough."""

import re
from collections.abc import Callable
from typing import TypeVar

import torch

from dsmr.model.configuration import DsmrConfig
from moe_core import InputError
from moe_core.devices import free_bytes, is_out_of_memory
from moe_core.ops.int8 import stored_width

Result = TypeVar("Result")

_UNITS = "kmgt"

# The rest is for the work on a segment, and for the user's other programs.
_SHARE_OF_FREE_MEMORY = 0.25


def parse_size(size: str) -> int:
    """Bytes, from text such as 2GB, 500 MB or 1.5GiB."""
    match = re.fullmatch(rf"(\d+(?:\.\d+|,\d\d?)?)\s*(?:([{_UNITS}])(i?)b?|b)", str(size).strip().lower())
    if not match:
        raise InputError(f"'{size}' is not a memory size. Give a number and a unit, such as 2GB or 500MB.")

    unit = (1024 if match[3] else 1000) ** (_UNITS.index(match[2]) + 1) if match[2] else 1
    return int(float(match[1].replace(",", ".")) * unit)


def size_text(size: float) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.2f} MB"


def token_bytes(config: DsmrConfig, dtype: torch.dtype) -> list[int]:
    """What one token's key and value take in each layer."""
    heads = 2 * config.num_key_value_heads
    return [heads * stored_width(config.head_size, kind) * kind.itemsize for kind in config.memory_dtypes(dtype)]


def layer_bytes(config: DsmrConfig, dtype: torch.dtype) -> list[int]:
    """What each layer's memory takes: its horizon, and the segment that is being played."""
    sizes = zip(config.stored_horizons(), token_bytes(config, dtype), strict=True)
    return [(horizon + config.segment_size) * size for horizon, size in sizes]


def budget_within(config: DsmrConfig, dtype: torch.dtype, limit: int) -> int:
    """About how many tokens all the horizons together can have in `limit` bytes."""
    return max(0, limit // min(token_bytes(config, dtype)) - config.num_hidden_layers * config.segment_size)


def fit_horizons(config: DsmrConfig, dtype: torch.dtype, limit: int, reason: str) -> None:
    """Shorten all horizons in proportion, if the memory would take more than `limit` bytes."""
    needed, least = sum(layer_bytes(config, dtype)), config.segment_size * sum(token_bytes(config, dtype))
    if limit < least:
        raise InputError(f"Even with no horizons the memory takes {size_text(least)}, but {reason}. Allow it more.")
    if limit < needed:
        config.change_horizons([each * (limit - least) // (needed - least) for each in config.horizons], reason)


def fit_free_memory(config: DsmrConfig, dtype: torch.dtype, device: torch.device) -> None:
    free = free_bytes(device)
    least = config.segment_size * sum(token_bytes(config, dtype))
    fit_horizons(config, dtype, max(least, int(_SHARE_OF_FREE_MEMORY * free)), f"only {size_text(free)} is free")


def halving_on_failure(config: DsmrConfig, work: Callable[[], Result]) -> Result:
    """Do `work`, which starts from an empty memory. Each time that it runs out of memory, halve the horizons."""
    while True:
        try:
            return work()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if not any(config.horizons):
            raise InputError("The model does not fit in memory even with no horizons. Use a smaller one.")
        config.halve_horizons("memory ran out")
