"""The commands that judge and compare models."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from midilm_cli.library import Data
from midilm_cli.options import Guidance, Model
from moe_core_cli import comparing, options

Captions = Annotated[
    str | None, Option(help="A table with MidiCaps' fields, or a .txt of prompts. For models, by default 96 of ours.")
]

_SKIPS_SHOWN = 5


def evaluate(
    model: Annotated[list[str] | None, Option(help="A folder, a Hub id or starter. Repeatable.")] = None,
    midi: Annotated[list[Path] | None, Option(help="A folder of any system's files. Repeatable.")] = None,
    captions: Captions = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A new folder for the report and the songs.")] = None,
    seeds: Annotated[int, Option(help="Songs that a model writes for each caption.")] = 10,
    limit: Annotated[int | None, Option(help="Captions to use. Default: 96 for models, and all for folders.")] = None,
    free: Annotated[bool | None, Option("--free/--enforced", help="Only this mode. Default: both.")] = None,
    bars: Annotated[int | None, Option(help="The songs' length. Default: 16.")] = None,
    real: Annotated[Path | None, Option(help="Real music to measure against. Default: the table's files.")] = None,
    training: Annotated[str | None, Option(help="The training data, to search for copied passages.")] = None,
    clap: Annotated[bool, Option("--clap", help="Also judge the rendered sound with CLAP.")] = False,
    clap_model: Annotated[str | None, Option(help="Other CLAP weights than the paper's.")] = None,
    clamp3: Annotated[Path | None, Option(help="A clone of CLaMP 3, to judge with that too.")] = None,
    clamp3_python: Annotated[Path | None, Option(help="The python of CLaMP 3's environment.")] = None,
    temperature: options.Temperature = None,
    top_p: options.TopP = None,
    guidance: Guidance = None,
    seed: Annotated[int, Option(help="The first seed.")] = 0,
    device: options.Device = None,
    dtype: options.DtypeOrInt8 = None,
    as_json: options.Json = False,
) -> None:
    """Score models and folders of MIDI as the paper does: tempo, key, metre, instruments, compression and more."""
    import midilm

    result = midilm.evaluate(
        model,
        midi=midi,
        captions=captions,
        output=output,
        seeds=seeds,
        seed=seed,
        limit=limit,
        free=free,
        real=real,
        training=training,
        clap=clap_model or clap,
        clamp3=clamp3,
        clamp3_python=clamp3_python,
        device=device,
        dtype=dtype,
        bars=bars,
        temperature=temperature,
        top_p=top_p,
        guidance=guidance,
    )
    for name, reason in list(result.skipped.items())[:_SKIPS_SHOWN]:
        print(f"midilm: left out {name}: {reason}.", file=sys.stderr)
    if len(result.skipped) > _SKIPS_SHOWN:
        print(f"midilm: left out {len(result.skipped):,} in all; --json lists them.", file=sys.stderr)

    print(json.dumps(result.as_dict()) if as_json else result)
    if output:
        print(f"The report is {output / 'report.html'}.", file=sys.stderr)


def analyze(
    data: Data,
    model: Model = None,
    output: options.OutputFolder = None,
    pieces: Annotated[int, Option(help="Windows of music to run the model on.")] = 32,
    seed: Annotated[int, Option(help="Another seed takes other windows.")] = 0,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Draw how each kind of token is routed, each layer's expert loads, and attention maps."""
    import midilm
    from moe_core.files import fresh_path

    folder = output or fresh_path(Path("analysis"))
    result = midilm.analyze(data, model, output=folder, pieces=pieces, seed=seed, device=device)
    print(json.dumps(asdict(result)) if as_json else result)
    print(f"The results and figures are in {folder}.", file=sys.stderr)


def listen(
    folders: Annotated[list[Path], Argument(help="A folder of MIDI files for each system, as evaluate takes them.")],
    captions: Annotated[str, Option(help="The table or the prompts that the files were made for.")],
    ratings: Annotated[str, Option(help="The file that ratings are added to.")] = "ratings.jsonl",
    limit: Annotated[int, Option(help="Captions to rate. Each is heard once for each system.")] = 10,
    seconds: Annotated[float, Option(help="The longest clip.")] = 30,
    soundfont: options.Soundfont = None,
    port: options.Port = None,
    browser: options.Browser = True,
) -> None:
    """Serve a blind listening test: clips in shuffled order, each rated from 1 to 5."""
    from moe_core.errors import require_modules

    require_modules("The listening test", "fastapi", "uvicorn")
    from midilm.listening.server import run_test

    run_test(
        folders,
        captions,
        Path(ratings),
        limit=limit,
        seconds=seconds,
        soundfont=soundfont,
        port=port,
        open_browser=browser,
    )


def mos(
    ratings: Annotated[list[Path], Argument(help="Files that listen has written.")], as_json: options.Json = False
) -> None:
    """Print a listening test's mean opinion scores, with their intervals."""
    import midilm

    result = midilm.mos(*ratings)
    print(json.dumps(asdict(result)) if as_json else result)


def compare(
    data: Data,
    output: options.OutputFolder = None,
    study: Annotated[str | None, Option(help="ablations (the default), tokens or adaptation.")] = None,
    variants: comparing.Variants = None,
    seeds: comparing.Seeds = None,
    preset: comparing.Scale = None,
    model: Annotated[str | None, Option(help="For adaptation: a folder, a Hub id or starter.")] = None,
    known: Annotated[str | None, Option(help="Music like the model's own, to measure what it forgets.")] = None,
    steps: options.Steps = None,
    resume: comparing.Resume = False,
    config: options.Config = None,
    assignments: options.Assignments = None,
    device: comparing.Devices = None,
    jobs: comparing.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Train variants under one budget over several seeds, and write a table and a plot.

    ablations: full, no-isolation, no-experts, neither. tokens: bars, remi+. adaptation: music, text, alignment.
    """
    import midilm

    flags = {"preset": preset, "model": model, "steps": steps}
    running = {"study": study, "seeds": seeds, "known": known, "resume": resume, "config": config}
    comparing.run_compare(
        midilm.compare, data, output, variants, flags, assignments, as_json, device=device, jobs=jobs, **running
    )
