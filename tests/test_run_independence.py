"""A run depends on nothing outside itself, and an incomplete checkpoint is rejected."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from subjects import LORA_PATHS, Subject, weights_in
from torch.testing import assert_close
from transformers import AutoConfig, AutoProcessor

from moe_core import InputError


@pytest.fixture
def project(subject, tmp_path):
    """A copy of the subject's base and data that a test may change."""
    for name in ("base", "data"):
        shutil.copytree(subject.folder / name, tmp_path / "project" / name)
    return Subject(subject.name, tmp_path / "project")


def rewrite_weights(path, transform):
    save_file(transform(load_file(path)), path.with_suffix(".new"), {"format": "pt"})
    path.with_suffix(".new").replace(path)


def train_first_step(project, run):
    project.train(run, lora=LORA_PATHS[project.name], time_limit_minutes=1e-9)


@pytest.mark.parametrize("change", ["retrained", "deleted"])
def test_a_run_resumes_exactly_after_its_base_changed(subject, project, tmp_path, change):
    run, base = tmp_path / "run", project.folder / "base"
    project.train(tmp_path / "unbroken", lora=LORA_PATHS[project.name])
    train_first_step(project, run)
    if change == "deleted":
        shutil.rmtree(base)
    else:
        rewrite_weights(base / "model.safetensors", lambda weights: {key: 2 * weights[key] for key in weights})
        config = json.loads((base / "config.json").read_text())
        (base / "config.json").write_text(json.dumps(config | {"rope_base": 77}))

    project.train(run, resume=True, time_limit_minutes=0)
    assert_close(weights_in(run), weights_in(tmp_path / "unbroken"), atol=0, rtol=0)
    for name in ("config.json", "generation_config.json", "processor_config.json"):
        assert (run / name).read_text() == (tmp_path / "unbroken" / name).read_text()
    with pytest.raises(InputError, match=r"other weights|is missing"):
        project.load(run / "adapter")

    shutil.copytree(subject.folder / "base", base, dirs_exist_ok=True)
    assert_close(project.logits_of(run / "adapter"), project.logits_of(run))


def test_a_moved_run_loads_and_resumes(project, tmp_path):
    train_first_step(project, project.folder / "runs/first")
    moved = Subject(project.name, project.folder.rename(tmp_path / "moved"))
    run = moved.folder / "runs/first"
    assert_close(moved.logits_of(run / "adapter"), moved.logits_of(run))

    assert moved.train(run, resume=True, time_limit_minutes=0).steps == 4
    config = json.loads((run / "adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(moved.folder / "base")


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_an_audio_run_finds_its_moved_pretrained_parts(tmp_path, has_checkpoint):
    project = Subject.made_in(tmp_path / "project", "audio_moe_adapter")
    train_first_step(project, project.folder / "runs/first")
    expected = project.logits_of(project.folder / "runs/first")

    moved = Subject(project.name, project.folder.rename(tmp_path / "moved"))
    run = moved.folder / "runs/first"
    assert_close(moved.logits_of(run), expected)
    assert_close(moved.logits_of(run / "adapter"), expected)
    model = moved.package.AudioMoeForConditionalGeneration.from_pretrained(run, config=AutoConfig.from_pretrained(run))
    assert_close(moved.logits(model, AutoProcessor.from_pretrained(run)), expected)

    if not has_checkpoint:
        shutil.rmtree(run / "checkpoints")
    assert moved.train(run, resume=True, time_limit_minutes=0).steps == 4
    assert json.loads((run / "config.json").read_text())["encoder"] == str(moved.folder / "whisper")


@pytest.mark.parametrize("subject", ["audio_moe_adapter"], indirect=True)
def test_an_audio_run_resumes_after_its_base_run_was_deleted(project, tmp_path):
    project.train(tmp_path / "first", steps=1)
    project.train(tmp_path / "second", model=tmp_path / "first", steps=1)
    expected = (tmp_path / "second/clips.jsonl").read_text()
    assert json.loads(expected.splitlines()[-1])["file"] is None

    shutil.rmtree(tmp_path / "first")
    assert project.train(tmp_path / "second", resume=True, steps=2).steps == 2
    assert (tmp_path / "second/clips.jsonl").read_text() == expected


@pytest.mark.parametrize("subject", ["midilm", "dsmr"], indirect=True)
def test_resume_reports_changed_files_and_rejects_other_data(project, tmp_path, caplog):
    run, data = tmp_path / "run", project.folder / "data"
    project.train(run, steps=1)
    project.train(run, resume=True)
    assert "has changed" not in caplog.text

    (data / "0.mid").rename(data / "new.mid")
    shutil.copy(data / "2.mid", data / "1.mid")
    project.train(run, resume=True, steps=2)
    assert "1 added (first: new.mid), 1 removed (first: 0.mid), 1 modified (first: 1.mid)" in caplog.text

    with pytest.raises(InputError, match="has changed"):
        project.package.train(data.rename(tmp_path / "other"), run, resume=True, device="cpu")


@pytest.mark.parametrize(
    "transform",
    [
        lambda weights: {f"_orig_mod.{key}": weight for key, weight in weights.items()},
        lambda weights: dict(sorted(weights.items())[1:]),
        lambda weights: weights | {min(weights): torch.zeros(3, 1, 7)},
    ],
    ids=["prefixed", "missing", "misshapen"],
)
def test_a_checkpoint_with_missing_weights_is_rejected(project, transform):
    rewrite_weights(project.folder / "base/model.safetensors", transform)
    with pytest.raises(InputError, match=r"missing or misshapen, such as '\w"):
        project.load()


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_an_adapter_with_missing_weights_is_rejected(project, tmp_path):
    train_first_step(project, tmp_path / "run")
    rewrite_weights(
        tmp_path / "run/adapter/adapter_model.safetensors", lambda weights: dict(sorted(weights.items())[1:])
    )
    with pytest.raises(InputError, match=r"missing or misshapen.*lora"):
        project.load(tmp_path / "run/adapter")
