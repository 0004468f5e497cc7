"""The training loop, on one process or many."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Dataset

from moe_core.devices import keep_freed_memory
from moe_core.errors import InputError
from moe_core.signals import catching_stop_signals, ignore_stop_signals
from moe_core.training.checkpoints import judge_checkpoint, load_checkpoint, save_checkpoint
from moe_core.training.gradients import accumulate, accumulate_retrying, count_targets
from moe_core.training.optimizers import build_optimizers, take_step
from moe_core.training.processes import is_sharded, start_accelerator
from moe_core.training.recipe import Recipe
from moe_core.training.reporting import Reporter
from moe_core.training.task import Batch, Task


@dataclass(frozen=True)
class Outcome:
    """How far a run came. `stopped_by` says why, if that is short of the recipe's steps.

    `tokens` counts those that were predicted since the run was started or last resumed.
    """

    steps: int
    validation_loss: float | None
    stopped_by: str | None
    tokens: int


def _micro_batches(examples: Sequence[Any], task: Task, size: int) -> list[Batch]:
    # Examples of like length go together, so little is padding.
    ordered = sorted(examples, key=len)
    return [task.collate(ordered[start : start + size]) for start in range(0, len(ordered), size)]


@dataclass(frozen=True)
class _Steps(Dataset[list[Batch]]):
    """This process's share of each step."""

    task: Task
    recipe: Recipe
    rows: range

    def __getitem__(self, index: int) -> list[Batch]:
        examples = [self.task.draw(index * self.recipe.batch_size + row) for row in self.rows]
        return _micro_batches(examples, self.task, self.recipe.micro_batch_size)


@contextmanager
def _loading(task: Task, recipe: Recipe, first_step: int, accelerator: Accelerator) -> Iterator[Iterator[list[Batch]]]:
    rows = range(accelerator.process_index, recipe.batch_size, accelerator.num_processes)
    loader = DataLoader(
        _Steps(task, recipe, rows),
        batch_size=None,
        sampler=range(first_step, recipe.steps),
        num_workers=recipe.data_workers,
        worker_init_fn=ignore_stop_signals,
        # With its own generator, starting it does not move the random state that a checkpoint restored.
        generator=torch.Generator(),
    )
    steps: Any = iter(loader)
    try:
        yield steps
    finally:
        # Python's own clean-up at exit would send the SIGTERM that the workers ignore, and then wait for ever.
        if recipe.data_workers:
            steps._shutdown_workers()


@torch.no_grad()
def _validate(model: Any, task: Task, recipe: Recipe, accelerator: Accelerator) -> float:
    # Sharded processes take every pass together, so each reads all the examples.
    own = slice(None) if is_sharded() else slice(accelerator.process_index, None, accelerator.num_processes)
    share = task.validation[own]
    batches = _micro_batches(share, task, recipe.micro_batch_size)
    targets = count_targets(batches, accelerator)

    # Unwrapped, a forward pass never waits for the other processes, whose shares may be shorter.
    model = (model if is_sharded() else accelerator.unwrap_model(model)).eval()
    total = torch.zeros((), device=accelerator.device)
    for batch in batches:
        with accelerator.autocast():
            total += model(**send_to_device(batch, accelerator.device), num_items_in_batch=targets).cross_entropy
    model.train()
    return float(accelerator.reduce(total, "sum"))


@dataclass(frozen=True)
class _Learner:
    """What takes the steps. `gather` must come before its state is stored."""

    model: Any
    optimizers: list[Any]
    first_step: int
    gather: Callable[[], None] = lambda: None


def _restored(model: Any, task: Task, recipe: Recipe, run: Path, accelerator: Accelerator) -> _Learner:
    optimizers = build_optimizers(model.train(), recipe)
    if not is_sharded():
        model, *optimizers = accelerator.prepare(model, *optimizers)
        return _Learner(model, optimizers, load_checkpoint(accelerator, run, task))

    from moe_core.training.sharding import Shards

    for weight in (each for each in model.parameters() if each.requires_grad):
        weight.data = weight.data.cpu()
    accelerator.print(f"The model is sharded over {accelerator.num_processes} processes.", file=sys.stderr)

    # Accelerate stores these, and is to do nothing else with them.
    accelerator._models.append(model)
    accelerator._optimizers += optimizers
    step = load_checkpoint(accelerator, run, task)
    shards = Shards(model, optimizers, recipe, accelerator.device)
    return _Learner(shards.model, shards.optimizers, step, shards.gather)


def fit(model: Any, task: Task, recipe: Recipe, run: Path) -> Outcome:
    """Train `model` in place, from the newest checkpoint in `run` if there is one."""
    accelerator, whole, home = start_accelerator(recipe, run), model, next(model.parameters()).device
    if accelerator.device.type == "cpu":
        keep_freed_memory()
    if recipe.activation_checkpointing:
        # transformers renamed this within the supported range, and warns of the old name.
        getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()

    learner = _restored(model, task, recipe, run, accelerator)
    model, optimizers, step = learner.model, learner.optimizers, learner.first_step
    if step > recipe.steps:
        raise InputError(f"{run} has already taken {step} steps. Resume it with at least that many.")

    reporter = Reporter(accelerator, recipe, run, step)
    deadline = time.monotonic() + 60 * (recipe.time_limit_minutes or float("inf"))

    def require_finite(what: str, *values: float) -> None:
        """These come from the weights after `step` steps, which may be the newest checkpoint's."""
        is_finite = all(map(math.isfinite, values))
        if step == saved_step:
            judge_checkpoint(accelerator, run, is_finite)
        if not is_finite:
            accelerator.wait_for_everyone()
            raise InputError(f"{what}. Try a lower learning_rate in a new folder.")

    def validate() -> float | None:
        if not task.validation:
            return None
        loss = _validate(model, task, recipe, accelerator)
        reporter.validated(step, loss)
        require_finite(f"The validation loss is not finite at step {step}", loss)
        return loss

    def shrink() -> bool:
        assert task.carried
        if changes := task.carried.shrink(step + 1):
            reporter.changed(step + 1, changes)
        return bool(changes)

    stopped_by, saved_step = None, step
    validation_loss = None if 0 < step < recipe.steps else validate()

    with catching_stop_signals() as asked_to_stop, _loading(task, recipe, step, accelerator) as steps:
        for batches in steps:
            targets = count_targets(batches, accelerator)
            # Sharded processes wait for one another in every layer, so one that fails cannot call the step off.
            if task.carried and not is_sharded():
                loss = accumulate_retrying(model, batches, targets, accelerator, task.carried, shrink)
            else:
                loss = accumulate(model, batches, targets, accelerator, task)
            norm = accelerator.clip_grad_norm_(model.parameters(), recipe.max_grad_norm or float("inf"))

            # With fp16, an overflowing gradient is routine: the scaler skips that step.
            require_finite(f"The loss is not finite at step {step + 1}", loss, 0 if accelerator.scaler else float(norm))

            learning_rate = recipe.learning_rate_at(step)
            take_step(optimizers, learning_rate)

            step += 1
            reporter.trained(step, loss, learning_rate, targets)

            reasons = torch.tensor([asked_to_stop.is_set(), time.monotonic() > deadline], device=accelerator.device)
            interrupted, late = accelerator.reduce(reasons.int(), "sum").tolist()
            if step < recipe.steps and (interrupted or late):
                stopped_by = "a signal" if interrupted else "the time limit"

            last = step == recipe.steps or stopped_by is not None
            if last or step % recipe.save_every == 0:
                learner.gather()
                save_checkpoint(accelerator, run, step, task)
                saved_step = step
            if last or step % recipe.validate_every == 0:
                validation_loss = validate()
            if last:
                break

    judge_checkpoint(accelerator, run, is_good=True)
    for tracker in accelerator.trackers:
        tracker.finish()
    accelerator.unwrap_model(whole, keep_fp32_wrapper=False).eval()
    if is_sharded():
        whole.to(home)
    return Outcome(step, validation_loss, stopped_by, reporter.tokens)
