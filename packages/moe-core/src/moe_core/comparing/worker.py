"""One run, in a process of its own, so that its peak memory is its own. It saves and stops when its input closes."""

import json
import os
import shutil
import signal
import sys
import threading
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from moe_core.comparing.results import SCORES_FILE
from moe_core.comparing.studies import Scores, Subject
from moe_core.devices import peak_bytes
from moe_core.errors import InputError
from moe_core.files import atomic_output
from moe_core.training.settings import SETTINGS_FILE

_TRAINED = "trained.json"


def _stop_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGTERM)


def _clock(device: torch.device) -> float:
    """On a CPU, only the time that this process had its cores counts, since runs share the machine."""
    return time.process_time() / torch.get_num_threads() if device.type == "cpu" else time.perf_counter()


def _store(scores: Scores, path: Path) -> None:
    with atomic_output(path) as partial:
        partial.write_text(json.dumps(scores), "utf-8")


def _train(subject: Subject, job: dict[str, Any], run: Path) -> Scores:
    resume = (run / SETTINGS_FILE).exists()
    if not resume:
        # Whatever is there was left by an attempt that never reached its first step.
        shutil.rmtree(run, ignore_errors=True)

    device = torch.device(job["device"])
    start = _clock(device)
    outcome = subject.train(job["data"], run, resume=resume, device=job["device"], settings=job["settings"])
    if outcome.stopped_by:
        sys.exit(130)

    return {
        "validation_loss": outcome.validation_loss,
        "tokens_per_second": outcome.tokens / (_clock(device) - start) or None,
        "peak_mb": peak_bytes(device) / 1e6 if outcome.tokens else None,
    }


def main() -> None:
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_with_input, daemon=True).start()
    subject, run = import_module(job["module"]).SUBJECT, Path(job["run"])

    if not (run / _TRAINED).exists():
        _store(_train(subject, job, run), run / _TRAINED)
    measured = subject.measure(run, job["device"], job["shared"], **job["options"])
    _store(measured | json.loads((run / _TRAINED).read_text("utf-8")), run / SCORES_FILE)
    shutil.rmtree(run / "checkpoints", ignore_errors=True)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(" ".join(str(error).splitlines()))
