"""`accelerate launch` with the shipped configurations, on two CPU processes over loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from subjects import QUICK, weights_in
from torch.testing import assert_close

CONFIGS = Path(__file__).parent.parent / "configs"


def launch(config, subject, run, *flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", CONFIGS / f"{config}.yaml"]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", str(port)]
    command += ["-m", subject.name, "train", subject.folder / "data", "-o", run, "--device", "cpu", *flags]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    result = subprocess.run(command, timeout=300, env=os.environ | loopback, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert ("sharded over 2" in result.stderr) == (config == "fsdp")


def validation_losses(run):
    lines = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return {line["step"]: line["validation_loss"] for line in lines if "validation_loss" in line}


# Five examples make two passes in one process and one in the other, and only one process has anything to validate on.
UNEVEN = {"batch_size": 5, "validation_examples": 1}


@pytest.mark.parametrize(("config", "settings"), [("ddp", UNEVEN), ("fsdp", {"batch_size": 6, "optimizer": "muon"})])
def test_two_processes_take_a_run_over_hand_it_back_and_give_the_result_of_one(subject, tmp_path, config, settings):
    # Without a decay, the learning rate does not depend on where a run is cut.
    settings = settings | {"validate_every": 2, "warmup_steps": 8, "learning_rate": 4e-3}
    subject.train(tmp_path / "one", **settings, steps=8)

    subject.train(tmp_path / "two", **settings, steps=2)
    launch(config, subject, tmp_path / "two", "--resume", "--steps=6")
    assert len(list(tmp_path.glob("two/checkpoints/*/random_states_*"))) == 2
    subject.train(tmp_path / "two", resume=True, steps=8)

    one, two, start = (weights_in(each) for each in (tmp_path / "one", tmp_path / "two", subject.folder / "base"))
    moved, apart = (sum((one[name] - each[name]).square().sum() for name in one) ** 0.5 for each in (start, two))
    assert apart < 0.02 * moved
    assert_close(validation_losses(tmp_path / "two"), validation_losses(tmp_path / "one"), atol=2e-3, rtol=0)


@pytest.mark.parametrize("subject", ["midilm"], indirect=True)
def test_a_new_sharded_run_with_lora_and_recomputation_gives_the_result_of_one(subject, tmp_path):
    settings = QUICK | {"model": subject.folder / "base", "lora": "all", "activation_checkpointing": True}
    subject.train(tmp_path / "one", **settings)
    launch("fsdp", subject, tmp_path / "two", *(f"--set={name}={value}" for name, value in settings.items()))
    assert_close(subject.logits_of(tmp_path / "two/adapter"), subject.logits_of(tmp_path / "one"), atol=1e-3, rtol=0)
