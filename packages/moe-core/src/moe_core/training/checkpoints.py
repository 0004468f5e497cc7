"""Training state on disk. A checkpoint appears whole or not at all, and replaces the last once it proves good."""

import json
import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from accelerate import Accelerator
from safetensors import SafetensorError
from torch import Tensor, nn

from moe_core.devices import is_out_of_memory
from moe_core.errors import InputError, require_format
from moe_core.files import flush_to_disk
from moe_core.training.task import Task

FORMAT_VERSION = 1

# safetensors and torch.save report a file's failure in their own ways.
_FILE_ERRORS = (OSError, SafetensorError, RuntimeError)


def _saved(run: Path) -> list[Path]:
    return sorted((run / "checkpoints").glob("step-*"))


def has_checkpoint(run: Path) -> bool:
    return bool(_saved(run))


@contextmanager
def explaining_failed_writes(what: str) -> Iterator[None]:
    try:
        yield
    except _FILE_ERRORS as error:
        if is_out_of_memory(error):
            raise
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise InputError(
            f"{what} could not be written ({cause}). If the disk is full, free some space. "
            "Then --resume goes on from the last checkpoint, which is whole."
        ) from error


def save_checkpoint(accelerator: Accelerator, run: Path, step: int, task: Task) -> None:
    """Store weights, optimizers, random and carried state after `step` steps. Every process calls this."""

    def choose_weights(models: list[nn.Module], weights: list[dict[str, Tensor]], folder: str) -> None:
        left_out = {id(parameter) for parameter in task.pretrained}
        for name, parameter in models[0].named_parameters(remove_duplicate=False):
            if id(parameter) in left_out:
                del weights[0][name]
            elif not parameter.isfinite().all():
                raise InputError(f"The weights are not finite after step {step}. Try a lower learning_rate.")

    partial, subject = run / "checkpoints" / "partial", f"The checkpoint in {run}"
    try:
        with explaining_failed_writes(subject), accelerator.register_save_state_pre_hook(choose_weights):
            accelerator.save_state(str(partial))
            if task.carried:
                task.carried.save(partial)
        accelerator.wait_for_everyone()

        if accelerator.is_main_process:
            with explaining_failed_writes(subject):
                (partial / "progress.json").write_text(json.dumps({"format_version": FORMAT_VERSION, "step": step}))
                flush_to_disk(partial)
                partial.rename(partial.with_name(f"step-{step:09d}"))
    except InputError:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    accelerator.wait_for_everyone()


def judge_checkpoint(accelerator: Accelerator, run: Path, is_good: bool) -> None:
    """Keep only the newest if its weights gave a finite loss. Otherwise go back to the one before, if there is one."""
    if accelerator.is_main_process and len(saved := _saved(run)) > 1:
        for folder in saved[:-1] if is_good else saved[-1:]:
            # Under its own name, what is half removed would pass for a checkpoint.
            shutil.rmtree(discarded := folder.with_name("discarded"), ignore_errors=True)
            shutil.rmtree(folder.rename(discarded))


def load_checkpoint(accelerator: Accelerator, run: Path, task: Task) -> int:
    """Restore the newest checkpoint, if there is one, and return the number of steps done."""
    if not (saved := _saved(run)):
        return 0

    try:
        progress = json.loads((saved[-1] / "progress.json").read_text())
        require_format(f"The training state in {saved[-1]}", progress["format_version"], FORMAT_VERSION)
        accelerator.load_state(str(saved[-1]), map_location="cpu", strict=not task.pretrained)
        if task.carried:
            task.carried.load(saved[-1])
    except (*_FILE_ERRORS, EOFError, json.JSONDecodeError, pickle.UnpicklingError) as error:
        if is_out_of_memory(error) or isinstance(error, PermissionError):
            raise
        raise InputError(
            f"{saved[-1]} is damaged, or holds more than tensors and numbers, so it was not loaded. Copy it again."
        ) from error
    return int(progress["step"])
