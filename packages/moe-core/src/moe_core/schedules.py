"""Schedules: how a budget of remembered tokens is shared among the layers."""

import re
from random import Random
from typing import Literal

from moe_core.errors import InputError

SCHEDULES = ("two-scale", "reverse", "uniform", "full", "binary", "perceiver")

LongPlacement = Literal["row", "even", "random"]


def _long_layers(layers: int, count: int, placement: LongPlacement, seed: int) -> set[int]:
    if placement == "row":
        return set(range(count))
    if placement == "even":
        return {(2 * index + 1) * layers // (2 * count) for index in range(count)}
    if placement == "random":
        return set(Random(seed).sample(range(layers), count))
    raise InputError(f"Long layers are placed in a row, even or random, not '{placement}'.")


def _listed(text: str, layers: int) -> list[int]:
    parts = [re.fullmatch(r"(?:(\d{1,4})[x×*])?(\d+)", part) for part in re.split(r"[,;\s]+", text.strip("[]() ,"))]
    if not all(parts):
        raise InputError(
            f"There is no schedule '{text}'. Choose from {', '.join(SCHEDULES)}, or list horizons, as in 4096,7x512."
        )

    horizons = [int(part[2]) for part in parts if part for _ in range(int(part[1] or 1))]
    if len(horizons) != layers:
        raise InputError(f"The model has {layers} layers, but {len(horizons)} horizons are listed. Give one for each.")
    return horizons


def schedule_horizons(
    schedule: str,
    layers: int,
    budget: int,
    long_horizon: int,
    long_layers: int = 1,
    placement: LongPlacement = "row",
    seed: int = 0,
) -> list[int]:
    """Each layer's horizon in tokens, lowest layer first. They add up to at most `budget`, except in `full` or a list.

    - `two-scale`: `long_layers` layers get `long_horizon`, and the others share the rest. `reverse` is its mirror.
    - `uniform`: all share the budget. `full`: all get `long_horizon`.
    - `binary`: as many layers as the budget allows get `long_horizon`, and the others nothing.
    - `perceiver`: the lowest layer gets the whole budget.
    - a list, such as "4096,512,512" or "4096,2x512".

    Long layers stand in a `row` from the lowest, at `even` distances, or at `random` by `seed`.
    """
    name = re.sub(r"[_\s]", "-", schedule.strip().lower()).removesuffix("-like").removesuffix("-two-scale")
    if name not in SCHEDULES:
        return _listed(schedule.lower(), layers)
    if min(budget, long_horizon) < 0 or not 0 <= long_layers <= layers:
        raise InputError(f"A schedule has from 0 to {layers} long layers, and no negative budget or horizon.")

    if name == "full":
        return [long_horizon] * layers
    if name == "uniform":
        return [budget // layers] * layers
    if name == "perceiver":
        return [budget] + [0] * (layers - 1)

    if name == "binary":
        long_layers = min(layers, max(1, budget // max(1, long_horizon)))
    long = min(long_horizon, budget // max(1, long_layers))
    short = 0 if name == "binary" else min(long, (budget - long_layers * long) // max(1, layers - long_layers))

    chosen = _long_layers(layers, long_layers, placement, seed)
    horizons = [long if layer in chosen else short for layer in range(layers)]
    return horizons[::-1] if name == "reverse" else horizons
