"""The shipped checkpoints: their weights, their names and int8 storage."""

import hashlib
import json
import runpy
import shutil
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from subjects import PACKAGES, QUICK, Subject
from test_ecosystem import trainer_for
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoProcessor

import midilm
from midilm.model.modeling import OPTIONAL_FEATURES
from midilm.model.presets import SHIPPED
from moe_core import InputError

# Adapters and runs refer to these weights by name, so different weights need a new name.
WEIGHTS_SHA256 = {
    ("midilm", "starter"): "a2a750fda506d00f965511ffef11a17986cfaa5aa75f9a6c9b7408426f4909da",
    ("dsmr", "starter"): "7ce2c6fc9a83db489d632bbe3d9153ec9be4b1538c8fbc9d8fa6f26235ff0fd9",
    ("audio_moe_adapter", "starter"): "35de4b4479c18e60d04bb1aa612d06fdaaf9773d02ab01af6ebe1b9896a60dee",
}
SHIPPED_DIRECTORIES = {
    (package, name): directory
    for package in PACKAGES
    for name, directory in import_module(f"{package}.model.presets").SHIPPED.directories.items()
}
GENERATION_FIELDS = {"temperature": 0.9, "top_p": 0.97, "guidance": 1.5}
# Training adds to this list, so only a complete one stays unchanged.
GENERATION_FIELDS["trained_with"] = sorted(set().union(*OPTIONAL_FEATURES.values()))
DTYPES = ["float32", "bfloat16", "float16", "int8"]

save_checkpoint = runpy.run_path(Path(__file__).parent.parent / "scripts/ship_starter.py")["save_checkpoint"]


@pytest.fixture(scope="module")
def small_subject(tmp_path_factory):
    """A subject with a floating-point model in `base`, and the same with int8 storage in `midilm/base`."""
    subject = Subject.made_in(tmp_path_factory.mktemp("shipped"), "midilm")
    directory = subject.folder / "midilm/base"
    directory.mkdir(parents=True)
    (directory.parent / "__init__.py").touch()
    (directory / "generation_config.json").write_text(json.dumps(GENERATION_FIELDS))
    save_checkpoint(*subject.load().pair, directory, int8_storage=True)
    return subject


@pytest.fixture
def small_base(small_subject, monkeypatch, tmp_path):
    """The directory of a small checkpoint that is shipped as `base`, the default. The working directory is empty."""
    monkeypatch.setitem(SHIPPED.directories, "base", small_subject.folder / "midilm/base")
    monkeypatch.setitem(vars(SHIPPED), "default_name", "base")
    monkeypatch.chdir(tmp_path)
    return SHIPPED.directories["base"]


def read_json(path):
    return json.loads(Path(path).read_text())


def assert_generation_fields(model):
    assert {name: getattr(model.generation_config, name) for name in GENERATION_FIELDS} == GENERATION_FIELDS


@pytest.mark.parametrize(("package", "name"), SHIPPED_DIRECTORIES)
def test_shipped_weights_never_change(package, name):
    content = (SHIPPED_DIRECTORIES[package, name] / "model.safetensors").read_bytes()
    assert hashlib.sha256(content).hexdigest() == WEIGHTS_SHA256[package, name]


def test_midilm_fits_the_size_limit_of_a_wheel():
    assert sum(path.stat().st_size for path in midilm.STARTER.parent.rglob("*") if path.is_file()) < 100e6


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_int8_storage_loads_as_trainable_levels_times_scales(small_base, dtype):
    model = AutoModelForCausalLM.from_pretrained(small_base, dtype=dtype)
    stored = load_file(small_base / "model.safetensors")
    int8_rows = {name: rows.numpy() for name, rows in stored.items() if rows.dtype == torch.int8}
    assert len(int8_rows) == 10

    for name, rows in int8_rows.items():
        expected = torch.from_numpy(rows[..., :-8] * rows[..., -8:-4].copy().view("<f4")).to(dtype)
        assert_close(model.get_parameter(name).detach(), expected, atol=0, rtol=0)
        assert model.get_parameter(name).requires_grad
    assert_generation_fields(model)


def test_int8_storage_is_close_to_the_original_weights(small_subject, small_base):
    assert_close(small_subject.logits_of("base"), small_subject.logits_of(None), atol=0.01, rtol=0)


def test_int8_dtype_uses_the_stored_rows(small_base):
    stored = load_file(small_base / "model.safetensors")
    assert_close(midilm.load(dtype="int8").model.state_dict(), stored, atol=0, rtol=0, check_dtype=False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_saves_an_ordinary_checkpoint_and_has_one_fingerprint(small_base, dtype):
    composer = midilm.load(dtype=dtype)
    for component in composer.pair:
        component.save_pretrained("saved")
    reloaded = midilm.load("saved", dtype=dtype).model

    config = read_json("saved/config.json")
    expected = (False, True, 2) if dtype == "int8" else (False, False, 1)
    assert (config["int8_storage"], config["int8"], config["format_version"]) == expected
    assert_close(reloaded.state_dict(), composer.model.state_dict(), atol=0, rtol=0)
    assert_generation_fields(reloaded)

    assert composer.model.fingerprint == midilm.load(dtype="float32").model.fingerprint
    if dtype in ("float32", "bfloat16"):
        assert composer.model.fingerprint == reloaded.fingerprint


@pytest.mark.parametrize("use_lora", [False, True])
def test_int8_storage_trains_under_trainer(small_subject, small_base, tmp_path, use_lora):
    model = AutoModelForCausalLM.from_pretrained(small_base, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(small_base)
    model = get_peft_model(model, LoraConfig()) if use_lora else model
    trainer = trainer_for(small_subject, model, processor, tmp_path)
    initial_loss = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < initial_loss

    trainer.save_model("final")
    assert_close(small_subject.logits_of("final"), small_subject.logits(model, processor), atol=1e-4, rtol=0)
    assert_generation_fields(midilm.load("final").model)


@pytest.mark.parametrize("source", ["default", "name", "path"])
def test_a_run_stores_the_name_even_if_its_directory_is_named_base(small_subject, small_base, source):
    settings = {"default": {}, "name": {"model": "base"}, "path": {"model": small_base}}[source]
    data_directory = small_subject.folder / "data"
    midilm.train(data_directory, "base", lora="attention", device="cpu", **settings | QUICK | {"learning_rate": 0.02})
    assert midilm.train(data_directory, "base", resume=True, model=small_base, steps=5, device="cpu").steps == 5

    assert tomllib.loads(Path("base/settings.toml").read_text())["model"] == "base"
    assert read_json("base/adapter/adapter_config.json")["base_model_name_or_path"] == "base"
    assert_close(small_subject.logits_of("base/adapter"), small_subject.logits_of("./base"))
    for dtype in DTYPES:
        assert_generation_fields(midilm.load("base/adapter", dtype=dtype).model)
    assert_generation_fields(midilm.load("./base").model)


def test_a_local_model_named_base_is_used_only_when_requested(small_subject, small_base):
    Path("base").mkdir()
    assert midilm.load("base").name == "base"

    shutil.copytree(small_subject.folder / "base", "base", dirs_exist_ok=True)
    assert [midilm.load(model).name for model in (None, "base", "./base")] == ["base", "./base", "./base"]

    model = get_peft_model(AutoModelForCausalLM.from_pretrained("base"), LoraConfig())
    model.save_pretrained("adapter")
    assert_close(small_subject.logits_of("adapter"), small_subject.logits_of("./base"))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("/other/lib/python3.12/site-packages/midilm/base", "base"),
        (r"C:\env\Lib\site-packages\midilm\base", "base"),
        ("/other/midilm/starter", "starter"),
        ("midilm/base", "midilm/base"),
        ("someone/base", "someone/base"),
        ("/other/runs/midilm/base", "/other/runs/midilm/base"),
    ],
)
def test_only_a_path_inside_an_installation_resolves_to_a_shipped_name(stored, expected, small_base):
    assert SHIPPED.resolve_stored(stored) == expected


def test_a_directory_outside_a_package_is_not_shipped(small_base, tmp_path):
    directory = tmp_path / "src/midilm/base"
    directory.mkdir(parents=True)
    assert SHIPPED.resolve_stored(str(directory)) == str(directory)


def test_revision_is_rejected_for_a_local_model():
    with pytest.raises(InputError, match="only to a Hub id"):
        midilm.load("starter", revision="main")
