"""`compare`: the runs of a plan, spread over the devices at hand."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

from moe_core.comparing.plan import PLAN_FILE, Plan, Run, Variants
from moe_core.comparing.results import SCORES_FILE, Comparison, gather
from moe_core.comparing.studies import Subject
from moe_core.corpus.locating import locate
from moe_core.corpus.prepared import is_prepared
from moe_core.devices import choose_device
from moe_core.errors import InputError, require_modules
from moe_core.files import PathLike, alone_in, is_unused, user_path
from moe_core.signals import catching_stop_signals
from moe_core.training.settings import Settings, plain_settings, read_settings

_SECONDS_BETWEEN_LOOKS = 0.2


def device_slots(device: str | None, jobs: int | None) -> list[str]:
    """The device of each run that goes on at one time. By default that is one on each GPU, or one on the CPU."""
    if jobs is not None and jobs < 1:
        raise InputError(f"The number of jobs is at least 1, not {jobs}.")
    if device in (None, "auto", "cuda") and torch.cuda.is_available():
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    else:
        devices = [str(choose_device(name.strip())) for name in (device or "cpu").split(",")]
    return [devices[slot % len(devices)] for slot in range(jobs or len(devices))]


def _log_of(run: Run, folder: Path) -> Path:
    return run.folder(folder).with_suffix(".log")


def _start(job: dict[str, Any], log: Path, threads: int) -> subprocess.Popen[bytes]:
    log.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "moe_core.comparing.worker"]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}

    # In a group of its own, a run hears of Ctrl-C once, from us. A second signal would end it unsaved.
    with log.open("ab") as file:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=file, stderr=file, env=environment, process_group=0
        )
    assert process.stdin
    process.stdin.write(json.dumps(job).encode() + b"\n")
    process.stdin.flush()
    return process


def _failure(run: Run, folder: Path, status: int) -> InputError:
    log = _log_of(run, folder)
    last_words = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
    cause = last_words if status > 0 else f"It was ended by signal {-status}, perhaps for lack of memory."
    return InputError(f"The run '{run}' failed. {cause} Its log is {log}.")


def _work_through(subject: Subject, plan: Plan, data: str, folder: Path, slots: list[str]) -> None:
    waiting = [run for run in plan.runs if not (run.folder(folder) / SCORES_FILE).exists()]
    done, threads = len(plan.runs) - len(waiting), max(1, torch.get_num_threads() // len(slots))
    busy: dict[int, tuple[Run, subprocess.Popen[bytes]]] = {}

    with catching_stop_signals() as asked_to_stop:
        try:
            while (waiting or busy) and not asked_to_stop.wait(_SECONDS_BETWEEN_LOOKS):
                for slot, (run, process) in list(busy.items()):
                    if process.poll():
                        raise _failure(run, folder, process.returncode)
                    if process.returncode == 0:
                        busy.pop(slot)[1].communicate()
                        done += 1
                        print(f"Finished {run} ({done} of {len(plan.runs)}).", file=sys.stderr, flush=True)

                for slot in [slot for slot in range(len(slots)) if slot not in busy][: len(waiting)]:
                    run = waiting.pop(0)
                    job = {"module": subject.module, "data": data, "run": str(run.folder(folder))}
                    settings = plan.settings | plan.variants[run.variant] | {"seed": run.seed}
                    more = {
                        "device": slots[slot],
                        "settings": settings,
                        "shared": plan.settings,
                        "options": plan.options,
                    }
                    busy[slot] = run, _start(job | more, _log_of(run, folder), threads)
                    print(f"Started {run} on {slots[slot]}.", file=sys.stderr, flush=True)
        finally:
            for _, process in busy.values():
                process.communicate()


def compare(
    subject: Subject,
    data: PathLike,
    output: PathLike,
    *,
    study: str | None = None,
    variants: Variants | None = None,
    seeds: int | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    device: str | None = None,
    jobs: int | None = None,
    options: dict[str, Any] | None = None,
    settings: Settings | None = None,
    **more_settings: Any,
) -> Comparison:
    """Train each variant with each seed, score the runs, and write a table and a plot into the folder `output`.

    `variants` names some of the study's, or maps new names to their settings. The other settings are `train`'s, and
    hold for all runs. `resume` goes on where a comparison stopped, and may add variants and seeds.
    """
    require_modules("Comparing", "scipy", "matplotlib")
    folder, slots = user_path(output).resolve(), device_slots(device, jobs)
    given = (read_settings(user_path(config)) if config else {}) | (settings or {}) | more_settings
    given = plain_settings(given | {"data": data})
    source = given.pop("data")

    if resume:
        plan = Plan.resume(subject, folder, study, source, given, options or {})
    elif not is_unused(folder):
        resuming = ", or go on with that comparison with --resume" if (folder / PLAN_FILE).exists() else ""
        raise InputError(f"{output} is already in use. Choose a new folder{resuming}.")
    else:
        plan = Plan.start(subject, study, source, given, options or {})
    plan = plan.including(subject, variants, seeds, folder)

    if subject.prepare and not is_prepared(user_path(source)):
        if not is_prepared(folder / "prepared"):
            print(subject.prepare(source, folder / "prepared"), file=sys.stderr)
        source = str(folder / "prepared")
    locate(source)

    with alone_in(folder):
        plan.save(folder)
        _work_through(subject, plan, source, folder, slots)
        comparison = gather(plan, folder)
        comparison.save(folder)
    return comparison
