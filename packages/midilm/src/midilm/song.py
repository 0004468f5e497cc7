"""A piece, as users get it."""

import json
import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from mido import MetaMessage, MidiFile

from midilm.files.document import Document
from midilm.files.exporting import playable, stems
from midilm.files.naming import TrackMap, read_map
from midilm.music.chords import key_of_passage
from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import Piece
from midilm.music.writing import as_meta_text, to_midi
from midilm.text.controls import Controls
from moe_core import InputError
from moe_core.files import PathLike, atomic_output, user_path
from moe_core.midi.music import Music
from moe_core.midi.reading import naming_file, read_messages

_LOOP_NOTICE = "loop: {} bars"


@dataclass(frozen=True, repr=False, eq=False)
class Song(Music):
    """The notes, with the prompt, the controls that were understood, the seed and the model.

    `sections` has each one's name and first bar, and `edited` the first and last bar that were written, all from 1.
    An edit wrote its `written_tracks`. One of several takes has the `checks` that ranked it. A song that came from a
    file keeps that file as `source`. `options` are the keywords that, with the prompt and the seed, make the song again
    in the same `environment`: the version, device type and dtype.
    """

    piece: Piece
    prompt: str = ""
    controls: Controls = field(default_factory=Controls)
    seed: int | None = None
    model: str = ""
    sections: tuple[tuple[str, int], ...] = ()
    is_loop: bool = False
    edited: tuple[int, int] | None = None
    written_tracks: tuple[str, ...] = ()
    checks: dict[str, float] = field(default_factory=dict)
    source: Document | None = None
    options: dict[str, Any] = field(default_factory=dict)
    environment: str = ""

    def notices(self) -> list[MetaMessage]:
        """How the song was made, as text events."""
        facts = {"prompt": self.prompt, "seed": self.seed, "model": self.model, "environment": self.environment}
        facts["options"] = json.dumps(self.options, ensure_ascii=False) if self.options else ""
        texts = [f"{name}: {value}" for name, value in facts.items() if self.model and value != ""]
        if self.is_loop:
            texts.append(_LOOP_NOTICE.format(len(self.piece.bars)))
        return [MetaMessage("text", text=as_meta_text(text)) for text in texts]

    def to_midi(self) -> MidiFile:
        """The song as a mido file."""
        if self.source:
            return self.source.to_midi()
        markers = [
            (int(self.piece.bar_lines[bar - 1]), MetaMessage("marker", text=as_meta_text(name)))
            for name, bar in self.sections
        ]
        return to_midi(self.piece, [*((0, each) for each in self.notices()), *markers])

    @cached_property
    def document(self) -> Document:
        return self.source or Document.of(self.to_midi())

    def to_playable(self) -> MidiFile:
        return playable(self.document, self.is_loop)

    @property
    def tracks(self) -> dict[str, str]:
        """Each track's name, with its instrument."""
        return {part.name: part.instrument for part in self.document.parts}

    def stems(self) -> dict[str, MidiFile]:
        """A mido file for each track, under a name that is safe for a file. All end on the last bar line."""
        files = enumerate(stems(self.document, self.notices()).items(), 1)
        words = re.compile(r"[^\W_]+")
        return {f"{n:02d}-{'-'.join(words.findall(name))[:60] or 'track'}.mid": midi for n, (name, midi) in files}

    def save_stems(self, folder: PathLike) -> Path:
        """Write the stems into a new folder."""
        with atomic_output(user_path(folder)) as partial:
            partial.mkdir()
            for name, midi in self.stems().items():
                midi.save(partial / name)
        return user_path(folder)

    @property
    def title(self) -> str:
        return self.prompt

    def summary(self) -> dict[str, Any]:
        """What the file says at its start, and its size. The key of a user's file is found from its notes."""
        piece = self.piece
        return {
            "key": str(key_of_passage(piece, piece.key_at(0)) if self.source else piece.key_at(0)),
            "tempo": round(float(piece.tempos["bpm"][0]), 2),
            "meter": str(piece.meter_at(0)),
            "instruments": [INSTRUMENTS[program].name for program in piece.programs],
            "bars": len(piece.bars),
            "seconds": round(piece.seconds, 2),
            "notes": len(piece.notes),
        }

    def facts(self) -> dict[str, Any]:
        """The summary, with how the song was made, as plain values."""
        extras = {name: getattr(self, name) for name in ("edited", "written_tracks", "sections", "checks", "options")}
        extras["loop"] = self.is_loop
        made = {"prompt": self.prompt, "seed": self.seed, "controls": self.controls.as_dict()}
        return made | self.summary() | {name: value for name, value in extras.items() if value}

    def describe_sections(self) -> list[str]:
        """A line for each, with its bar, length, key and instruments."""
        ends = [*(bar for _, bar in self.sections[1:]), len(self.piece.bars) + 1]
        parts = (self.piece.excerpt(bar - 1, end - 1) for (_, bar), end in zip(self.sections, ends, strict=False))
        return [
            f"{name} at bar {bar}: {Song(part.without_silent_tracks())}"
            for (name, bar), part in zip(self.sections, parts, strict=True)
        ]

    def __str__(self) -> str:
        facts = self.summary()
        facts["instruments"] = ", ".join(facts["instruments"])
        facts["bars"] = f"{facts['bars']} bar{'s' * (facts['bars'] != 1)}"
        return "{bars} ({seconds:.0f} s) in {key}, {meter} at {tempo:g} BPM, for {instruments}".format(**facts)

    def __repr__(self) -> str:
        return f"<Song: {self}>"


Source: TypeAlias = PathLike | bytes | MidiFile | Music


def read(source: Source, map: TrackMap | None = None) -> Song:
    """Open a MIDI file, or its bytes, to edit, hear or draw it. `map` names the instruments of tracks."""
    if isinstance(source, Song) and not map:
        return source
    if not isinstance(source, str | os.PathLike | bytes | MidiFile | Music):
        raise InputError(f"Give a MIDI file's name, its bytes, a mido file or a song, not {source!r:.40}.")

    with naming_file(source if isinstance(source, str | os.PathLike) else "That music"):
        if isinstance(source, Song):
            document = source.document
        elif isinstance(source, MidiFile | Music):
            document = Document.of(source.to_midi() if isinstance(source, Music) else source)
        else:
            document = Document.of(read_messages(source if isinstance(source, bytes) else user_path(source)))
        piece = document.piece

    # A mistake in the map is no fault of the file.
    if mapping := read_map(map, document.parts):
        document = replace(document, mapping={**document.mapping, **mapping})
        piece = document.piece
    return Song(
        piece,
        source=document,
        is_loop=any(each.text == _LOOP_NOTICE.format(len(piece.bars)) for _, each in document.events_of("text")),
    )
