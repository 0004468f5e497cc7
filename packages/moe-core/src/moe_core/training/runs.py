"""What every package's `train` does around the loop: settle the settings, find the data, and leave a model."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from accelerate import PartialState

from moe_core.corpus.locating import locate
from moe_core.corpus.prepared import is_prepared
from moe_core.errors import InputError
from moe_core.files import PARTIAL, PathLike, alone_in, is_unused, user_path
from moe_core.loading import without_progress_bars
from moe_core.shipped import ShippedCheckpoints, resolve_moved_model
from moe_core.training.adaptation import export_model
from moe_core.training.inventory import INVENTORY_FILE, check_inventory, save_inventory
from moe_core.training.loop import Outcome, Task, fit
from moe_core.training.origin import ORIGIN_DIRECTORY
from moe_core.training.processes import start_processes, taking_over_sharding
from moe_core.training.recipe import Recipe
from moe_core.training.settings import (
    SETTINGS_FILE,
    Settings,
    check_settings,
    is_relocated,
    plain_settings,
    read_settings,
    reject_replaced_settings,
    resumed_settings,
    save_settings,
)

_SOURCES = {"data": str, "preset": str, "model": str}
_LORA_LEARNING_RATE = 2e-3


def from_settings(kind: Any, settings: Settings) -> Any:
    """The dataclass `kind`, from those settings that are its fields."""
    return kind(**{member.name: settings[member.name] for member in fields(kind) if member.name in settings})


@dataclass(frozen=True)
class Trainable:
    """What one package's `train` takes. `shape` has the config's settings, and `settings` the types of all.

    `recipes` are by preset, and `fine_tuning` is for a run without one. Only `adjustable` settings of the shape can
    change in a trained model. A run with neither `preset` nor `model` fine-tunes the default of `shipped`.
    `replaced_settings` maps each removed setting to its successor.
    """

    shape: Mapping[str, Any]
    settings: Mapping[str, Any]
    recipes: Mapping[str, Settings]
    fine_tuning: Settings
    adjustable: Collection[str]
    shipped: ShippedCheckpoints
    replaced_settings: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def opened(
        self, run: Path, given: Settings, config: PathLike | None, resume: bool, device: str | None
    ) -> Iterator[Settings]:
        """Take the folder `run`, and yield `given` over the file `config` over the recipe. Every process calls this."""
        processes = start_processes(device)
        given = plain_settings((read_settings(user_path(config)) if config else {}) | given)
        reject_replaced_settings(given, self.replaced_settings)
        check_settings(given, {**_SOURCES, **self.settings})
        settings = self._resume_settings(run, given) if resume else self._new_settings(run, given)

        if not resume:
            # Where only the main process looked for it, the others would fail without a reason.
            locate(settings["data"])

        # A GPU would wait for its examples. Elsewhere than on Linux, a worker would first run the user's script again.
        if processes.device.type == "cuda" and sys.platform == "linux":
            settings = {"data_workers": 1} | settings

        # No process may fill the folder before all have found it free.
        processes.wait_for_everyone()
        holding = _holding(run, None if resume else settings) if processes.is_main_process else nullcontext()
        with holding, taking_over_sharding():
            yield settings

    def _resume_settings(self, run: Path, given: Settings) -> Settings:
        """Return the stored settings with `given`, in which `data` and `model` may have moved."""
        stored = resumed_settings(run, {}, self.replaced_settings)
        relocated = {}
        if is_relocated(stored["data"], given["data"]):
            relocated["data"] = given["data"]

        if stored_model := stored.get("model"):
            model: str = given.get("model") or stored_model
            if self.shipped.resolve_stored(model) == self.shipped.resolve_stored(stored_model):
                relocated["model"] = resolve_moved_model(stored_model, run)
            elif is_relocated(stored_model, model) and not os.path.exists(stored_model):
                relocated["model"] = model

        remaining = {key: value for key, value in given.items() if key not in relocated}
        return resumed_settings(run, remaining, self.replaced_settings) | relocated

    def _new_settings(self, run: Path, given: Settings) -> Settings:
        if not is_unused(run):
            resuming = ", or go on with that run with --resume" if (run / SETTINGS_FILE).exists() else ""
            raise InputError(f"{run} is already in use. Choose a new folder{resuming}.")
        if "preset" in given and "model" in given:
            raise InputError("--preset starts a new model and --model goes on from a trained one. Give only one.")
        if "preset" in given:
            return self.recipes.get(given["preset"], {}) | given
        if refused := sorted(given.keys() & self.shape.keys() - set(self.adjustable)):
            raise InputError(f"{refused[0]} cannot change in a trained model. Start a new one with --preset.")

        for_lora = {"learning_rate": _LORA_LEARNING_RATE} if given.get("lora") else {}
        model = self.shipped.resolve_stored(given.get("model", self.shipped.default_name))
        return self.fine_tuning | for_lora | given | {"model": model}


@contextmanager
def _holding(run: Path, new_settings: Settings | None) -> Iterator[None]:
    """A new run can be resumed from here on. One that fails before it has stored anything else frees its folder."""
    existed = run.exists()
    try:
        with alone_in(run):
            for leftover in run.glob(f"{PARTIAL}*"):
                shutil.rmtree(leftover, ignore_errors=True)
                leftover.unlink(missing_ok=True)
            if new_settings:
                save_settings(run, new_settings)
            yield
    except Exception:
        initial_names = {SETTINGS_FILE, ORIGIN_DIRECTORY, INVENTORY_FILE}
        if new_settings and run.is_dir() and {path.name for path in run.iterdir()} <= initial_names:
            shutil.rmtree(run / ORIGIN_DIRECTORY, ignore_errors=True)
            (run / INVENTORY_FILE).unlink(missing_ok=True)
            (run / SETTINGS_FILE).unlink(missing_ok=True)
            if not existed:
                run.rmdir()
        raise


def prepared_folder(data: str, run: Path, prepare: Callable[[str, Path], object]) -> Path:
    """`data` if it is prepared, or else a prepared copy inside the run."""
    processes, directory = PartialState(), user_path(data) if is_prepared(user_path(data)) else run / "prepared"
    if processes.is_main_process:
        check_inventory(run, data, run / "prepared")
        is_new = not is_prepared(directory) or (directory != run / "prepared" and not (run / INVENTORY_FILE).exists())
        if not is_prepared(directory):
            print(prepare(data, directory), file=sys.stderr)
        if is_new:
            save_inventory(run, data)
    processes.wait_for_everyone()
    return directory


def complete_run(model: Any, processor: Any, task: Task, recipe: Recipe, run: Path, settings: Settings) -> Outcome:
    """Store the settings, train, and make `run` a model folder."""
    is_main = PartialState().is_main_process
    if is_main:
        # The sources are resolved already: a shipped name must not become a directory that has appeared since.
        save_settings(run, plain_settings(settings) | {key: settings[key] for key in _SOURCES if key in settings})
    outcome = fit(model, task, recipe, run)

    if is_main:
        with without_progress_bars():
            export_model(model, processor, run)
    return outcome
