"""Training part of a model: named paths, in full or through LoRA."""

import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from peft import LoraConfig, get_peft_model
from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
from torch import nn

from moe_core.errors import InputError
from moe_core.files import PARTIAL, flush_to_disk
from moe_core.loading import describe_base
from moe_core.training.checkpoints import explaining_failed_writes
from moe_core.training.recipe import Recipe, split_names

ADAPTER_FOLDER = "adapter"


def _modules_on(model: nn.Module, paths: Mapping[str, str], names: str) -> dict[str, nn.Module]:
    """The modules on the named paths that hold trainable parameters themselves."""
    for name in split_names(names):
        if name not in paths:
            raise InputError(f"There is no adaptation path '{name}'. Choose from: {', '.join(paths)}.")

    modules = {
        name: module
        for name, module in model.named_modules()
        if any(re.search(paths[path], name) for path in split_names(names))
        and any(parameter.requires_grad for parameter in module.parameters(recurse=False))
    }
    if split_names(names) and not modules:
        raise InputError(f"This model has nothing on the path '{names}'. Choose another.")
    return modules


def apply_adaptation(model: Any, paths: Mapping[str, str], recipe: Recipe) -> Any:
    """Freeze all but `recipe.adapt`, and put LoRA on `recipe.lora`. With neither, everything trains.

    `paths` maps each name to a pattern for module names. Parameters that are frozen already stay so.
    """
    if getattr(model.config, "int8", False):
        raise InputError("An int8 model cannot be trained. Train the model that it was made from.")

    in_full = _modules_on(model, paths, recipe.adapt)
    low_rank = {name: module for name, module in _modules_on(model, paths, recipe.lora).items() if name not in in_full}

    if not split_names(recipe.lora):
        if in_full:
            model.requires_grad_(False)
            for module in in_full.values():
                module.requires_grad_(True)
        return model

    layers = [name for name, module in low_rank.items() if isinstance(module, nn.Linear | nn.Embedding)]
    stacked = [
        f"{name}.{leaf}"
        for name, module in low_rank.items()
        for leaf, parameter in module.named_parameters(recurse=False)
        if name not in layers and parameter.dim() >= 2
    ]
    if not layers and not stacked:
        raise InputError("Everything that --lora names is already trained in full by --adapt. Drop one of the two.")

    config = LoraConfig(
        r=recipe.lora_rank,
        lora_alpha=recipe.lora_alpha,
        target_modules=layers,
        target_parameters=stacked or None,
        modules_to_save=list(in_full) or None,
    )
    return get_peft_model(model, config)


def export_model(model: Any, processor: Any, run: Path) -> None:
    """Make `run` a model folder with merged weights, and put any LoRA weights in its `adapter`."""
    with explaining_failed_writes(f"The model in {run}"), TemporaryDirectory(dir=run, prefix=PARTIAL) as name:
        staged = Path(name)
        if hasattr(model, "peft_config"):
            model.save_pretrained(staged / ADAPTER_FOLDER, save_embedding_layers=False)
            describe_base(model, staged / ADAPTER_FOLDER)
            # PEFT's card is an empty form, and would replace one that the user has written.
            (staged / ADAPTER_FOLDER / "README.md").unlink(missing_ok=True)
            model = model.merge_and_unload()

        model.save_pretrained(staged)
        processor.save_pretrained(staged)
        flush_to_disk(staged)

        for path in [each for each in staged.rglob("*") if each.is_file()]:
            target = run / path.relative_to(staged)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)


def register_lora_targets(model_type: str, modules: list[str]) -> None:
    """Tell PEFT what a LoraConfig that names no modules adapts in this kind of model."""
    TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING[model_type] = modules
