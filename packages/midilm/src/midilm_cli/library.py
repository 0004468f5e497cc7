"""The commands for a user's own files and models."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from midilm_cli.options import Model
from moe_core_cli import options
from moe_core_cli.training import run_prepare, run_train

Data = Annotated[str, Argument(help="A folder of MIDI, a CSV or JSON Lines of captions, MidiCaps, or a Hub data set.")]

Curation = Annotated[
    Literal["none", "safe", "strict"],
    Option(
        help="safe puts volume into velocities and the pedal into durations. strict, for collections such as Lakh, "
        "also quantizes, skips files without a beat, and weights by genre."
    ),
]

_PATHS = "music, text, attention or all, separated by commas"


def describe(
    paths: Annotated[list[Path], Argument(help="MIDI files, or folders of them.")],
    seed: Annotated[int, Option(help="Another seed words the captions in another way.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Print a caption for each file: key, tempo, metre, instruments, chords, mood and length."""
    import midilm

    described, failed = 0, []
    for row in midilm.describe(*paths, seed=seed):
        if "error" in row:
            print(f"midilm: {row['file']} cannot be used: {row['error']}.", file=sys.stderr)
            failed.append(Path(row["file"]))
        else:
            print(json.dumps(row) if as_json else f"{row['file']}: {row['caption']}")
            described += 1

    # A bad file among a folder's many is only skipped.
    if not described or set(failed) & set(paths):
        raise Exit(1)


def prepare(
    data: Data, output: options.OutputFolder = None, curation: Curation = "safe", as_json: options.Json = False
) -> None:
    """Read a data set once, on all cores, for several runs of train."""
    import midilm

    run_prepare(partial(midilm.prepare, curation=curation), data, output, as_json)


def train(
    data: Data,
    output: options.OutputFolder = None,
    preset: Annotated[str | None, Option(help="Start a new model: tiny, starter, base or paper.")] = None,
    model: Model = None,
    adapt: Annotated[str | None, Option(help=f"Train only these paths, in full: {_PATHS}.")] = None,
    lora: Annotated[str | None, Option(help=f"Train only these paths, through LoRA: {_PATHS}.")] = None,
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
    import midilm

    flags: dict[str, object] = {"preset": preset, "model": model, "adapt": adapt, "lora": lora}
    flags |= {"steps": steps, "seed": seed, "save_every": save_every, "time_limit_minutes": time_limit}
    run_train(
        midilm.train, data, output, flags, assignments, dtype, as_json, config=config, resume=resume, device=device
    )


def convert(
    checkpoint: Annotated[Path, Argument(help="A PyTorch state dict in the layout of the paper's authors.")],
    output: options.OutputFolder = None,
    heads: Annotated[int | None, Option(help="Query heads, if they are not 64 wide.", min=1)] = None,
) -> None:
    """Turn the authors' checkpoint into a model folder, without running any code in it."""
    import midilm
    from moe_core.files import fresh_path

    print(midilm.convert(checkpoint, output or fresh_path(Path(f"{checkpoint.stem}-midilm")), heads))


def instruments() -> None:
    """List the instruments and groups that prompts and --instruments can name."""
    from midilm.text.instrument_words import instrument_names

    print("\n".join(instrument_names()))
