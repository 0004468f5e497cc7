"""The songs that a running studio has made or been given. None ever changes, so tabs cannot disturb one another."""

import secrets
import weakref
from collections import OrderedDict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Lock

from midilm.files.document import Document
from midilm.song import Song
from moe_core import InputError
from moe_core.files import PathLike
from moe_core.midi.reading import read_messages
from moe_core.temporary import create_temporary_directory

_OPEN_SONGS = 48
_KEPT_SOUNDS = 24


class Shelf:
    """The latest songs are kept open. An older one's messages, which take much memory, wait in a temporary file."""

    def __init__(self, soundfont: PathLike | None) -> None:
        self.soundfont = soundfont
        cleanup = ExitStack()
        self.directory = cleanup.enter_context(create_temporary_directory())
        weakref.finalize(self, cleanup.close)
        self.open: OrderedDict[str, Song] = OrderedDict()
        self.stored: dict[str, Song] = {}
        self.sounds: list[Path] = []
        self.shelving, self.rendering = Lock(), Lock()

    def _path(self, name: str, suffix: str) -> Path:
        return self.directory / (name + suffix)

    def put(self, song: Song) -> str:
        name = secrets.token_hex(8)
        with self.shelving:
            self._open(name, song)
        return name

    def _open(self, name: str, song: Song) -> None:
        self.open[name] = song
        self.open.move_to_end(name)
        if len(self.open) > _OPEN_SONGS:
            name, oldest = next(iter(self.open.items()))
            oldest.save(self._path(name, ".mid"), force=True)
            self.stored[name] = replace(oldest, source=oldest.source and replace(oldest.source, tracks=[]))
            del self.open[name]

    def get(self, name: str) -> Song:
        with self.shelving:
            if not (song := self.open.get(name) or self.stored.get(name)):
                raise InputError(
                    "This studio does not have that song. If it was restarted, open the song's file again."
                )
            if song.source and not song.source.tracks:
                song = replace(song, source=Document.of(read_messages(self._path(name, ".mid")), song.source.mapping))
            self._open(name, song)
            return song

    def sound(self, name: str, suffix: str) -> Path:
        """The song's sound, rendered once for a player's many requests."""
        song, path = self.get(name), self._path(name, suffix)
        with self.rendering:
            if path not in self.sounds:
                song.render(path, self.soundfont, force=True)
            self.sounds = [*(each for each in self.sounds if each != path), path]
            if len(self.sounds) > _KEPT_SOUNDS:
                self.sounds.pop(0).unlink()
        return path
