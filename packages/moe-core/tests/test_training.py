import json
import os
import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from moe_core import InputError
from moe_core.training import Recipe, Task, fit
from moe_core.training.optimizers import Muon
from moe_core.training.settings import check_settings, parse_assignments

RECIPE = Recipe(steps=6, batch_size=5, learning_rate=0.02, warmup_steps=2, mixed_precision="no")


class Counter(nn.Module):
    """Learns that each number follows the one before."""

    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Embedding(9, 40), nn.Dropout(dropout), nn.Linear(40, 40), nn.Linear(40, 9))

    def get_input_embeddings(self):
        return self.layers[0]

    def get_output_embeddings(self):
        return self.layers[-1]

    def forward(self, labels, num_items_in_batch):
        logits = self.layers(labels[:, :-1].clamp(min=0))
        loss = F.cross_entropy(logits.mT, labels[:, 1:], reduction="sum") / num_items_in_batch
        return SimpleNamespace(loss=loss, cross_entropy=loss)


def draw(index):
    return torch.arange(index, index + 2 + index % 7) % 9


def collate(examples):
    return {"labels": pad_sequence(list(examples), batch_first=True, padding_value=-100)}


TASK = Task(draw, collate, [draw(index) for index in range(100, 105)])


def trained(run, recipe=RECIPE, task=TASK, dropout=0.0):
    model = Counter(dropout)
    run.mkdir(exist_ok=True)
    return model, fit(model, task, recipe, run)


@pytest.mark.parametrize("micro_batch_size", [1, 2, 5])
def test_accumulation_matches_a_plain_loop_over_whole_batches(tmp_path, micro_batch_size):
    recipe = replace(RECIPE, micro_batch_size=micro_batch_size, weight_decay=0)
    expected = Counter()
    optimizer = torch.optim.Adam(expected.parameters(), betas=(0.9, 0.95))

    for step, rate in enumerate([0.01, 0.02, 0.02, 0.0170711, 0.01, 0.0029289]):
        labels = collate([draw(5 * step + row) for row in range(5)])["labels"]
        optimizer.zero_grad()
        expected(labels, (labels[:, 1:] >= 0).sum()).loss.backward()
        nn.utils.clip_grad_norm_(expected.parameters(), 1)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()

    assert_close(trained(tmp_path, recipe)[0].state_dict(), expected.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_a_run_stopped_by_a_signal_and_the_time_limit_resumes_to_the_same_bits(tmp_path, optimizer, precision):
    recipe = replace(RECIPE, optimizer=optimizer, mixed_precision=precision)
    whole, outcome = trained(tmp_path / "whole", recipe, dropout=0.2)

    def interrupting(index):
        if index == 12:
            os.kill(os.getpid(), signal.SIGINT)
        return draw(index)

    run = tmp_path / "broken"
    first = trained(run, recipe, replace(TASK, draw=interrupting), 0.2)[1]
    second = trained(run, replace(recipe, time_limit_minutes=1e-9), dropout=0.2)[1]
    resumed, last = trained(run, recipe, dropout=0.2)

    assert [(each.steps, each.stopped_by) for each in (first, second)] == [(3, "a signal"), (4, "the time limit")]
    assert last == replace(outcome, tokens=outcome.tokens - first.tokens - second.tokens)
    assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert len(list((run / "checkpoints").iterdir())) == 1


def test_a_sigterm_to_every_process_still_saves(tmp_path):
    def terminating(index):
        if index == 5:
            os.kill(os.getppid(), signal.SIGTERM)
            os.kill(os.getpid(), signal.SIGTERM)
        return draw(index)

    outcome = trained(tmp_path, replace(RECIPE, data_workers=1), replace(TASK, draw=terminating))[1]
    assert outcome.stopped_by == "a signal"
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [f"step-{outcome.steps:09d}"]


def test_validation_falls_and_reaches_the_log_the_terminal_and_a_tracker(tmp_path, capsys):
    trained(tmp_path, replace(RECIPE, trackers="tensorboard"))
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    before, after = (line["validation_loss"] for line in lines if "validation_loss" in line)

    assert after < before / 2
    assert " left" in capsys.readouterr().err
    assert any(b"validation_loss" in path.read_bytes() for path in tmp_path.rglob("events.*"))


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(tmp_path):
    with pytest.raises(InputError, match="not finite at step 2"):
        trained(tmp_path, replace(RECIPE, learning_rate=1e20, save_every=1))
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-000000001"]


def test_muon_treats_each_stacked_expert_as_torch_treats_a_matrix():
    stacked = nn.Parameter(torch.zeros(3, 48, 40))
    apart = [nn.Parameter(torch.zeros(48, 40)) for _ in range(3)]
    ours, theirs = Muon([stacked], 0.1, 0.1), torch.optim.Muon(apart, 0.1, 0.1, adjust_lr_fn="match_rms_adamw")

    for _ in range(3):
        stacked.grad = torch.randn_like(stacked) * torch.tensor([1, 10, 100])[:, None, None]
        for matrix, gradient in zip(apart, stacked.grad, strict=True):
            matrix.grad = gradient.clone()
        ours.step()
        theirs.step()
    assert (stacked - torch.stack(apart)).norm() < 0.05 * stacked.norm()


def test_wsd_holds_the_peak_and_then_falls_in_a_line():
    recipe = Recipe(steps=10, learning_rate=1, schedule="wsd", warmup_steps=2, decay_share=0.4)
    assert [recipe.learning_rate_at(step) for step in range(10)] == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_settings_are_parsed_and_mistakes_are_named():
    assert parse_assignments(["a=1e-3", "b = muon", "c=False"]) == {"a": 0.001, "b": "muon", "c": False}
    with pytest.raises(InputError, match="Did you mean: steps"):
        check_settings({"step": 1}, Recipe.__annotations__)
    with pytest.raises(InputError, match="takes adamw or muon"):
        check_settings({"optimizer": "sgd"}, Recipe.__annotations__)
