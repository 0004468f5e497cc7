"""What a run starts from. It is stored in the run, so that resuming does not depend on the base model."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import GenerationConfig

from moe_core.errors import InputError, require_format
from moe_core.files import atomic_output, flush_to_disk
from moe_core.loading import TRAINED_ON, ModelLoader, compute_fingerprint
from moe_core.training.adaptation import ADAPTER_FOLDER
from moe_core.training.checkpoints import explaining_failed_writes, has_checkpoint

FORMAT_VERSION = 1
ORIGIN_DIRECTORY = "origin"

_RECORD_FILE = "origin.json"


def _compute_parts_fingerprint(model: Any, loader: ModelLoader) -> int:
    """Return a checksum of the pretrained parts, whose frozen weights no checkpoint holds."""
    parts = [module for name, module in model.named_children() if name in loader.named_parts]
    return compute_fingerprint(weight for part in parts for weight in part.parameters())


def _save_origin(directory: Path, model: Any, processor: Any, loader: ModelLoader) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "base_fingerprint": getattr(model, "fingerprint", None),
        "parts_fingerprint": _compute_parts_fingerprint(model, loader),
    }
    with explaining_failed_writes(str(directory)), atomic_output(directory) as partial:
        partial.mkdir()
        model.config.save_pretrained(partial)
        model.generation_config.to_json_file(partial / "generation_config.json")
        processor.save_pretrained(partial)
        (partial / _RECORD_FILE).write_text(json.dumps(record), "utf-8")
        flush_to_disk(partial)


def _restore_origin(run: Path, loader: ModelLoader, build: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    directory = run / ORIGIN_DIRECTORY
    record = json.loads((directory / _RECORD_FILE).read_text("utf-8"))
    require_format(f"The run in {run}", record["format_version"], FORMAT_VERSION)

    # The checkpoint replaces the random weights of this model.
    model = None
    if has_checkpoint(run):
        model = loader.model_class(loader.model_class.config_class.from_pretrained(directory))

    if model is None or _compute_parts_fingerprint(model, loader) != record["parts_fingerprint"]:
        model = build()[0]
        fingerprints = getattr(model, "fingerprint", None), _compute_parts_fingerprint(model, loader)
        if fingerprints != (record["base_fingerprint"], record["parts_fingerprint"]):
            raise InputError(
                f"The model that {run} started from has changed, and the run holds no copy of its frozen weights. "
                "Restore that model, or start a new run."
            )

    model.fingerprint = record["base_fingerprint"]
    model.generation_config = GenerationConfig.from_pretrained(directory)
    return model, loader.processor_class.from_pretrained(directory, trust_remote_code=False)


def open_run_model(
    run: Path, loader: ModelLoader, base_name: str | None, build: Callable[[], tuple[Any, Any]]
) -> tuple[Any, Any]:
    """Return the model and processor of `run`. `build` creates them for a new run. Every process calls this."""
    processes = PartialState()
    has_origin = (run / ORIGIN_DIRECTORY).is_dir()
    processes.wait_for_everyone()

    if has_origin:
        model, processor = _restore_origin(run, loader, build)
    else:
        model, processor = build()
        # A run of release 0.1.0 has the fingerprint of its base only in its adapter.
        if (base_record := run / ADAPTER_FOLDER / TRAINED_ON).is_file():
            current = getattr(model, "fingerprint", None)
            model.fingerprint = json.loads(base_record.read_text("utf-8")).get("base_fingerprint", current)
        if processes.is_main_process:
            _save_origin(run / ORIGIN_DIRECTORY, model, processor, loader)

    if base_name:
        model.name_or_path = base_name
    return model, processor
