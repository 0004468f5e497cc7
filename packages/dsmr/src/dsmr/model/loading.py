"""Opening a checkpoint, with any changes to its memory."""

from collections.abc import Sequence
from typing import Any

import torch

from dsmr.model.budgeting import budget_within, fit_free_memory, fit_horizons, parse_size, size_text
from dsmr.model.configuration import ADJUSTABLE_FIELDS, ENSEMBLE_BUDGET, SCHEDULE_FIELDS, DsmrConfig, Schedule
from dsmr.model.modeling import DsmrForCausalLM
from dsmr.model.presets import SHIPPED
from dsmr.model.processing import DsmrProcessor
from moe_core import InputError
from moe_core.files import PathLike
from moe_core.loading import ModelLoader

Pair = tuple[DsmrForCausalLM, DsmrProcessor]

LOADER = ModelLoader(DsmrForCausalLM, DsmrProcessor, SHIPPED, ADJUSTABLE_FIELDS)


def reschedule(config: DsmrConfig, schedule: str | Sequence[int] | None = None, **fields: Any) -> None:
    """Give a model the horizons that these fields of a Schedule ask for. Without any, it keeps its own."""
    if schedule is not None:
        fields["schedule"] = schedule if isinstance(schedule, str) else ",".join(map(str, schedule))
    if fields:
        config.change_horizons(Schedule(**fields).horizons(config.horizons), "another schedule was asked for")


def shape_memory(
    config: DsmrConfig,
    dtype: torch.dtype,
    device: torch.device,
    *,
    memory: str | None = None,
    cached_share: float | None = None,
    long_layers_in_fp32: bool | None = None,
    **schedule: Any,
) -> None:
    """Apply a user's options, of which None means not given. `schedule` has the fields of a Schedule.

    `memory` is the most that the memory may take, and sets a schedule's budget. Without it, what is free is the limit.
    """
    config.cached_share = config.cached_share if cached_share is None else cached_share
    config.long_layers_in_fp32 = config.long_layers_in_fp32 if long_layers_in_fp32 is None else long_layers_in_fp32
    config.check_memory()

    if unknown := sorted(schedule.keys() - SCHEDULE_FIELDS.keys()):
        known = ", ".join(["memory", "cached_share", "long_layers_in_fp32", *SCHEDULE_FIELDS])
        raise InputError(f"There is no option '{unknown[0]}'. Choose from: {known}.")

    schedule = {name: value for name, value in schedule.items() if value is not None}
    if memory is None:
        reschedule(config, **schedule)
        fit_free_memory(config, dtype, device)
        return

    # No layer reaches further than the model's longest, where it would meet distances that it never learned.
    limit = parse_size(memory)
    if schedule:
        reach = schedule.get("long_horizon", max(config.horizons))
        most = reach * (1 if "perceiver" in str(schedule.get("schedule")).lower() else config.num_hidden_layers)
        reschedule(config, **{"budget": min(most, budget_within(config, dtype, limit))} | schedule)
    fit_horizons(config, dtype, limit, f"the memory is limited to {size_text(limit)}")


def pair_to_train(name: PathLike, **changes: Any) -> Pair:
    """A trained model in fp32, and its processor. `changes` are to its config or its Schedule."""
    schedule = {key: changes.pop(key) for key in SCHEDULE_FIELDS if key in changes}
    ensemble = changes.pop("ensemble", None)
    model, processor = LOADER.load(name, torch.float32, **changes)

    config = model.config
    config.check_memory()
    reschedule(config, **schedule)

    if ensemble and not config.ensemble and not schedule:
        config.change_horizons([int(ENSEMBLE_BUDGET * each) for each in config.horizons], "an ensemble needs more")
    config.ensemble = processor.ensemble = config.ensemble if ensemble is None else ensemble
    return model, processor


def new_pair(preset: str, **changes: Any) -> Pair:
    """An untrained model."""
    config = DsmrConfig.from_preset(preset, **changes)
    return DsmrForCausalLM(config), DsmrProcessor.from_config(config)
