"""What happens to a training run when things go wrong."""

import os
import resource
import signal
import time
from pathlib import Path
from random import Random

import pytest
import torch
from subjects import weights_in
from torch.testing import assert_close

from moe_core import InputError

STEPS = 12


@pytest.fixture(scope="session")
def unbroken(subject, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    subject.train(run, steps=STEPS)
    return weights_in(run)


def wait_until(condition, process):
    while process.is_alive() and not condition():
        time.sleep(0.0005)


def steps_saved(run):
    return max((int(path.name[5:]) for path in run.glob("checkpoints/step-*")), default=0)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(subject, start, unbroken, tmp_path):
    run, random = tmp_path / "run", Random(0)
    options = {"steps": STEPS, "save_every": 1}

    def is_saving_after(step):
        return lambda: steps_saved(run) >= step and (run / "checkpoints/partial/model.safetensors").exists()

    # Before the data is read, twice in the middle of a save, three times anywhere, and while the model is written.
    moments = [(run / "settings.toml").exists, is_saving_after(0), is_saving_after(2)]
    moments += [lambda step=step: steps_saved(run) >= step for step in (4, 6, 8)]
    moments += [lambda: steps_saved(run) == STEPS and any(run.glob(".partial-*/*"))]

    ends = []
    for number, has_come in enumerate(moments):
        process = start(subject.train, run, resume=number > 0, **options)
        wait_until(has_come, process)
        time.sleep(random.uniform(0, 0.03) * (3 <= number < 6))
        process.kill()
        process.join()
        ends.append(process.exitcode)

    assert ends[:3] == [-signal.SIGKILL] * 3
    assert set(ends) <= {-signal.SIGKILL, 0}
    assert subject.train(run, resume=True).steps == STEPS
    assert_close(weights_in(run), unbroken, atol=0, rtol=0)
    assert not list(run.glob(".*"))


def test_ctrl_c_and_sigterm_save_first_and_meanwhile_the_folder_is_taken(subject, start, tmp_path):
    run = tmp_path / "run"
    for number in (signal.SIGINT, signal.SIGTERM):
        before, log = steps_saved(run), run / "log.jsonl"
        process = start(subject.train, run, resume=before > 0, steps=10**6, save_every=10**6)
        wait_until(lambda: log.exists() and f'"step": {before + 2},' in log.read_text(), process)  # noqa: B023

        with pytest.raises(InputError, match="Another process"):
            subject.train(run, resume=True)
        for _ in range(1 + (number == signal.SIGTERM)):
            os.kill(process.pid, number)
            time.sleep(0.002)
        process.join()
        assert process.exitcode == 0
        assert steps_saved(run) >= before + 2
    subject.load(run)


def train_on_a_full_disk(subject, run, room):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    with pytest.raises(InputError, match=r"could not be written.*--resume"):
        subject.train(run, resume=True)


@pytest.mark.parametrize("file", ["model.safetensors", "optimizer.bin"])
def test_a_full_disk_gives_a_message_and_leaves_the_last_checkpoint_whole(subject, start, unbroken, tmp_path, file):
    subject.train(tmp_path, steps=STEPS, time_limit_minutes=1e-9)
    before = contents(tmp_path / "checkpoints")
    room = next(len(content) for path, content in before.items() if path.name == file) - 100

    process = start(train_on_a_full_disk, subject, tmp_path, room)
    process.join()
    assert process.exitcode == 0
    assert contents(tmp_path / "checkpoints") == before

    subject.train(tmp_path, resume=True, time_limit_minutes=0)
    assert_close(weights_in(tmp_path), unbroken, atol=0, rtol=0)


@pytest.mark.parametrize("rate", [1e30, 1e300], ids=["huge weights", "infinite weights"])
def test_a_run_that_diverges_gives_a_message_and_keeps_its_last_good_checkpoint(subject, tmp_path, monkeypatch, rate):
    subject.train(tmp_path, steps=2)
    before = contents(tmp_path / "checkpoints"), (tmp_path / "model.safetensors").read_bytes()

    monkeypatch.setattr("moe_core.training.Recipe.learning_rate_at", lambda *_: rate)
    with pytest.raises(InputError, match="not finite"):
        subject.train(tmp_path, resume=True, steps=6, save_every=1)
    assert (contents(tmp_path / "checkpoints"), (tmp_path / "model.safetensors").read_bytes()) == before


def test_starting_again_into_a_used_folder_changes_nothing_in_it(subject, tmp_path):
    subject.train(tmp_path, steps=1)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="already in use"):
        subject.train(tmp_path)
    assert contents(tmp_path) == before


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_in_a_checkpoint_or_in_training_state_is_never_run(subject, tmp_path):
    run, mark = tmp_path / "run", tmp_path / "ran"
    subject.train(run, steps=1)
    for path in [*run.glob("checkpoints/*/*.bin"), *run.glob("checkpoints/*/*.pkl"), run / "pytorch_model.bin"]:
        torch.save(Planted(mark), path)
    (run / "model.safetensors").unlink()

    with pytest.raises(InputError, match="more than tensors"):
        subject.train(run, resume=True, steps=2)
    with pytest.raises(InputError, match="cannot be loaded"):
        subject.load(run)
    assert not mark.exists()
