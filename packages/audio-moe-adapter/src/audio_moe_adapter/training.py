"""`train`: from recordings and settings to a folder that is a model."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from inspect import get_annotations
from pathlib import Path
from random import Random
from typing import Any

import torch
from accelerate import PartialState

from audio_moe_adapter.data.batches import collate
from audio_moe_adapter.data.examples import Examples, Mixing, plain_example
from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.items import Item
from audio_moe_adapter.data.preparing import prepare_items
from audio_moe_adapter.data.questions import kinds_of
from audio_moe_adapter.judging.examining import Examiner, make_trials
from audio_moe_adapter.model.configuration import ADJUSTABLE_FIELDS, PRETRAINED_PARTS, AudioMoeConfig
from audio_moe_adapter.model.loading import LOADER, Pair
from audio_moe_adapter.model.modeling import AudioMoeForConditionalGeneration
from audio_moe_adapter.model.presets import SHIPPED
from audio_moe_adapter.model.pretrained import resolve_moved_part
from audio_moe_adapter.model.processing import AudioMoeProcessor
from moe_core.files import PathLike, user_path
from moe_core.training import Outcome, Recipe, Task, apply_adaptation
from moe_core.training.origin import open_run_model
from moe_core.training.processes import for_these_processes
from moe_core.training.recipe import split_names
from moe_core.training.runs import Trainable, complete_run, from_settings
from moe_core.training.settings import Settings, check_sizes

_OWN, _LAYERS = r"^(fusion|adapter)\.", r"^language_model\..*\.\d+\."
PATHS = {
    "adapter": _OWN,
    "experts": r"^adapter\.moe\.experts",
    "router": r"^adapter\.moe\.router",
    "llm": _LAYERS,
    "all": f"{_OWN}|{_LAYERS}",
}

# The paper's optimiser and schedule.
_EVERY_RECIPE: Settings = {"optimizer": "adamw", "beta2": 0.95, "schedule": "wsd", "warmup_steps": 20}
_SHORT_RUN = _EVERY_RECIPE | {"micro_batch_size": 4, "validate_every": 100, "save_every": 100, "thinned": 0.8}

# Without a preset, a run fine-tunes a trained model.
FINE_TUNING = _SHORT_RUN | {
    "steps": 100,
    "optimizer": "muon",
    "learning_rate": 3e-3,
    "warmup_steps": 5,
    "decay_share": 0.5,
}

RECIPES: dict[str, Settings] = {
    "tiny": _SHORT_RUN | {"steps": 200, "learning_rate": 3e-3},
    "starter": _SHORT_RUN
    | {"steps": 1400, "optimizer": "muon", "learning_rate": 3e-3, "decay_share": 0.6, "weight_decay": 0.1}
    | {"augmented_takes": 3, "validate_every": 200, "save_every": 200},
    "paper": _EVERY_RECIPE
    | {"steps": 100_000, "batch_size": 512, "micro_batch_size": 16, "learning_rate": 1e-5, "decay_share": 0.1}
    | {"validate_every": 2000, "save_every": 2000, "data_workers": 2, "class_balance": 0.0},
}

_MODEL_FIELDS = {
    name: kind
    for name, kind in get_annotations(AudioMoeConfig).items()
    if name != "format_version" and not name.endswith("_shape")
}

SETTINGS = _MODEL_FIELDS | get_annotations(Recipe) | get_annotations(Mixing)
_TRAINABLE = Trainable(_MODEL_FIELDS, SETTINGS, RECIPES, FINE_TUNING, ADJUSTABLE_FIELDS, SHIPPED)

_TOKENS_FOR_FITTING = 50_000
_TOKENS_PER_CODE = 20
_SHORT = 448


def _build_model(settings: Settings, recipe: Recipe, run: Path) -> Pair:
    changes = {name: value for name, value in settings.items() if name in _MODEL_FIELDS}
    changes |= {part: resolve_moved_part(changes[part], run) for part in PRETRAINED_PARTS if changes.get(part)}
    check_sizes(changes, _MODEL_FIELDS | dict.fromkeys(["expert_size", "shared_size"], int), {})

    torch.manual_seed(recipe.seed)
    if "preset" in settings:
        model = AudioMoeForConditionalGeneration(AudioMoeConfig.from_preset(settings["preset"], **changes))
        return model, AudioMoeProcessor.from_config(model.config)

    return LOADER.load(settings["model"], torch.float32, **changes)


def _exclude_mamba_weights_from_lora(language_model: Any) -> None:
    """A Mamba mixer reads these weights without calling their modules, so LoRA on them would be bypassed."""
    for mixer in language_model.modules():
        if hasattr(mixer, "A_log") and hasattr(mixer, "dt_proj"):
            for name, weight in mixer.named_parameters():
                weight.requires_grad_(name.startswith(("in_proj.", "x_proj.")))


def _ready_parts(model: AudioMoeForConditionalGeneration, recipe: Recipe) -> None:
    """Thaw the language model if it is to train. What stays frozen is held in the precision that it runs in."""
    trains_text = {"llm", "all"} & {*split_names(recipe.adapt), *split_names(recipe.lora)}
    if trains_text:
        model.language_model.requires_grad_(True)
        if trains_text.isdisjoint(split_names(recipe.adapt)):
            _exclude_mamba_weights_from_lora(model.language_model)

    for name in model.config.parts[:-1] if trains_text else model.config.parts:
        weights = list(getattr(model, name).parameters())
        # The language model is saved if it differs from its source, so it must not lose a bit here.
        is_lossless = name != "language_model" or all(torch.equal(each, each.bfloat16()) for each in weights)
        if recipe.mixed_precision == "bf16" and is_lossless:
            for weight in weights:
                weight.data = weight.data.bfloat16()


def _fit_front_end(
    model: AudioMoeForConditionalGeneration, items: Sequence[Item], cache: FeatureCache, seed: int
) -> None:
    """An equal number of tokens from each of many clips."""
    wanted = max(_TOKENS_FOR_FITTING, _TOKENS_PER_CODE * model.config.codebook_size)
    chosen = Random(seed).sample(items, min(len(items), wanted // 10))
    generator, sample = torch.Generator().manual_seed(seed), []
    for item in chosen:
        features = cache.get(item.files[0])
        sample.append(features[torch.randperm(len(features), generator=generator)[: wanted // len(chosen)]])
    model.fusion.fit(torch.cat(sample), seed)


def _report_accuracy(pair: Pair, cache: FeatureCache, held_out: Sequence[Item], classes: set[str]) -> None:
    """A loss says little to someone who wants to know whether the model works."""
    if trials := make_trials([item for item in held_out if kinds_of(item)[0] == "label"]):
        examiner = Examiner(pair, cache, classes)
        score = examiner.system(trials, examiner.listening(trials)).score
        if score:
            hint = " More --steps or more recordings may help." * (score.accuracy < 0.8)
            print(f"Held-out recordings named correctly: {score.right} of {score.total}.{hint}", file=sys.stderr)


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
    """Train into the folder `output`, which is then a model. By default this fine-tunes the starter's adapter.

    Settings are `preset` or `model`, and any field of AudioMoeConfig, Recipe or Mixing, as keywords or in one
    dictionary. They win over those in the TOML file `config`.
    """
    given = (settings or {}) | more_settings | {"data": data}
    with _TRAINABLE.opened(user_path(output), given, config, resume, device) as resolved:
        return _train(resolved, user_path(output))


def _train(settings: Settings, run: Path) -> Outcome:
    processes = PartialState()
    # A new adapter that stayed as it starts would leave the model deaf.
    paths = {*split_names(settings.get("adapt", "")), *split_names(settings.get("lora", ""))}
    if not paths or ("preset" in settings and paths == {"llm"}):
        settings["adapt"] = ",".join(["adapter", *split_names(settings.get("adapt", ""))])
    recipe, mixing = for_these_processes(from_settings(Recipe, settings)), from_settings(Mixing, settings)

    model, processor = open_run_model(run, LOADER, settings.get("model"), partial(_build_model, settings, recipe, run))
    _ready_parts(model.to(processes.device), recipe)
    cache = FeatureCache(model, processor, mixing.cache)
    adapted = apply_adaptation(model, PATHS, recipe)

    items = prepare_items(settings["data"], (model, processor), cache, mixing, run)
    training = [item for item in items if item.split == "train"]
    examples = Examples(training, cache, processor, mixing, recipe.seed)
    if "preset" in settings and not any(run.glob("checkpoints/step-*")):
        _fit_front_end(model, training, cache, recipe.seed)

    # On a CPU, the fused attention's backward pass is slow on short sequences.
    if model.device.type == "cpu" and all(
        sum(len(cache.get(each)) for each in item.files) <= _SHORT for item in training
    ):
        model.language_model.set_attn_implementation("eager")

    held_out = [item for item in items if item.split == "validation"]
    held_out = Random(0).sample(held_out, min(len(held_out), recipe.validation_examples))
    validation = [plain_example(item, cache, processor) for item in held_out]

    parts = [getattr(model, name) for name in model.config.parts]
    pretrained = [each for part in parts for each in part.parameters() if not each.requires_grad]
    task = Task(examples.draw, partial(collate, processor), validation, pretrained=pretrained)

    resolved = asdict(recipe) | asdict(mixing) | {name: getattr(model.config, name) for name in _MODEL_FIELDS}
    outcome = complete_run(adapted, processor, task, recipe, run, settings | resolved)
    if processes.is_main_process and not outcome.stopped_by:
        _report_accuracy((model, processor), cache, held_out, {item.label for item in items})
    return outcome
