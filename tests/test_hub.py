"""The real client against a stand-in for the Hub. It reads its address on import, so it runs in another process."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from threading import Thread
from unittest import mock

import pytest
from hub_stand_in import TOKEN, Hub
from huggingface_hub import HfApi, ModelCard
from peft import LoraConfig, PeftModel, get_peft_model
from subjects import LORA_PATHS, Subject
from torch.testing import assert_close
from transformers import AutoModel, AutoProcessor

import dsmr
import midilm
from moe_core import InputError


@pytest.fixture(scope="module")
def hub():
    with Hub() as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def client(hub, tmp_path_factory):
    """A function that calls another in a process whose Hub is the stand-in."""
    variables = {"HF_ENDPOINT": hub.address, "HF_TOKEN": TOKEN, "HF_HOME": str(tmp_path_factory.mktemp("home"))}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            assert pool.submit(endpoint).result() == hub.address
        yield lambda work, *arguments: pool.submit(work, *arguments).result()


def endpoint():
    return HfApi().endpoint


def with_parts_on_the_hub(subject, folder):
    """An audio model only names its pretrained parts."""
    if subject.name != "audio_moe_adapter":
        return subject
    with pytest.raises(InputError, match="encoder is a folder on this machine"):
        subject.package.push(subject.folder / "base", "someone/refused")

    for part in ("whisper", "qwen3"):
        HfApi().create_repo(f"someone/{part}", exist_ok=True)
        for path in (subject.folder / part).iterdir():
            HfApi().upload_file(path_or_fileobj=path, path_in_repo=path.name, repo_id=f"someone/{part}")
    subject.train(
        folder / "base", **{"preset": "tiny", "encoder": "someone/whisper", "language_model": "someone/qwen3"}
    )
    (folder / "data").symlink_to(subject.folder / "data")
    return Subject(subject.name, folder)


def round_trip(subject, folder):
    subject, name = with_parts_on_the_hub(subject, folder), f"someone/{subject.name}"
    push, run = subject.package.push, folder / "run"
    subject.train(run, lora=LORA_PATHS[subject.name], learning_rate=0.02)
    trained, untrained = subject.logits_of(run), subject.logits_of(None)
    assert (trained - untrained).abs().max() > 0.01

    (run / "wandb_config.json").write_text(json.dumps({"folder": f"in {run}"}))
    (run / "adapter/README.md").write_text(f"base_model: {run}\n[More Information Needed]")
    push(run, name, public=True)
    assert_close(subject.logits_of(name), trained)
    assert_close(subject.logits(AutoModel.from_pretrained(name), AutoProcessor.from_pretrained(name)), trained)
    with pytest.raises(InputError, match="--force"):
        push(subject.folder / "base", name)

    # The base goes up by transformers' own methods.
    base = subject.load()
    base.model.push_to_hub(f"{name}-base")
    with pytest.raises(InputError, match="processor"):
        subject.load(f"{name}-base")
    base.processor.push_to_hub(f"{name}-base")
    assert_close(subject.logits_of(f"{name}-base"), untrained)

    with pytest.raises(InputError, match="--base"):
        push(run / "adapter", f"{name}-lora")
    with pytest.raises(InputError, match="other weights"):
        push(run / "adapter", f"{name}-lora", base=name)
    push(run / "adapter", f"{name}-lora", base=f"{name}-base")
    assert_close(subject.logits_of(f"{name}-lora"), trained)
    assert_close(subject.logits(PeftModel.from_pretrained(base.model, f"{name}-lora"), base.processor), trained)

    # A model takes an adapter's place whole.
    push(run / "adapter", f"{name}-reused", base=f"{name}-base")
    push(subject.folder / "base", f"{name}-reused", force=True)
    assert_close(subject.logits_of(f"{name}-reused"), untrained)

    with pytest.raises(InputError, match="no model on the Hub"):
        subject.load("someone/nothing")


def test_models_and_adapters_go_up_with_a_card_and_come_back_the_same(subject, hub, client, tmp_path):
    client(round_trip, subject, tmp_path)
    model, adapter = (f"someone/{subject.name}{suffix}" for suffix in ("", "-lora"))

    assert (hub.private[model], hub.private[adapter]) == (False, True)
    assert "| validation_loss" in hub.files[model]["README.md"].decode()
    assert ModelCard(hub.files[adapter]["README.md"].decode()).data.base_model == f"{model}-base"

    files = hub.files[model] | hub.files[adapter]
    assert all(name.endswith((".json", ".safetensors", ".md")) for name in files)
    assert not any(str(tmp_path.parent).encode() in content for content in files.values())


def publish_on_shipped_base(directory):
    subject = Subject.made_in(directory, "midilm")
    model = get_peft_model(midilm.load(dtype="float32").model, LoraConfig(r=1, init_lora_weights=False))
    model.save_pretrained(directory / "adapter")
    midilm.push(directory / "adapter", "someone/shipped-lora")
    midilm.push(directory / "base", "midilm/base")

    with chdir(directory):
        assert_close(subject.logits_of("someone/shipped-lora"), subject.logits_of(directory / "adapter"))
        composer = midilm.load("midilm/base", revision="main")
    assert (composer.name, composer.model.config.hidden_size) == ("midilm/base", 40)


def test_a_published_adapter_names_the_shipped_base(hub, client, tmp_path):
    client(publish_on_shipped_base, tmp_path)
    files = hub.files["someone/shipped-lora"]
    assert json.loads(files["adapter_config.json"])["base_model_name_or_path"] == "starter"
    assert ModelCard(files["README.md"].decode()).data.base_model is None


@pytest.mark.parametrize(
    "command",
    [
        ["midilm", "generate", "a waltz", "--model", "someone/model"],
        ["dsmr", "train", "someone/data"],
        ["audio_moe_adapter", "ask", "clip.wav"],
    ],
    ids=lambda command: command[0],
)
def test_with_no_network_what_is_missing_gives_one_line(command, tmp_path):
    # A port that is bound, and not listened on, refuses every connection.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path / "home")}
        options = {"env": os.environ | variables, "cwd": tmp_path, "capture_output": True, "text": True}
        result = subprocess.run([sys.executable, "-m", *command], timeout=120, **options)

    (line,) = result.stderr.splitlines()
    assert "Hub" in line
    assert result.returncode == 1


def check_forced_pushes(directory):
    Subject.made_in(directory, "dsmr")
    base = directory / "base"
    dsmr.push(base, "someone/public", public=True)
    dsmr.push(base, "someone/public", public=True, force=True)
    (base / "README.md").write_text("confidential")
    with pytest.raises(InputError, match=r"is public.*--public"):
        dsmr.push(base, "someone/public", force=True)

    (base / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="cannot be loaded"):
        dsmr.push(base, "someone/public", public=True, force=True)
    (base / "model.safetensors").unlink()
    with pytest.raises(InputError, match="no weights"):
        dsmr.push(base, "someone/public", public=True, force=True)


def test_a_forced_push_neither_publishes_nor_removes_weights(hub, client, tmp_path):
    client(check_forced_pushes, tmp_path)
    assert hub.files["someone/public"]["README.md"] != b"confidential"
    assert len(hub.files["someone/public"]["model.safetensors"]) > 1000


def push_model(directory, name, width):
    directory.mkdir()
    Subject.made_in(directory, "dsmr", width)
    dsmr.push(directory / "base", name, force=True)


def load_hidden_size(name, is_offline=False):
    with mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", is_offline):
        return dsmr.load(name, "cpu", "float32").model.config.hidden_size


def test_a_gated_repository_is_named_as_such(hub, client, tmp_path):
    client(push_model, tmp_path / "model", "someone/gated", 8)
    hub.gated.add("someone/gated")
    with pytest.raises(InputError, match=r"is gated.*Request access"):
        client(load_hidden_size, "someone/gated")


def test_a_failed_update_keeps_the_cached_snapshot(hub, client, tmp_path):
    name = "someone/updated"
    client(push_model, tmp_path / "old", name, 8)
    assert client(load_hidden_size, name) == 8

    client(push_model, tmp_path / "new", name, 16)
    hub.unavailable_files.add((name, "model.safetensors"))
    assert [client(load_hidden_size, name, is_offline) for is_offline in (False, True)] == [8, 8]

    hub.unavailable_files.clear()
    assert [client(load_hidden_size, name, is_offline) for is_offline in (False, True)] == [16, 16]
