"""Make a finished run one of a package's shipped checkpoints: `starter` in bfloat16, any other with int8 storage.

python scripts/ship_starter.py PACKAGE RUN [NAME]
"""

import json
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from moe_core.quantizing import quantize
from moe_core.shipped import STARTER_NAME


def save_checkpoint(model: Any, processor: Any, output_directory: Path, int8_storage: bool) -> None:
    """Save `model`, which `int8_storage` modifies. Generation settings that only `output_directory` has are kept."""
    if int8_storage:
        # Quantizing before the cast to bfloat16 rounds each matrix once.
        quantize(model.layers)
        format_version = import_module(type(model.config).__module__).FORMAT_VERSION
        model.config.update({"int8_storage": True, "format_version": format_version})
        model.to(torch.bfloat16)

    generation_file = output_directory / "generation_config.json"
    previous_settings = json.loads(generation_file.read_text("utf-8")) if generation_file.exists() else {}
    model.save_pretrained(output_directory)
    processor.save_pretrained(output_directory)
    settings = previous_settings | json.loads(generation_file.read_text("utf-8"))
    generation_file.write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n", "utf-8")

    # safetensors writes a file that only its owner can read, and a wheel would keep that mode.
    (output_directory / "model.safetensors").chmod(0o644)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("package")
    parser.add_argument("run", type=Path)
    parser.add_argument("name", nargs="?", default=STARTER_NAME)
    arguments = parser.parse_args()

    directories = import_module(f"{arguments.package}.model.presets").SHIPPED.directories
    if arguments.name not in directories:
        parser.error(f"name must be one of {', '.join(directories)}, got {arguments.name!r}")

    int8_storage = arguments.name != STARTER_NAME
    loaded = import_module(arguments.package).load(arguments.run, "cpu", "float32" if int8_storage else "bfloat16")
    save_checkpoint(loaded.model, loaded.processor, directories[arguments.name], int8_storage)


if __name__ == "__main__":
    main()
