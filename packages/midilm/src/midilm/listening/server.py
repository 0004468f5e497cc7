"""The listening test's server. Nothing that it sends names a system or a file."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path
from random import Random
from threading import Lock
from typing import Annotated, Any

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field, StringConstraints

from midilm.files.reading import read_piece
from midilm.judging.captions import find_table, read_captions
from midilm.judging.systems import distinct_names, system_in
from midilm.listening.ratings import CRITERIA, SCALE, Criterion, Rating, read_ratings, store
from moe_core import InputError
from moe_core.files import PathLike, require_writable, user_path
from moe_core.midi.reading import naming_file, read_messages
from moe_core.midi.rendering import SAMPLE_RATE, audio_path, render, write_audio
from moe_core.pages.serving import create_app, listen, serve

PORT = 7862

Listener = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=60)]


@dataclass(frozen=True)
class Clip:
    system: str
    caption: str
    path: Path


class Given(BaseModel):
    listener: Listener
    clip: int
    criterion: Criterion
    score: int = Field(ge=SCALE[0], le=SCALE[-1])


def choose_clips(folders: Sequence[PathLike], captions: PathLike, limit: int) -> list[Clip]:
    """Every system's first sample of `limit` captions that all of them have."""
    every = read_captions(find_table(captions))
    names = distinct_names([str(each) for each in folders])
    samples = {
        name: system_in(user_path(each), every, name).samples[0] for name, each in zip(names, folders, strict=True)
    }

    shared = list({each.text: each for each in every if all(each in sample for sample in samples.values())}.values())
    if not shared or not samples or limit < 1:
        raise InputError("The test needs at least one caption that every folder has a file for. Check their names.")

    chosen = Random(0).sample(shared, min(limit, len(shared)))
    clips = [Clip(name, each.text, sample[each]) for each in chosen for name, sample in samples.items()]
    for clip in clips:
        with naming_file(clip.path):
            read_piece(clip.path)
    return clips


def create_test(clips: Sequence[Clip], ratings: Path, seconds: float, soundfont: PathLike | None = None) -> FastAPI:
    app, writing = create_app(Path(__file__).with_name("page")), Lock()

    def clips_of(listener: str) -> list[Clip]:
        """Each listener has an order of their own, which is the same when they come back."""
        return Random(listener).sample(clips, len(clips))

    def clip_at(listener: str, index: int) -> Clip:
        if index not in range(len(clips)):
            raise InputError(f"There is no clip {index}. Reload the page.")
        return clips_of(listener)[index]

    @cache
    def sound_of(clip: Clip) -> bytes:
        sound = render(read_messages(clip.path), soundfont, most_seconds=seconds)
        write_audio(sound[: round(seconds * SAMPLE_RATE)], file := BytesIO(), ".mp3")
        return file.getvalue()

    @app.get("/api/clips")
    def list_clips(listener: Listener) -> list[dict[str, Any]]:
        with writing:
            stored = read_ratings(ratings) if ratings.exists() else []
        own = {(each.system, each.caption, each.criterion): each.score for each in stored if each.listener == listener}
        return [
            {"caption": clip.caption, "scores": {name: own.get((clip.system, clip.caption, name)) for name in CRITERIA}}
            for clip in clips_of(listener)
        ]

    @app.get("/api/sound")
    def sound(listener: Listener, clip: int) -> Response:
        return Response(sound_of(clip_at(listener, clip)), media_type="audio/mpeg")

    @app.post("/api/ratings")
    def rate(given: Given) -> dict[str, bool]:
        clip = clip_at(given.listener, given.clip)
        with writing:
            store(Rating(given.listener, clip.system, clip.caption, given.criterion, given.score), ratings)
        return {"stored": True}

    return app


def run_test(
    folders: Sequence[PathLike],
    captions: PathLike,
    ratings: Path,
    *,
    limit: int,
    seconds: float,
    soundfont: PathLike | None,
    port: int | None,
    open_browser: bool,
) -> None:
    """Serve the test until interrupted. Ratings are added to any that the file already has."""
    if not 1 <= seconds <= 600:
        raise InputError(f"A clip lasts from 1 to 600 seconds, not {seconds:g}.")
    audio_path("clip.mp3")
    clips = choose_clips(folders, captions, limit)
    render(read_messages(clips[0].path), soundfont, most_seconds=1)

    require_writable(ratings)
    if ratings.exists():
        read_ratings(ratings)
    print(f"{len(clips)} clips. Ratings go to {ratings}; for the scores, run: midilm mos {ratings}", file=sys.stderr)
    serve(create_test(clips, ratings, seconds, soundfont), listen(port, PORT), open_browser)
