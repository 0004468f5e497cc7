"""The commands that plan, train and judge a model."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from dsmr_cli import memory as shaping
from moe_core_cli import comparing, options
from moe_core_cli.training import run_prepare, run_train

Data = Annotated[str, Argument(help="A folder of MIDI, MAESTRO as downloaded, a table of files, or a Hub data set.")]

_PATHS = "long, short or all, separated by commas"


def plan(
    memory: shaping.Memory = None,
    model: Annotated[str | None, Option(help="A folder, a Hub id or starter. Default: starter.")] = None,
    preset: Annotated[str | None, Option(help="Plan for tiny, starter or paper instead of a model.")] = None,
    schedule: shaping.Schedule = None,
    budget: shaping.Budget = None,
    long_horizon: shaping.LongHorizon = None,
    long_layers: shaping.LongLayers = None,
    placement: shaping.Placement = None,
    seed: options.Seed = None,
    cached_share: shaping.CachedShare = None,
    long_fp32: shaping.LongFp32 = None,
    device: options.Device = None,
    dtype: options.DtypeOrInt8 = None,
    as_json: options.Json = False,
) -> None:
    """Print each layer's horizon in tokens, minutes and bytes."""
    import dsmr
    from dsmr.model.configuration import horizons_text

    shape = {"memory": memory, "schedule": schedule, "cached_share": cached_share, "long_layers_in_fp32": long_fp32}
    placing = {"long_horizon": long_horizon, "long_layers": long_layers, "placement": placement, "placement_seed": seed}
    layers = dsmr.plan(model, preset=preset, device=device, dtype=dtype, budget=budget, **shape, **placing)
    if as_json:
        print("\n".join(json.dumps(asdict(layer)) for layer in layers))
        return

    print(f"{'layer':>5} {'tokens':>10} {'minutes':>8} {'bytes':>14}")
    for layer in layers:
        print(f"{layer.layer:>5} {layer.tokens:>10,} {layer.minutes:>8.1f} {layer.bytes:>14,}")
    print(f"{'all':>5} {sum(each.tokens for each in layers):>10,} {'':>8} {sum(each.bytes for each in layers):>14,}")
    print(f"As a list: --schedule {horizons_text([each.tokens for each in layers])}", file=sys.stderr)


def prepare(data: Data, output: options.OutputFolder = None, as_json: options.Json = False) -> None:
    """Read a data set once, on all cores, for several runs of train."""
    import dsmr

    run_prepare(dsmr.prepare, data, output, as_json)


def train(
    data: Data,
    output: options.OutputFolder = None,
    preset: options.Preset = None,
    model: options.BaseModel = None,
    schedule: shaping.Schedule = None,
    adapt: Annotated[str | None, Option(help=f"Train only these layers, in full: {_PATHS}.")] = None,
    lora: Annotated[str | None, Option(help=f"Train only these layers, through LoRA: {_PATHS}.")] = None,
    steps: options.Steps = None,
    save_every: options.SaveEvery = None,
    time_limit: options.TimeLimit = None,
    resume: options.Resume = False,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
    dtype: options.TrainingDtype = None,
    as_json: options.Json = False,
) -> None:
    """Train a model, or by default fine-tune the starter. The output folder is then a valid --model."""
    import dsmr

    flags: dict[str, object] = {"preset": preset, "model": model, "schedule": schedule, "adapt": adapt, "lora": lora}
    flags |= {"steps": steps, "seed": seed, "save_every": save_every, "time_limit_minutes": time_limit}
    run_train(dsmr.train, data, output, flags, assignments, dtype, as_json, config=config, resume=resume, device=device)


def compare(
    data: Data,
    output: options.OutputFolder = None,
    variants: comparing.Variants = None,
    seeds: comparing.Seeds = None,
    preset: comparing.Scale = None,
    steps: options.Steps = None,
    resume: comparing.Resume = False,
    config: options.Config = None,
    assignments: options.Assignments = None,
    device: comparing.Devices = None,
    jobs: comparing.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Train a model on each schedule under one budget, and tabulate perplexity, recall, memory and speed.

    The variants are two-scale, reverse, uniform, full, binary, perceiver, three-row, three-even, three-random and
    no-memory.
    """
    import dsmr

    flags = {"preset": preset, "steps": steps}
    running = {"seeds": seeds, "resume": resume, "config": config, "device": device, "jobs": jobs}
    comparing.run_compare(dsmr.compare, data, output, variants, flags, assignments, as_json, **running)


def evaluate(
    paths: Annotated[list[Path], Argument(help="MIDI files, or folders of them.")],
    split: Annotated[str | None, Option(help="Only the files that a table beside them puts in this split.")] = None,
    themes: Annotated[int | None, Option(help="Also test how well an opening is recalled this many tokens on.")] = None,
    model: options.Model = "starter",
    memory: shaping.Memory = None,
    schedule: shaping.Schedule = None,
    cached_share: shaping.CachedShare = None,
    long_fp32: shaping.LongFp32 = None,
    device: options.Device = None,
    dtype: options.DtypeOrInt8 = None,
    as_json: options.Json = False,
) -> None:
    """Print perplexity, the loss per note, and the loss by position in the piece."""
    import dsmr

    shape = {"memory": memory, "schedule": schedule, "cached_share": cached_share, "long_layers_in_fp32": long_fp32}
    result = dsmr.load(model, device, dtype, **shape).evaluate(*paths, split=split, themes=themes)
    for name, reason in result.skipped.items():
        print(f"dsmr: {name} cannot be used: {reason}.", file=sys.stderr)
    print(json.dumps(asdict(result)) if as_json else result)

    # A bad file among a folder's many is only skipped.
    if set(map(Path, result.skipped)) & set(paths):
        raise Exit(1)
