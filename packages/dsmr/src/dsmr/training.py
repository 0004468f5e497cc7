"""`train`: from data and settings to a folder that is a model."""

from dataclasses import asdict
from functools import partial
from inspect import get_annotations
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from dsmr.data.memories import RowMemories
from dsmr.data.pieces import Augmentation
from dsmr.data.preparing import ARRAYS, prepare
from dsmr.data.streams import Streams, collate
from dsmr.model.configuration import ADJUSTABLE_FIELDS, SCHEDULE_FIELDS, DsmrConfig
from dsmr.model.loading import LOADER, Pair, new_pair, pair_to_train
from dsmr.model.modeling import OPTIONAL_FEATURES
from dsmr.model.presets import SHIPPED
from moe_core.corpus.prepared import PreparedData
from moe_core.devices import choose_dtype
from moe_core.files import PathLike, user_path
from moe_core.training import Outcome, Recipe, Task, apply_adaptation
from moe_core.training.origin import open_run_model
from moe_core.training.processes import for_these_processes
from moe_core.training.runs import Trainable, complete_run, from_settings, prepared_folder
from moe_core.training.settings import Settings, check_sizes

_EVERY_RECIPE: Settings = {"batch_size": 8, "validation_examples": 8}

# Without a preset, a run fine-tunes a trained model.
FINE_TUNING = _EVERY_RECIPE | {"steps": 100, "learning_rate": 1e-4, "validate_every": 50, "save_every": 50}

RECIPES: dict[str, Settings] = {
    "tiny": _EVERY_RECIPE | {"steps": 200, "micro_batch_size": 8, "learning_rate": 3e-3, "validate_every": 100},
    "starter": {
        "steps": 6500,
        "batch_size": 96,
        "micro_batch_size": 96,
        "optimizer": "muon",
        "learning_rate": 2e-3,
        "lr_schedule": "wsd",
        "warmup_steps": 100,
        "decay_share": 0.5,
        "weight_decay": 0.1,
        "humanize": 0.97,
        "duets": 0.25,
        "validation_examples": 16,
        "validate_every": 1000,
        "save_every": 1000,
        "data_workers": 1,
    },
    "paper": _EVERY_RECIPE
    | {
        "steps": 100_000,
        "micro_batch_size": 8,
        "learning_rate": 3.125e-4,
        "lr_schedule": "noam",
        "warmup_steps": 10_000,
        "beta2": 0.999,
        "weight_decay": 0.0,
        "validate_every": 2000,
        "save_every": 2000,
        "data_workers": 1,
        "duets": 0.0,
        "endings": 0.0,
        "shorten_horizons": 0.0,
    },
}

_DERIVED = ("format_version", "int8", "vocab_size", "horizons", "horizon_changes")
_MODEL_FIELDS = {
    name: kind for name, kind in get_annotations(DsmrConfig).items() if name not in _DERIVED and "token_id" not in name
}

# Here `schedule` is the paper's word for the horizons, so the recipe's goes by a longer name.
_RECIPE_FIELDS = {"lr_schedule" if name == "schedule" else name: kind for name, kind in get_annotations(Recipe).items()}
SETTINGS = _MODEL_FIELDS | SCHEDULE_FIELDS | _RECIPE_FIELDS | get_annotations(Augmentation)
_TRAINABLE = Trainable(_MODEL_FIELDS, SETTINGS, RECIPES, FINE_TUNING, ADJUSTABLE_FIELDS, SHIPPED)


def adaptation_paths(config: DsmrConfig) -> dict[str, str]:
    """The paper's adaptation paths, as patterns for module names."""

    def layers(long: bool) -> str:
        numbers = [str(index) for index, is_long in enumerate(config.is_long) if is_long == long]
        return rf"^layers\.({'|'.join(numbers)})\."

    return {"long": layers(True), "short": layers(False), "all": ""}


def _build_model(settings: Settings, recipe: Recipe) -> Pair:
    shape = {name: value for name, value in settings.items() if name in _MODEL_FIELDS}
    check_sizes(shape, _MODEL_FIELDS, {"rope_base": 2})
    changes = shape | {name: value for name, value in settings.items() if name in SCHEDULE_FIELDS}

    torch.manual_seed(recipe.seed)
    if "preset" in settings:
        return new_pair(settings["preset"], **changes)

    return pair_to_train(settings["model"], **changes)


def train(
    data: PathLike,
    output: PathLike,
    *,
    config: PathLike | None = None,
    resume: bool = False,
    device: str | None = None,
    settings: Settings | None = None,
    **more_settings: Any,
) -> Outcome:
    """Train into the folder `output`, which is then a model. By default this fine-tunes the starter.

    Settings are `preset` or `model`, and any field of DsmrConfig, Schedule, Recipe or Augmentation, as keywords or in
    one dictionary. They win over those in the TOML file `config`.
    """
    given = (settings or {}) | more_settings | {"data": data}
    with _TRAINABLE.opened(user_path(output), given, config, resume, device) as resolved:
        return _train(resolved, user_path(output))


def _train(settings: Settings, run: Path) -> Outcome:
    recipe = for_these_processes(
        from_settings(Recipe, settings | {"schedule": settings.get("lr_schedule", Recipe.schedule)})
    )
    shares = from_settings(Augmentation, settings)
    model, processor = open_run_model(run, LOADER, settings.get("model"), partial(_build_model, settings, recipe))
    inherited_features = frozenset() if "preset" in settings else model.get_trained_features()
    features = inherited_features | {name for name in OPTIONAL_FEATURES if getattr(shares, name) > 0}
    model.generation_config.trained_with = sorted(features)
    adapted = apply_adaptation(model, adaptation_paths(model.config), recipe)

    prepared = PreparedData(prepared_folder(settings["data"], run, prepare), ARRAYS)
    streams = Streams(prepared, model.config, shares, recipe.batch_size, recipe.seed)
    dtype = choose_dtype("fp32" if recipe.mixed_precision == "no" else recipe.mixed_precision, PartialState().device)
    memories = RowMemories(model, streams, dtype, recipe.micro_batch_size)
    validation = streams.validation(recipe.validation_examples, longest=32 * model.config.segment_size)

    resolved = dict(zip(_RECIPE_FIELDS, asdict(recipe).values(), strict=True)) | asdict(shares)
    resolved |= {name: getattr(model.config, name) for name in _MODEL_FIELDS}
    task = Task(streams.draw, collate, validation, memories)
    return complete_run(adapted, processor, task, recipe, run, settings | resolved)
