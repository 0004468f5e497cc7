"""The options and the body of `compare`, given a package's library function."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

Variants = Annotated[
    list[str] | None,
    Option("--variant", help='Some of the study\'s, or your own, as in "wide: hidden_size=512". Repeatable.'),
]
Seeds = Annotated[int | None, Option(help="Runs of each variant. Default: 3.")]
Scale = Annotated[str | None, Option("--preset", help="tiny, starter or paper. Default: minutes a run on a CPU.")]
Devices = Annotated[str | None, Option("--device", help="Such as cpu, or cuda:0,cuda:2. Default: all GPUs.")]
Jobs = Annotated[int | None, Option(help="Runs at one time. Default: one on each device.")]
Resume = Annotated[bool, Option("--resume", help="Go on with the comparison, adding any new variants and seeds.")]


def _variants(given: list[str]) -> dict[str, Any]:
    from moe_core import InputError
    from moe_core.training.settings import parse_assignments

    variants: dict[str, Any] = {}
    for text in given:
        name, colon, assignments = text.partition(":")
        if "=" in name:
            raise InputError(
                f"A variant's settings follow its name and a colon, as in 'wide: key=value', not '{text}'."
            )
        if colon:
            variants[name.strip()] = parse_assignments(each.rstrip(",;") for each in assignments.split())
        else:
            variants |= dict.fromkeys(name.replace(",", " ").split())
    return variants


def run_compare(
    compare: Callable[..., Any],
    data: str,
    output: Path | None,
    variants: list[str] | None,
    flags: dict[str, Any],
    assignments: list[str] | None,
    as_json: bool,
    **options: Any,
) -> None:
    """`flags` are settings, or None where they were not given. `options` go to `compare` as they are."""
    from moe_core import InputError
    from moe_core.files import fresh_path
    from moe_core.training.settings import parse_assignments

    if options["resume"] and output is None:
        raise InputError("--resume needs the comparison's folder. Give it with -o.")
    folder = output or fresh_path(Path("comparison"))

    settings = parse_assignments(assignments or []) | {name: each for name, each in flags.items() if each is not None}
    result = compare(data, folder, variants=_variants(variants or []), settings=settings, **options)
    print(json.dumps({"folder": str(folder), **asdict(result)}) if as_json else result)

    if result.unfinished:
        print(f"Stopped. Runs left: {len(result.unfinished)}. Go on with --resume.", file=sys.stderr)
        raise Exit(130)
    print(f"The table, the plot and the runs are in {folder}.", file=sys.stderr)
