"""`midilm generate`."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from midilm_cli import options as shared
from midilm_cli.outputs import Outputs
from moe_core_cli import options


def _numbered(count: int, source: Path, name: str | None) -> list[str]:
    from moe_core import InputError
    from moe_core.files import fresh_path

    folder = Path(name) if name else fresh_path(Path(f"{source.stem}-songs"))
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. With --prompts, -o names a folder.")
    return [str(folder / f"{number:04d}.mid") for number in range(1, count + 1)]


def generate(
    prompt: Annotated[str | None, Argument(help='Such as "a slow waltz in D minor for piano and cello".')] = None,
    output: options.Output = None,
    prompts: Annotated[Path | None, Option(help="A file with a prompt on each line, or a table of them.")] = None,
    key: Annotated[str | None, Option(help='Such as "D minor" or F#m.')] = None,
    tempo: Annotated[float | None, Option(help="Quarter notes a minute.")] = None,
    meter: Annotated[str | None, Option(help="Such as 6/8.")] = None,
    instruments: Annotated[str | None, Option(help="Such as piano,cello.")] = None,
    bars: Annotated[int | None, Option(help="The length. Default: 16.")] = None,
    seconds: Annotated[float | None, Option(help="The length in time, in whole bars.")] = None,
    chords: shared.Chords = None,
    form: Annotated[str | None, Option(help="Letters such as AABA, or a TOML or CSV file of sections.")] = None,
    loop: Annotated[bool, Option("--loop", help="Make the end lead back into the start.")] = False,
    grid: shared.Grid = None,
    density: shared.Density = None,
    ranges: shared.Ranges = None,
    takes: shared.Takes = None,
    free: Annotated[bool, Option("--free", help="Enforce nothing: the model alone reads the prompt.")] = False,
    audio: options.Audio = None,
    soundfont: options.Soundfont = None,
    roll: shared.Roll = None,
    stems: shared.Stems = None,
    temperature: options.Temperature = None,
    top_p: options.TopP = None,
    guidance: shared.Guidance = None,
    model: shared.Model = None,
    seed: options.Seed = None,
    row: shared.Row = 0,
    device: options.Device = None,
    dtype: options.DtypeOrInt8 = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a MIDI file for a prompt. Flags win over what the prompt says."""
    if (prompt is None) == (prompts is None) and not (form and prompt is None):
        raise BadParameter("give either a prompt in quotes or --prompts FILE")
    if prompts and (audio or roll or stems):
        raise BadParameter("--audio, --roll and --stems each name one place, so they go with one prompt")

    import midilm
    from midilm.text.prompt_lists import PromptRow, read_prompt_rows

    entries = [PromptRow(prompt or "")] if prompts is None else read_prompt_rows(prompts)
    lines = [entry.prompt for entry in entries]
    stem = "-".join(re.findall(r"\w+", lines[0].lower())[:10])[:60] or "song"
    names = [output] if prompts is None else _numbered(len(lines), prompts, output)
    outputs = [Outputs.of(name, stem, takes, audio, soundfont, roll, stems, force) for name in names]

    results = midilm.load(model, device, dtype).generate_each(
        lines,
        row_controls=[entry.controls for entry in entries],
        key=key,
        tempo=tempo,
        meter=meter,
        instruments=instruments,
        bars=bars,
        seconds=seconds,
        chords=chords,
        grid=grid,
        density=density,
        ranges=",".join(ranges) if ranges else None,
        form=form,
        loop=loop,
        free=free,
        takes=takes,
        seed=seed,
        row=row,
        temperature=temperature,
        top_p=top_p,
        guidance=guidance,
    )
    for result, place in zip(results, outputs, strict=True):
        songs = result if takes else [result]
        print(f"Understood: {'nothing is enforced with --free' if free else songs[0].controls}", file=sys.stderr)
        if form:
            print("\n".join(f"  {line}" for line in songs[0].describe_sections()), file=sys.stderr)
        place.deliver(songs, as_json)
