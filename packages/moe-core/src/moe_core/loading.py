"""Opening a checkpoint by the name that a user gives."""

import json
import os
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model_state_dict, load_peft_weights
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.utils import logging

from moe_core.errors import InputError, require_format
from moe_core.files import PathLike, user_path
from moe_core.hub import download, log_only_errors
from moe_core.ops.int8 import split_rows
from moe_core.shipped import ShippedCheckpoints, find_moved_models, resolve_moved_model

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FORMAT_VERSION = 1

# The config and the weights that an adapter was trained on. A config.json would make it look like a whole model.
TRAINED_ON = "trained_on.json"

# Nothing else is fetched or published: no code, no pickle, and nothing of a run's data.
CONFIG_FILES = ["config.json", ADAPTER_CONFIG, TRAINED_ON]
MODEL_FILES = [
    *CONFIG_FILES,
    *"generation_config.json processor_config.json tokenizer_config.json tokenizer.json chat_template.jinja".split(),
    *"adapter_model.safetensors model.safetensors model.safetensors.index.json model-*-of-*.safetensors".split(),
]

_SAMPLED_WEIGHTS = 1024


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """transformers draws a bar even for a model that loads in a blink."""
    enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if enabled:
            logging.enable_progress_bar()


def _require_weights(name: PathLike, missing_keys: Collection[str], unexpected_keys: Collection[str]) -> None:
    """Raise an InputError if the stored weights are not exactly those of the model."""
    problems = []
    if missing_keys:
        problems.append(f"{len(missing_keys)} weight(s) are missing or misshapen, such as '{min(missing_keys)}'")
    if unexpected_keys:
        problems.append(f"{len(unexpected_keys)} weight(s) are not in its config, such as '{min(unexpected_keys)}'")
    if problems:
        raise InputError(
            f"The model '{name}' cannot be loaded: {', and '.join(problems)}. "
            "Save it again with save_pretrained, without a wrapper such as torch.compile."
        )


@contextmanager
def _explaining(name: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError, UnpicklingError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        cause = "it holds code, which is never run" if isinstance(error, UnpicklingError) else cause
        raise InputError(f"The model '{name}' cannot be loaded: {cause}. Check its files.") from error


def _sample_weight(weight: Tensor) -> Tensor:
    """Return evenly spaced values of `weight`, which is floating-point or int8 rows."""
    if weight.dtype != torch.int8:
        return weight.detach().flatten()[:: max(1, weight.numel() // _SAMPLED_WEIGHTS)]

    levels, scales = split_rows(weight.flatten(0, -2))
    indices = torch.arange(0, levels.numel(), max(1, levels.numel() // _SAMPLED_WEIGHTS))
    row_indices = indices // levels.shape[1]
    return levels[row_indices, indices % levels.shape[1]] * scales[row_indices, 0]


def compute_fingerprint(weights: Iterable[Tensor]) -> int:
    """Return a checksum of some values of every weight, which any training changes."""
    samples = (_sample_weight(weight).bfloat16().contiguous() for weight in weights)
    return sum(zlib.crc32(sample.view(torch.uint8).cpu().numpy().tobytes()) for sample in samples)


def create_base_record(model: Any) -> dict[str, Any]:
    """Return the fields of TRAINED_ON that identify `model` as it was loaded."""
    return {"adapter_format_version": ADAPTER_FORMAT_VERSION, "base_fingerprint": getattr(model, "fingerprint", None)}


def describe_base(model: Any, adapter: Path) -> None:
    """Store beside LoRA weights what PEFT leaves out: the config, and a checksum of the model as it was loaded."""
    fields = model.config.to_dict() | create_base_record(model)
    (adapter / TRAINED_ON).write_text(json.dumps(fields, default=str), "utf-8")


def _read_base_record(adapter: Path) -> dict[str, Any]:
    """An adapter that PEFT alone saved has no such file."""
    stored = json.loads((adapter / TRAINED_ON).read_text("utf-8")) if (adapter / TRAINED_ON).exists() else {}
    require_format(f"The adapter in {adapter}", stored.get("adapter_format_version", 1), ADAPTER_FORMAT_VERSION)
    return stored


@dataclass(frozen=True)
class ModelLoader:
    """Opens one package's models.

    `adjustable` names the config's fields that fine-tuning may change. `before_merging` readies a base model for LoRA.
    `named_parts` are the config's fields that name what a checkpoint does not hold.
    """

    model_class: Any
    processor_class: Any
    shipped: ShippedCheckpoints
    adjustable: Collection[str]
    before_merging: Callable[[Any], None] = lambda model: None
    named_parts: Collection[str] = ()

    def folder_of(self, name: PathLike, files: list[str], revision: str | None = None) -> Path:
        if name not in self.shipped and not user_path(name).exists():
            return download(str(name), files, revision=revision, is_preview=files == CONFIG_FILES)
        if revision is not None:
            raise InputError(f"revision={revision!r} applies only to a Hub id, and '{name}' is local. Leave it out.")
        return self.shipped.directories[str(name)] if name in self.shipped else user_path(name)

    def base_of(self, directory: Path) -> str | None:
        """The model that a folder of LoRA weights adapts, if this is one."""
        if not (directory / ADAPTER_CONFIG).is_file():
            return None
        if base := json.loads((directory / ADAPTER_CONFIG).read_text("utf-8"))["base_model_name_or_path"]:
            # PEFT alone stores the argument of `from_pretrained`, where a bare name is a relative path.
            if not (directory / TRAINED_ON).is_file():
                base = str(self.shipped.resolve_argument(base))
            return resolve_moved_model(self.shipped.resolve_stored(base), directory)
        raise InputError(
            f"{directory} adapts a model that was never saved. Load the run's folder, which has it merged."
        )

    def load_config(self, name: PathLike, revision: str | None = None) -> Any:
        """The config of a folder, a Hub id or a shipped checkpoint, without the weights."""
        directory, kind = self.folder_of(name, CONFIG_FILES, revision), self.model_class.config_class
        with _explaining(name):
            if base := self.base_of(directory):
                if os.path.isabs(base) and not os.path.exists(base):
                    raise InputError(f"{directory} adapts {base}, which is missing. Put that model beside the adapter.")
                config = self.load_config(base)
                config.update(self._adjusted(directory))
                return config
            fields = PreTrainedConfig.get_config_dict(directory)[0] if directory.is_dir() else {}

        if fields.get("model_type") != kind.model_type:
            raise InputError(
                f"'{name}' is not a {kind.model_type} model. Give the folder of a finished run, a Hub id, "
                f"or {' or '.join(self.shipped.directories)}."
            )
        return kind.from_dict(fields)

    def load(
        self,
        name: PathLike,
        dtype: torch.dtype = torch.float32,
        *,
        revision: str | None = None,
        keep_int8: bool = False,
        **changes: Any,
    ) -> tuple[Any, Any]:
        """Load a model and its processor from a directory, a Hub id at `revision`, or a shipped checkpoint's name.

        LoRA weights are merged into their base. With `keep_int8`, a checkpoint whose config has `int8_storage` becomes
        an int8 model with the stored rows, instead of being dequantized.
        """
        kind = self.load_config(name, revision).model_type
        directory = self.folder_of(name, MODEL_FILES, revision)
        with _explaining(name), without_progress_bars():
            if base := self.base_of(directory):
                return self.load_adapter(directory, base, dtype, changes)
            if not (directory / "processor_config.json").is_file():
                raise InputError(f"{name} has no {kind} processor. Save or push that there too, as you did the model.")

            # Given as keywords, the changes would also land in the generation config.
            config = self.model_class.config_class.from_pretrained(directory, **changes)
            has_int8_storage = getattr(config, "int8_storage", False)
            if has_int8_storage and keep_int8:
                config.int8 = True
            # transformers logs a table of the weights that `_require_weights` reports in one line.
            with log_only_errors(logging):
                model, report = self.model_class.from_pretrained(
                    directory, dtype=dtype, config=config, output_loading_info=True, ignore_mismatched_sizes=True
                )
            missing_keys = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
            _require_weights(name, missing_keys, report["unexpected_keys"])

            # Dequantized values depend on `dtype`, and the stored rows do not.
            weights = load_file(directory / "model.safetensors").values() if has_int8_storage else model.parameters()
            model.fingerprint = compute_fingerprint(weights)
            model.name_or_path = str(
                directory.resolve() if name in self.shipped or directory == user_path(name) else name
            )
            return model, self.processor_class.from_pretrained(directory, trust_remote_code=False)

    def _adjusted(self, adapter: Path) -> dict[str, Any]:
        return {name: value for name, value in _read_base_record(adapter).items() if name in self.adjustable}

    def _load_base(self, adapter: Path, base: str, changes: dict[str, Any]) -> tuple[Any, Any]:
        """Load `base`, or a model of that name near `adapter`, whichever has the weights that it was trained on."""
        expected_fingerprint = _read_base_record(adapter).get("base_fingerprint")
        for candidate in dict.fromkeys([base, *find_moved_models(base, adapter)]):
            model, processor = self.load(candidate, torch.float32, **self._adjusted(adapter) | changes)
            if expected_fingerprint in (None, model.fingerprint):
                return model, processor
        raise InputError(f"{adapter} adapts other weights than '{base}' now has. Use its run's folder instead.")

    def load_adapter(self, directory: Path, base: str, dtype: torch.dtype, changes: dict[str, Any]) -> tuple[Any, Any]:
        """Load `base` with the LoRA weights in `folder` merged into it."""
        if not any(directory.glob("adapter_model.*")):
            raise InputError(f"The adapter in {directory} has no weights: adapter_model.safetensors is missing.")
        model, processor = self._load_base(directory, base, changes)
        self.before_merging(model)
        frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}

        # For Megatron's layers, PEFT would import whichever module the folder names.
        config = LoraConfig.from_pretrained(directory)
        if not isinstance(config, LoraConfig) or config.megatron_config:
            raise InputError(f"{directory} holds another kind of adapter than plain LoRA. Merge it with PEFT first.")
        adapted = PeftModel.from_pretrained(model, directory, config=config)
        expected_keys = get_peft_model_state_dict(adapted, save_embedding_layers=False).keys()
        _require_weights(directory, expected_keys - load_peft_weights(str(directory), "cpu").keys(), [])
        model = adapted.merge_and_unload()

        # `to` would also round what a model computes for itself, such as rotary frequencies.
        for stored in model.state_dict(keep_vars=True).values():
            stored.data = stored.data.to(dtype) if stored.is_floating_point() else stored.data

        # PEFT leaves everything frozen.
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name not in frozen)
        return model, processor
