"""The commands that train and judge a model."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from moe_core_cli import comparing, options
from moe_core_cli.training import run_train

Data = Annotated[str, Argument(help="A folder for each class, an audiofolder, a manifest, or a Hub data set.")]
Where = Annotated[str, Option(help='Only some rows, as in "source=esc10|fsdd,commercial=yes".')]
Results = Annotated[Path | None, Option("--output", "-o", help="A new folder for results.json and the figures.")]

_PATHS = "adapter, experts, router, llm or all, separated by commas"


def train(
    data: Data,
    output: options.OutputFolder = None,
    preset: options.Preset = None,
    model: options.BaseModel = None,
    where: Where = "",
    adapt: Annotated[str | None, Option(help=f"Train these in full: {_PATHS}. Default: adapter.")] = None,
    lora: Annotated[str | None, Option(help=f"Train these through LoRA: {_PATHS}.")] = None,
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
    import audio_moe_adapter

    flags: dict[str, object] = {"preset": preset, "model": model, "where": where or None, "adapt": adapt, "lora": lora}
    flags |= {"steps": steps, "seed": seed, "save_every": save_every, "time_limit_minutes": time_limit}
    running = {"config": config, "resume": resume, "device": device}
    run_train(audio_moe_adapter.train, data, output, flags, assignments, dtype, as_json, **running)


def compare(
    data: Data,
    output: options.OutputFolder = None,
    variants: comparing.Variants = None,
    seeds: comparing.Seeds = None,
    preset: comparing.Scale = None,
    where: Where = "",
    steps: options.Steps = None,
    resume: comparing.Resume = False,
    config: options.Config = None,
    assignments: options.Assignments = None,
    device: comparing.Devices = None,
    jobs: comparing.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Train variants under one budget: moe, dense, no-balance, 4-of-16, 1-of-8, 2-of-4, half-width, double-width."""
    import audio_moe_adapter

    flags = {"preset": preset, "where": where or None, "steps": steps}
    running = {"seeds": seeds, "resume": resume, "config": config, "device": device, "jobs": jobs}
    comparing.run_compare(audio_moe_adapter.compare, data, output, variants, flags, assignments, as_json, **running)


def _deliver(measure: Callable[[], Any], output: Path | None, as_json: bool) -> None:
    from audio_moe_adapter.data.preparing import report_skipped
    from audio_moe_adapter.judging.saving import check_folder, save_predictions, save_results

    if output:
        check_folder(output)
    result = measure()
    report_skipped(result.skipped, "--json lists them")
    print(json.dumps(asdict(result)) if as_json else result, flush=True)
    if output:
        print(f"The results and figures are in {save_results(result, output)}.", file=sys.stderr)
    elif getattr(result, "predictions", None) and not as_json:
        print(f"The predictions are in {save_predictions(result)}.", file=sys.stderr)


def evaluate(
    data: Annotated[str, Argument(help="Data as for train, or the files of MMAU or VoiceBench.")],
    model: options.Model = "starter",
    split: Annotated[str | None, Option(help="Default: test, else validation, else all not trained on.")] = None,
    where: Where = "",
    question: Annotated[str, Option("--question", "-q", help="For rows that have none.")] = "",
    shots: Annotated[int, Option(help="Answered examples to show before each question.")] = 0,
    against: Annotated[str, Option(help="Baselines: probe, shuffled, text or cascade, separated by commas.")] = "",
    limit: Annotated[int | None, Option(help="Score a random sample of this many.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest reply. Default: well over the answers.")] = None,
    output: Results = None,
    seed: options.Seed = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    as_json: options.Json = False,
) -> None:
    """Print accuracy, recall and confusions, word error rate, and the misjudged files."""
    import audio_moe_adapter

    rows = {"split": split, "where": where, "limit": limit, "seed": seed or 0}
    asking = {"question": question, "shots": shots, "against": against, "max_new_tokens": max_new_tokens}
    _deliver(lambda: audio_moe_adapter.load(model, device, dtype).evaluate(data, **rows, **asking), output, as_json)


def analyze(
    data: Data,
    model: options.Model = "starter",
    where: Where = "",
    rounds: Annotated[int, Option(help="Independent measurements, for the error bars.")] = 8,
    batch_size: Annotated[int, Option(help="Clips in each gradient.")] = 6,
    output: Annotated[Path | None, Option("--output", "-o", help="A new folder. Default: a fresh name.")] = None,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Show which experts each domain uses, and how the domains' gradients agree."""
    import audio_moe_adapter
    from moe_core.files import fresh_path

    sampling = {"where": where, "rounds": rounds, "batch_size": batch_size, "seed": seed or 0}
    folder = output or fresh_path(Path("analysis"))
    _deliver(lambda: audio_moe_adapter.load(model, device).analyze(data, **sampling), folder, as_json)
