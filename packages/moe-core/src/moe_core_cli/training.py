"""The bodies of `prepare` and `train`, given a package's library function."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from typer import Exit


def run_prepare(prepare: Callable[..., Any], data: str, output: Path | None, as_json: bool) -> None:
    from moe_core.files import fresh_path

    report = prepare(data, output or fresh_path(Path("prepared")))
    print(report, file=sys.stderr)
    print(json.dumps(asdict(report), default=str) if as_json else report.folder)


def run_train(
    train: Callable[..., Any],
    data: str,
    output: Path | None,
    flags: dict[str, Any],
    assignments: list[str] | None,
    dtype: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """`flags` are settings, or None where they were not given. `options` go to `train` as they are."""
    from accelerate import PartialState

    from moe_core import InputError
    from moe_core.files import fresh_path
    from moe_core.training.settings import mixed_precision_for, parse_assignments

    if options["resume"] and output is None:
        raise InputError("--resume needs the run's folder. Give it with -o.")
    run = output or fresh_path(Path("run"))

    flags = flags | {"mixed_precision": dtype and mixed_precision_for(dtype)}
    given = {name: value for name, value in flags.items() if value is not None}
    outcome = train(data, run, settings=parse_assignments(assignments or []) | given, **options)

    if PartialState().is_main_process:
        if outcome.stopped_by:
            print(f"Stopped by {outcome.stopped_by} after {outcome.steps} steps. Go on with --resume.", file=sys.stderr)
        print(json.dumps({"run": str(run), **asdict(outcome)}) if as_json else run)
    PartialState().destroy_process_group()
    if outcome.stopped_by == "a signal":
        raise Exit(130)
