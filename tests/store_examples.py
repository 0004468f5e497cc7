"""Store what the installed packages write, for test_stored.py. Run this when a format changes, and keep the old files.

export PYTHONPATH=packages/midilm/tests:packages/dsmr/tests:packages/audio-moe-adapter/tests
python tests/store_examples.py VERSION             # a run of each package's smallest model
python tests/store_examples.py VERSION --shipped   # an adapter on each shipped checkpoint that has none yet
"""

import json
import shutil
import zipfile
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from subjects import LORA_PATHS, PACKAGES, Subject

STORED = Path(__file__).with_name("stored")
STORED_ADAPTERS = STORED / "adapters"

# The shipped checkpoints that get a stored adapter, as (package, name).
ADAPTED_CHECKPOINTS = [(package, "starter") for package in PACKAGES]
ADAPTER_SETTINGS = {
    "midilm": {"lora": "attention", "max_music_tokens": 96},
    "dsmr": {"lora": "long"},
    "audio_moe_adapter": {"lora": "router"},
}

# This stands for the folder that an example is unpacked in.
HERE = b"{here}"


def store(name, folder, archive):
    subject = Subject.made_in(folder, name, width=8)
    subject.train(folder / "run", steps=2, batch_size=2, lora=LORA_PATHS[name], lora_rank=1, learning_rate=0.02)
    models = ["run", "run/adapter"]

    if name != "audio_moe_adapter":
        small = subject.package.load(folder / "run", "cpu", "float32")
        for part in (small.model.to_int8(), small.processor):
            part.save_pretrained(folder / "int8")
        models.append("int8")

    write_archive(subject, models, archive)


def store_adapter(package, checkpoint_name, directory, archive):
    """Store a LoRA adapter on a shipped checkpoint with its run's settings and data, but no merged weights."""
    subject = Subject.made_in(directory, package, width=8)
    options = {"steps": 2, "batch_size": 2, "lora_rank": 1, "learning_rate": 0.02}
    subject.train(directory / "run", model=checkpoint_name, **options | ADAPTER_SETTINGS[package])
    for name in ("adapter", "settings.toml"):
        (directory / "run" / name).rename(directory / name)
    for name in ("run", "base", "whisper", "qwen3"):
        shutil.rmtree(directory / name, ignore_errors=True)
    write_archive(subject, ["adapter"], archive)


def write_archive(subject, models, archive):
    folder = subject.folder
    logits = {model: subject.logits_of(folder / model).tolist() for model in models}
    (folder / "logits.json").write_text(json.dumps(logits))
    with zipfile.ZipFile(archive, "x", zipfile.ZIP_LZMA) as files:
        for path in (each for each in sorted(folder.rglob("*")) if each.is_file()):
            files.writestr(path.relative_to(folder).as_posix(), path.read_bytes().replace(bytes(folder), HERE))


if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("version")
    parser.add_argument("--shipped", action="store_true")
    arguments = parser.parse_args()

    if arguments.shipped:
        STORED_ADAPTERS.mkdir(exist_ok=True)
        for package, name in ADAPTED_CHECKPOINTS:
            if not any(STORED_ADAPTERS.glob(f"{package}-{name}-*.zip")):
                with TemporaryDirectory() as scratch:
                    archive = STORED_ADAPTERS / f"{package}-{name}-{arguments.version}.zip"
                    store_adapter(package, name, Path(scratch).resolve(), archive)
    else:
        for package in PACKAGES:
            with TemporaryDirectory() as scratch:
                store(package, Path(scratch).resolve(), STORED / f"{package}-{arguments.version}.zip")
