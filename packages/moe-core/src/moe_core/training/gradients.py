"""One step's gradient, over micro-batches and processes."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor

from moe_core.conventions import IGNORED_LABEL
from moe_core.devices import is_out_of_memory
from moe_core.errors import InputError
from moe_core.training.task import Batch, Carried, Task


def count_targets(batches: list[Batch], accelerator: Accelerator) -> int:
    """The tokens that all processes predict."""
    targets = (batch["next_ids"] if "next_ids" in batch else batch["labels"][:, 1:] for batch in batches)
    own = sum(int((each != IGNORED_LABEL).sum()) for each in targets)
    return int(accelerator.reduce(torch.tensor(own, device=accelerator.device), "sum"))


def _backward(model: Any, inputs: dict[str, Any], targets: int, accelerator: Accelerator) -> Tensor:
    with accelerator.autocast():
        output = model(**send_to_device(inputs, accelerator.device), num_items_in_batch=targets)
    # Processes average their gradients, but these shares must add up.
    accelerator.backward(output.loss * accelerator.num_processes)
    return output.cross_entropy.detach()


def accumulate(model: Any, batches: list[Batch], targets: int, accelerator: Accelerator, task: Task) -> float:
    """Leave the whole batch's gradient in the model, and return its cross-entropy."""
    total = torch.zeros((), device=accelerator.device)
    for batch in batches:
        # A sharded model has no such method: holding its gradients back would hold them whole.
        with nullcontext() if batch is batches[-1] else getattr(model, "no_sync", nullcontext)():
            total += _backward(model, task.carried.inputs(batch) if task.carried else batch, targets, accelerator)
    return float(accelerator.reduce(total, "sum"))


def accumulate_retrying(
    model: Any,
    batches: list[Batch],
    targets: int,
    accelerator: Accelerator,
    carried: Carried,
    shrink: Callable[[], bool],
) -> float:
    """Like `accumulate`, but when any process runs out of memory, all `shrink` and start the step again.

    Gradients are exchanged only once all have finished: a process that failed earlier would leave the others waiting.
    """
    while True:
        total, failures = totals = torch.zeros(2, device=accelerator.device)
        try:
            with accelerator.no_sync(model):
                for batch in batches:
                    total += _backward(model, carried.inputs(batch), targets, accelerator)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            failures += 1

        loss, failed = accelerator.reduce(totals, "sum").tolist()
        if not failed:
            break
        model.zero_grad()
        if not shrink():
            raise InputError("A step does not fit in memory even with no horizons. Lower micro_batch_size.")

    if accelerator.num_processes > 1:
        for parameter in (each for each in model.parameters() if each.grad is not None):
            parameter.grad = accelerator.reduce(parameter.grad, "mean")
    return loss
