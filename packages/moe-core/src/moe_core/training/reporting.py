"""What a run tells its user: a progress line, a log file and any trackers."""

import json
import sys
import time
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from moe_core.files import atomic_output
from moe_core.training.checkpoints import explaining_failed_writes
from moe_core.training.recipe import Recipe

LOG_FILE = "log.jsonl"

_SECONDS_BETWEEN_LINES = 30


def read_log(run: Path) -> list[dict[str, Any]]:
    """The whole lines. A kill may have cut the last one short."""
    return [json.loads(line) for line in (run / LOG_FILE).read_text().split("\n")[:-1]]


class Reporter:
    """Reports from the main process. On a terminal the line is redrawn; elsewhere one is added now and then."""

    def __init__(self, accelerator: Accelerator, recipe: Recipe, run: Path, first_step: int) -> None:
        self.accelerator = accelerator
        self.steps = recipe.steps
        self.log_path = run / LOG_FILE
        self.first_step = first_step
        self.started = time.monotonic()
        self.printed = -float("inf")
        self.tokens = 0

        accelerator.init_trackers("trackers", config=asdict(recipe))
        if accelerator.is_main_process and self.log_path.exists():
            # Steps after the checkpoint are about to be taken again.
            kept = [json.dumps(line) + "\n" for line in read_log(run) if line["step"] <= first_step]
            with atomic_output(self.log_path, force=True) as partial:
                partial.write_text("".join(kept))

    def trained(self, step: int, loss: float, learning_rate: float, tokens: int) -> None:
        """Record that `step` steps are done."""
        self.tokens += tokens
        self._record(step, {"loss": loss, "learning_rate": learning_rate, "tokens": tokens})

        now = time.monotonic()
        if sys.stderr.isatty() or now - self.printed > _SECONDS_BETWEEN_LINES:
            self.printed, elapsed = now, now - self.started
            left = timedelta(seconds=round(elapsed / (step - self.first_step) * (self.steps - step)))
            speed = f"{self.tokens / elapsed:,.0f} tokens/s"
            self.say(f"step {step}/{self.steps}  loss {loss:.3f}  {speed}  {left} left", redrawn=True)

    def validated(self, step: int, loss: float) -> None:
        """Record the loss on held-out examples."""
        self._record(step, {"validation_loss": loss})
        self.say(f"step {step}/{self.steps}  validation loss {loss:.3f}")

    def changed(self, step: int, settings: dict[str, Any]) -> None:
        """Record settings that change from `step` on."""
        self._append(step, settings)

    def say(self, line: str, redrawn: bool = False) -> None:
        """Print to standard error."""
        if self.accelerator.is_main_process:
            terminal = sys.stderr.isatty()
            text = f"\r\033[K{line}" if terminal else line
            print(text, end="" if terminal and redrawn else "\n", file=sys.stderr, flush=True)

    def _record(self, step: int, values: dict[str, float]) -> None:
        self.accelerator.log(values, step=step)
        self._append(step, values)

    def _append(self, step: int, values: dict[str, Any]) -> None:
        if self.accelerator.is_main_process:
            with explaining_failed_writes(str(self.log_path)), self.log_path.open("a") as log:
                print(json.dumps({"step": step, **values}), file=log)
