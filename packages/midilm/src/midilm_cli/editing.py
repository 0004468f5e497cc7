"""`midilm continue`, `accompany` and `infill`."""

import sys
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from midilm_cli import options as shared
from midilm_cli.outputs import Outputs
from moe_core_cli import options


def _edit(
    file: Path,
    method: str,
    outcome: str,
    particulars: dict[str, Any],
    *,
    output: options.Output = None,
    prompt: shared.Prompt = "",
    mapping: shared.Map = None,
    key: shared.Key = None,
    chords: shared.Chords = None,
    grid: shared.Grid = None,
    density: shared.Density = None,
    ranges: shared.Ranges = None,
    takes: shared.Takes = None,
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
    import midilm

    song = midilm.read(file, mapping)
    outputs = Outputs.of(output, f"{file.stem}-{outcome}", takes, audio, soundfont, roll, stems, force)
    tracks = (name if name.casefold() == each else f"{name} ({each})" for name, each in song.tracks.items())
    print(f"Tracks: {', '.join(tracks)}", file=sys.stderr)

    controls = {"key": key, "chords": chords, "grid": grid, "density": density, "ranges": ranges and ",".join(ranges)}
    sampling = {"takes": takes, "seed": seed, "temperature": temperature, "top_p": top_p, "guidance": guidance}
    edit = getattr(midilm.load(model, device, dtype), method)
    result = edit(song, prompt=prompt, **particulars, **controls, **sampling, row=row)

    songs = result if takes else [result]
    limits = ". A prompt cannot change an edit's tempo, metre, length or instruments" * bool(prompt)
    print(f"Understood: {songs[0].controls}{limits}", file=sys.stderr)
    outputs.deliver(songs, as_json)


def _with_edit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the keyword options of `_edit` in place of the command's `**common`."""
    own, common = signature(command), signature(_edit).parameters.values()
    parameters = [*list(own.parameters.values())[:-1], *(each for each in common if each.kind is each.KEYWORD_ONLY)]
    command.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


@_with_edit_options
def continue_(
    file: shared.File,
    bars: Annotated[int, Option(help="How many to add.")] = 16,
    ending: Annotated[bool, Option(help="Close the piece, or leave it open to go on.")] = True,
    **common: Any,
) -> None:
    """Add bars to a MIDI file, for the tracks that play at its end."""
    _edit(file, "continue_", "continued", {"bars": bars, "ending": ending}, **common)


@_with_edit_options
def accompany(
    file: shared.File,
    add: Annotated[list[str], Option(help="Instruments, such as bass,drums.")],
    bars: Annotated[str | None, Option(help="Only these, such as 9-16. Default: all.")] = None,
    **common: Any,
) -> None:
    """Add new tracks to a MIDI file."""
    _edit(file, "accompany", "accompanied", {"add": ",".join(add), "bars": bars}, **common)


@_with_edit_options
def infill(
    file: shared.File,
    bars: Annotated[str, Option(help="Such as 5-8. The first bar, even a pickup, is 1.")],
    track: Annotated[list[str] | None, Option(help="A name, number or instrument. Repeatable. Default: all.")] = None,
    **common: Any,
) -> None:
    """Rewrite some bars of a MIDI file, leading into what follows."""
    _edit(file, "infill", "infilled", {"bars": bars, "track": track}, **common)
