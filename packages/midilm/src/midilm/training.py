"""`train`: from data and settings to a folder that is a model."""

import logging
import math
from dataclasses import asdict
from functools import partial
from inspect import get_annotations
from pathlib import Path
from typing import Any

import torch

from midilm.data.augmentation import NO_AUGMENTATION, Augmentation
from midilm.data.curation import DEFAULT_CURATION, Curation
from midilm.data.examples import Examples
from midilm.data.preparing import ARRAYS, prepare
from midilm.model.configuration import ADJUSTABLE_FIELDS, MidiLMConfig
from midilm.model.loading import LOADER, Pair, new_pair
from midilm.model.modeling import ADAPTATION_PATHS, OPTIONAL_FEATURES, MidiLMForConditionalGeneration
from moe_core import InputError
from moe_core.corpus.prepared import PreparedData, is_prepared
from moe_core.files import PathLike, user_path
from moe_core.training import Outcome, Recipe, Task, apply_adaptation
from moe_core.training.origin import open_run_model
from moe_core.training.processes import for_these_processes
from moe_core.training.recipe import split_names
from moe_core.training.runs import Trainable, complete_run, from_settings, prepared_folder
from moe_core.training.settings import Settings, check_sizes

_LOGGER = logging.getLogger(__name__)

# Without a preset, a run fine-tunes a trained model.
FINE_TUNING: Settings = {"steps": 200, "batch_size": 8, "learning_rate": 3e-4, "validate_every": 50, "save_every": 50}

RECIPES: dict[str, Settings] = {
    "tiny": {"steps": 200, "batch_size": 8, "learning_rate": 3e-3, "validate_every": 50},
    "starter": {
        "steps": 3000,
        "batch_size": 20,
        "micro_batch_size": 3,
        "optimizer": "muon",
        "learning_rate": 3e-3,
        "schedule": "wsd",
        "warmup_steps": 60,
        "decay_share": 0.4,
        "weight_decay": 0.05,
        "rescore": 0.4,
        "fewer_tracks": 0.85,
        "vary_tempo": 0.7,
        "odd_meters": 0.09,
        "flat_dynamics": 0.6,
    },
    "base": {
        "steps": 12_000,
        "batch_size": 108,
        "micro_batch_size": 108,
        "optimizer": "muon",
        "learning_rate": 2e-3,
        "schedule": "wsd",
        "warmup_steps": 150,
        "decay_share": 0.6,
        "weight_decay": 0.1,
        "validate_every": 1000,
        "save_every": 1000,
        "data_workers": 12,
        "dropout": 0.05,
        "balance_per_sequence": False,
        "header_loss_weight": 4.0,
        "rescore": 0.3,
        "fewer_tracks": 0.55,
        "vary_tempo": 0.7,
        "odd_meters": 0.04,
        "flat_dynamics": 0.12,
        "accents": 0.7,
        "part_hints": 0.12,
        "lookahead": 0.25,
        "short_windows": 0.65,
        "section_openings": 0.6,
        "headers": 0.4,
    },
    "paper": {
        "steps": 100_000,
        "batch_size": 16,
        "micro_batch_size": 2,
        "learning_rate": 1e-4,
        "final_learning_rate": 1e-6,
        "warmup_steps": 10_000,
        "beta2": 0.999,
        "validate_every": 2000,
        "save_every": 2000,
        "data_workers": 2,
        **asdict(NO_AUGMENTATION),
    },
}

_DERIVED = (
    "format_version",
    "int8",
    "int8_storage",
    "vocab_size",
    "text_encoder_config",
    "text_vocab_size",
    "text_hidden_size",
)
_MODEL_FIELDS = {
    name: kind
    for name, kind in get_annotations(MidiLMConfig).items()
    if name not in _DERIVED and "token_id" not in name
}
SETTINGS = _MODEL_FIELDS | get_annotations(Recipe) | get_annotations(Augmentation) | {"header_loss_weight": float}
REPLACED_SETTINGS = {"gaps": "lookahead"}

# `curation` is not in SETTINGS, because a comparison prepares its data once for all variants.
_TRAINABLE = Trainable(
    _MODEL_FIELDS,
    SETTINGS | {"curation": Curation},
    RECIPES,
    FINE_TUNING,
    ADJUSTABLE_FIELDS,
    LOADER.shipped,
    REPLACED_SETTINGS,
)
_PRESET_CURATIONS: dict[str | None, Curation] = {"paper": "none", "base": "strict"}
_LEAST = {"max_music_tokens": 32, "rope_base": 2}


def _build_model(settings: Settings, recipe: Recipe) -> Pair:
    changes = {name: value for name, value in settings.items() if name in _MODEL_FIELDS}
    check_sizes(changes, _MODEL_FIELDS, _LEAST)

    torch.manual_seed(recipe.seed)
    if "preset" in settings:
        model, processor = new_pair(settings["preset"], **changes)
    else:
        model, processor = LOADER.load(settings["model"], **changes)

    # With a shared matrix, a change to the head would also change the embedding.
    if "music" in split_names(recipe.adapt) or {"music", "all"} & set(split_names(recipe.lora)):
        model.untie_head()
    return model, processor


def _record_trained_features(model: MidiLMForConditionalGeneration, augmentation: Augmentation, is_new: bool) -> None:
    """Store in the generation config which optional features the model has seen, in this run or an earlier one."""
    features = {name for name in OPTIONAL_FEATURES[model.config.token_format] if getattr(augmentation, name) > 0}
    if not is_new:
        features |= model.get_trained_features()
    model.generation_config.trained_with = sorted(features)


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

    Settings are `preset` or `model`, `curation`, `header_loss_weight`, and any field of MidiLMConfig, Recipe or
    Augmentation, as keywords or in one dictionary. They win over those in the TOML file `config`.
    """
    given = (settings or {}) | more_settings | {"data": data}
    with _TRAINABLE.opened(user_path(output), given, config, resume, device) as resolved:
        return _train(resolved, user_path(output))


def _open_data(settings: Settings, run: Path) -> PreparedData:
    """Return the run's prepared data. MIDI files are first prepared into `run`."""
    data = settings["data"]
    if "curation" in settings and is_prepared(user_path(data)):
        raise InputError(f"curation cannot change {data}, which is already prepared. Give it to `midilm prepare`.")

    curation = settings.get("curation", _PRESET_CURATIONS.get(settings.get("preset"), DEFAULT_CURATION))
    return PreparedData(prepared_folder(data, run, partial(prepare, curation=curation)), ARRAYS)


def _train(settings: Settings, run: Path) -> Outcome:
    settings = {"header_loss_weight": 1.0} | settings
    header_loss_weight = settings["header_loss_weight"]
    if not 0 <= header_loss_weight < math.inf:
        raise InputError(f"header_loss_weight must be finite and at least 0, not {header_loss_weight}.")

    recipe, shares = for_these_processes(from_settings(Recipe, settings)), from_settings(Augmentation, settings)
    model, processor = open_run_model(run, LOADER, settings.get("model"), partial(_build_model, settings, recipe))
    shape = {name: getattr(model.config, name) for name in _MODEL_FIELDS}
    _record_trained_features(model, shares, is_new="preset" in settings)
    adapted = apply_adaptation(model, ADAPTATION_PATHS, recipe)

    prepared = _open_data(settings, run)
    length = model.config.max_music_tokens
    examples = Examples(prepared, "train", processor, length, shares, recipe.seed)

    # Validation is the same for every seed and recipe, so that runs compare.
    held_out = Examples(prepared, "validation", processor, length, NO_AUGMENTATION, seed=0)
    for name, reason in (examples.skipped | held_out.skipped).items():
        _LOGGER.warning("Skipped %s: %s.", name, reason)
    validation = [held_out.draw(index) for index in range(recipe.validation_examples if held_out.records else 0)]

    task = Task(examples.draw, partial(examples.collate, header_loss_weight=header_loss_weight), validation)
    return complete_run(adapted, processor, task, recipe, run, settings | shape | asdict(recipe) | asdict(shares))
