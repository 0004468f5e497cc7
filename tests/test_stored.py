"""What earlier releases stored still opens, and what later ones will store is refused by name."""

import json
import tomllib
import zipfile

import pytest
import torch
from safetensors.torch import load_file, save_file
from store_examples import ADAPTED_CHECKPOINTS, HERE, STORED, STORED_ADAPTERS
from subjects import Subject, weights_in
from torch.testing import assert_close

from moe_core import InputError


def extract_archive(archive, directory):
    with zipfile.ZipFile(archive) as files:
        for name in files.namelist():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(files.read(name).replace(HERE, directory.as_posix().encode()))
    return Subject(archive.stem.partition("-")[0], directory)


@pytest.fixture(params=sorted(STORED.glob("*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path):
    return extract_archive(request.param, tmp_path)


@pytest.mark.parametrize(("package", "name"), ADAPTED_CHECKPOINTS)
def test_an_adapter_on_a_shipped_checkpoint_gives_its_stored_logits(package, name, tmp_path):
    (archive,) = STORED_ADAPTERS.glob(f"{package}-{name}-*.zip")
    subject = extract_archive(archive, tmp_path)
    expected = torch.tensor(json.loads((tmp_path / "logits.json").read_text())["adapter"])

    assert json.loads((tmp_path / "adapter/adapter_config.json").read_text())["base_model_name_or_path"] == name
    assert_close(subject.logits_of(tmp_path / "adapter"), expected, atol=1e-3, rtol=0)
    assert (subject.logits_of(name) - expected).abs().max() > 0.01


def test_checkpoints_and_adapters_give_the_logits_that_they_gave(stored):
    for model, logits in json.loads((stored.folder / "logits.json").read_text()).items():
        assert_close(stored.logits_of(stored.folder / model), torch.tensor(logits), atol=1e-3, rtol=0)


def test_training_state_is_restored_whole_and_goes_on_with_its_prepared_data(stored):
    run = stored.folder / "run"
    expected = {name: each.clone() for name, each in weights_in(run).items()}
    (run / "model.safetensors").unlink()

    stored.train(run, resume=True)
    assert_close(weights_in(run), expected)

    stored.train(run, resume=True, steps=3)
    moments = torch.load(run / "checkpoints/step-000000003/optimizer.bin")["state"].values()
    assert {int(each["step"]) for each in moments} == {3}


@pytest.mark.parametrize("stored", [STORED / "midilm-0.1.0.zip"], indirect=True)
def test_a_midilm_run_stored_with_gaps_resumes_with_lookahead(stored):
    path = stored.folder / "run/settings.toml"
    assert tomllib.loads(path.read_text())["gaps"] == 0.15

    stored.train(path.parent, resume=True, steps=3)
    settings = tomllib.loads(path.read_text())
    assert (settings["lookahead"], "gaps" in settings) == (0.15, False)


def test_a_stored_run_keeps_its_base_fingerprint_when_the_base_has_changed(stored):
    record_path = stored.folder / "run/adapter/trained_on.json"
    record = json.loads(record_path.read_text()) | {"base_fingerprint": stored.load().model.fingerprint}
    record_path.write_text(json.dumps(record))
    path = stored.folder / "base/model.safetensors"
    save_file({key: 2 * weight for key, weight in load_file(path).items()}, path, {"format": "pt"})

    stored.train(stored.folder / "run", resume=True, steps=3)
    with pytest.raises(InputError, match="other weights"):
        stored.load(stored.folder / "run/adapter")


def test_a_newer_format_is_refused_by_name(stored):
    run = stored.folder / "run"
    readers = {
        ("config.json", "format_version", "checkpoint"): lambda: stored.load(run),
        ("adapter/trained_on.json", "adapter_format_version", "adapter"): lambda: stored.load(run / "adapter"),
        ("checkpoints/*/progress.json", "format_version", "training state"): lambda: stored.train(run, resume=True),
        ("prepared/prepared.json", "format_version", "prepared data"): lambda: stored.train(run, resume=True),
    }
    for (pattern, field, kind), read in readers.items():
        for path in run.glob(pattern):
            path.write_text(json.dumps(json.loads(path.read_text()) | {field: 99}))
            with pytest.raises(InputError, match=f"{kind}.* format 99.*Upgrade"):
                read()
