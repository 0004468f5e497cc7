"""A subject whose training is a wait, and whose score follows from its settings."""

import json
import time
from pathlib import Path

from moe_core import InputError
from moe_core.comparing import Study, Subject
from moe_core.signals import catching_stop_signals
from moe_core.training import Outcome


def train(data, run, resume, device, settings):
    run.mkdir(parents=True, exist_ok=True)
    (run / "settings.toml").write_text(json.dumps(settings))
    if settings["size"] < 0:
        raise InputError("size must not be negative.")

    with catching_stop_signals() as asked_to_stop:
        with (run / "attempts").open("a") as file:
            print("resumed" if resume else "started", file=file)
        while Path(data, "hold").exists():
            if asked_to_stop.is_set():
                return Outcome(1, None, "a signal", 10)
            time.sleep(0.02)
    return Outcome(2, 1.0, None, 20)


def measure(run, device, shared):
    settings = json.loads((run / "settings.toml").read_text())
    return {"score": settings["size"] + settings["seed"] ** 2, "absent": None}


STUDY = Study(
    lambda shared: {"small": {"size": 1}, "large": {"size": 10 * shared["steps"]}}, {"preset": "toy", "steps": 1}
)
SUBJECT = Subject(__name__, {"sizes": STUDY}, {"size": int, "steps": int}, train, measure)
