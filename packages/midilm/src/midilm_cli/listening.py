"""The commands for hearing and seeing: `render` and `studio`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from midilm_cli import options as shared
from moe_core_cli import options


def render(
    file: shared.File,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Sound (.wav, .flac, .ogg, .mp3) or a piano roll (.png, .svg).")
    ] = None,
    soundfont: options.Soundfont = None,
    stems: Annotated[Path | None, Option(help="Write a MIDI file for each track into this new folder.")] = None,
    loop: Annotated[bool, Option("--loop", help="Make sound that repeats without a seam.")] = False,
    mapping: shared.Map = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Turn a MIDI file into sound, a piano roll or stems. By default it becomes a WAV file."""
    import midilm
    from moe_core.files import fresh_path, require_free
    from moe_core.midi.drawing import PICTURE_SUFFIXES

    song, made = midilm.read(file, mapping), {}
    if stems:
        require_free(stems)
    if output and output.suffix.lower() in PICTURE_SUFFIXES:
        made["roll"] = song.draw(output, force)
    elif output or not stems:
        target = output or fresh_path(Path(f"{file.stem}.wav"))
        made["audio"] = replace(song, is_loop=loop or song.is_loop).render(target, soundfont, force)
    if stems:
        made["stems"] = song.save_stems(stems)
    print(json.dumps(made, default=str) if as_json else "\n".join(map(str, made.values())))


def studio(
    model: shared.Model = None,
    soundfont: options.Soundfont = None,
    port: options.Port = None,
    browser: options.Browser = True,
    device: options.Device = None,
    dtype: options.DtypeOrInt8 = None,
) -> None:
    """Open a page to write, hear and rework music."""
    import midilm
    from moe_core.errors import require_modules

    require_modules("The studio", "fastapi", "uvicorn", "midirenderer", "pretty_midi", "soundfile")
    from midilm.studio.server import studio_app
    from moe_core.pages.serving import listen, serve

    listening = listen(port, 7860)
    serve(studio_app(midilm.load(model, device, dtype), soundfont), listening, browser)
