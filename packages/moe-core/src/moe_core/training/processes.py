"""The processes of a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from accelerate import Accelerator, PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import parse_flag_from_env, patch_environment

from moe_core.devices import choose_device, has_fast_bfloat16
from moe_core.errors import InputError
from moe_core.training.recipe import Recipe, split_names

# The others wait while the main process prepares a large data set.
_LONGEST_WAIT = timedelta(hours=6)

_FSDP, _SHARDED = "ACCELERATE_USE_FSDP", "MOE_CORE_SHARDED"


def start_processes(device: str | None = None) -> PartialState:
    """Join a launcher's other processes, if there are any. Alone, train on `device`."""
    if parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        raise InputError("DeepSpeed is not supported. To shard a model, launch with FSDP.")

    chosen = choose_device(device)
    processes = PartialState(cpu=chosen.type == "cpu", timeout=_LONGEST_WAIT)
    if processes.num_processes == 1:
        processes.device = chosen
    return processes


@contextmanager
def taking_over_sharding() -> Iterator[None]:
    """Under the launcher's flag Accelerate would shard in its own way, and transformers load one process's weights."""
    with patch_environment(**{_FSDP: "false", _SHARDED: str(parse_flag_from_env(_FSDP))}):
        yield


def is_sharded() -> bool:
    return parse_flag_from_env(_SHARDED) and PartialState().num_processes > 1


def for_these_processes(recipe: Recipe) -> Recipe:
    """The recipe as these processes will run it. With its precision named, it resumes alike on other hardware."""
    processes = PartialState()
    if recipe.batch_size < processes.num_processes:
        raise InputError(f"batch_size is global, so it must be at least {processes.num_processes}, one per process.")

    if is_sharded() and (recipe.batch_size % processes.num_processes or recipe.mixed_precision == "fp16"):
        raise InputError(f"A sharded run needs a batch_size that {processes.num_processes} divides, and no fp16.")

    if recipe.mixed_precision != "auto":
        return recipe
    return replace(recipe, mixed_precision="bf16" if has_fast_bfloat16(processes.device) else "no")


def start_accelerator(recipe: Recipe, run: Path) -> Accelerator:
    # Accelerate would hold a second run in this process to the first one's precision.
    AcceleratorState._reset_state()
    trackers = split_names(recipe.trackers) or None
    return Accelerator(mixed_precision=for_these_processes(recipe).mixed_precision, log_with=trackers, project_dir=run)
