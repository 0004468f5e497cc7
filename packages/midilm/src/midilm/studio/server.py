"""The studio's HTTP API. Each request is one call of the Composer."""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import Any, Literal
from zipfile import ZipFile

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, ConfigDict

from midilm.composer import Composer
from midilm.files.naming import readable
from midilm.music.instruments import INSTRUMENTS
from midilm.song import Song, read
from midilm.studio.shelf import Shelf
from midilm.text.controls import read_controls
from moe_core.files import PathLike
from moe_core.midi.reading import MAX_FILE_BYTES
from moe_core.midi.rendering import soundfont_path
from moe_core.midi.splicing import TempoMap
from moe_core.pages.serving import create_app, read_upload


class _Controls(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    prompt: str = ""
    key: str | None = None
    chords: str | None = None
    grid: str | None = None
    density: str | None = None
    ranges: str | None = None


class _Sampling(BaseModel):
    takes: int = 1
    seed: int | None = None
    temperature: float | None = None


class Stated(_Controls):
    tempo: float | None = None
    meter: str | None = None
    instruments: str | None = None
    bars: int | None = None
    seconds: float | None = None


class Generate(Stated, _Sampling):
    form: str | dict[str, Any] | None = None
    loop: bool = False


class Continue(_Controls, _Sampling):
    bars: int = 16
    ending: bool = True


class Accompany(_Controls, _Sampling):
    add: str
    bars: str | None = None


class Infill(_Controls, _Sampling):
    bars: str
    track: str | int | None = None


def _described(name: str, song: Song) -> dict[str, Any]:
    """All that the page draws. A note is [start, duration, pitch, track], in steps of 1/24 of a quarter note."""
    document, piece = song.document, song.document.piece
    seconds = TempoMap(document.arrangement.system.tempos, document.ticks_per_quarter).seconds(
        document.bar_ticks(piece)
    )
    markers = (
        (each.text, piece.bar_lines.searchsorted(document.steps(tick), "right"))
        for tick, each in document.events_of("marker")
    )
    return song.facts() | {
        "id": name,
        "tracks": [{"name": track, "instrument": instrument} for track, instrument in song.tracks.items()],
        "markers": [[readable(text), int(bar)] for text, bar in markers],
        "bar_steps": piece.bar_lines.tolist(),
        "bar_seconds": seconds.round(3).tolist(),
        "roll": np.column_stack([piece.notes[each] for each in ("start", "duration", "pitch", "track")]).tolist(),
    }


def _attachment(content: bytes, kind: str) -> Response:
    return Response(content, media_type=kind, headers={"Content-Disposition": "attachment"})


def studio_app(composer: Composer, soundfont: PathLike | None = None) -> FastAPI:
    app = create_app(Path(__file__).with_name("page"))
    shelf = Shelf(soundfont_path(soundfont))
    one_at_a_time = Lock()

    # FastAPI would look at every number of a piano roll on its way out, so these are made JSON here.
    def shelved(song: Song) -> Response:
        return JSONResponse(_described(shelf.put(song), song))

    def takes(write: Callable[..., list[Song]], *source: Song, **options: Any) -> Response:
        with one_at_a_time:
            songs = write(*source, **options)
        return JSONResponse({"takes": [_described(shelf.put(song), song) for song in songs]})

    @app.get("/api/instruments")
    def instruments() -> list[str]:
        return sorted(each.name for each in INSTRUMENTS)

    @app.post("/api/understand")
    def understand(asked: Stated) -> dict[str, Any]:
        return read_controls(**asked.model_dump()).as_dict()

    @app.post("/api/generate")
    def generate(asked: Generate) -> Response:
        # A form that comes over HTTP is never the name of a file.
        form = {"order": asked.form} if isinstance(asked.form, str) else asked.form
        return takes(composer.generate, **asked.model_dump() | {"form": form})

    @app.post("/api/songs")
    async def upload(request: Request) -> Response:
        content = await read_upload(request, MAX_FILE_BYTES)
        return await run_in_threadpool(lambda: shelved(read(content)))

    @app.get("/api/songs/{name}")
    def song(name: str) -> Response:
        return JSONResponse(_described(name, shelf.get(name)))

    @app.post("/api/songs/{name}/map")
    def map_tracks(name: str, instruments: dict[str, str]) -> Response:
        return shelved(read(shelf.get(name), instruments))

    @app.post("/api/songs/{name}/continue")
    def continue_(name: str, asked: Continue) -> Response:
        return takes(composer.continue_, shelf.get(name), **asked.model_dump())

    @app.post("/api/songs/{name}/accompany")
    def accompany(name: str, asked: Accompany) -> Response:
        return takes(composer.accompany, shelf.get(name), **asked.model_dump())

    @app.post("/api/songs/{name}/infill")
    def infill(name: str, asked: Infill) -> Response:
        return takes(composer.infill, shelf.get(name), **asked.model_dump())

    @app.get("/api/songs/{name}/midi")
    def midi(name: str) -> Response:
        return _attachment(shelf.get(name).to_bytes(), "audio/midi")

    @app.get("/api/songs/{name}/stems")
    def stems(name: str) -> Response:
        with ZipFile(content := BytesIO(), "w") as archive:
            for file_name, stem in shelf.get(name).stems().items():
                with archive.open(file_name, "w") as file:
                    stem.save(file=file)
        return _attachment(content.getvalue(), "application/zip")

    @app.get("/api/songs/{name}/audio")
    def audio(name: str, format: Literal["wav", "flac", "ogg", "mp3"] = "wav") -> Response:
        return FileResponse(shelf.sound(name, f".{format}"))

    return app
