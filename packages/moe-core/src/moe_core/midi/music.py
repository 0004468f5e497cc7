"""What users can do with any model's result: save it, see it and hear it."""

import base64
import html
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any, ClassVar

from mido import MidiFile

from moe_core.errors import InputError
from moe_core.figures import save_figure
from moe_core.files import PathLike, atomic_output, user_path
from moe_core.midi.drawing import draw_piano_roll, picture_path
from moe_core.midi.reading import STANDARD_SUFFIXES
from moe_core.midi.rendering import AUDIO_SUFFIXES, audio_path, render, write_audio
from moe_core.midi.scores import create_score
from moe_core.midi.splicing import read_midi_parts

# A notebook stores its player's sound, so a longer piece gets only its piano roll.
_PLAYER_SECONDS = 360

# The end of a name such as "take.2", "mix.v2" or "Op. 9" is not an extension.
_EXTENSION = re.compile(r"\.(?!v\d+$)[a-z][a-z0-9]{0,8}", re.IGNORECASE)


def midi_path(name: PathLike) -> Path:
    """Return the path of the MIDI file `name`, with `.mid` added if it has no extension. Any other is refused."""
    path = user_path(name)
    if path.suffix.lower() in STANDARD_SUFFIXES:
        return path
    if _EXTENSION.fullmatch(path.suffix):
        remedy = "; --audio renders sound" if path.suffix.lower() in AUDIO_SUFFIXES else ""
        raise InputError(f"Music is saved as MIDI, not as {path.suffix}. End its name in .mid{remedy}.")
    return Path(f"{path}.mid")


def _data_url(kind: str, file: BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


class Music(ABC):
    """A result that is a MIDI file. In a notebook it shows its piano roll and a player, given those extras."""

    has_bars: ClassVar[bool] = True
    is_loop: bool = False

    @abstractmethod
    def to_midi(self) -> MidiFile:
        """The music as a mido file."""

    def to_playable(self) -> MidiFile:
        """The music as a General MIDI player needs it."""
        return self.to_midi()

    @property
    def title(self) -> str:
        return ""

    def to_bytes(self) -> bytes:
        """The contents of its MIDI file."""
        file = BytesIO()
        self.to_midi().save(file=file)
        return file.getvalue()

    def to_score(self) -> Any:
        """The music as a symusic score."""
        return create_score(read_midi_parts(self.to_midi()))

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write a MIDI file. An existing one is replaced only with `force`."""
        target = midi_path(path)
        with atomic_output(target, force) as partial:
            partial.write_bytes(self.to_bytes())
        return target

    def render(self, path: PathLike, soundfont: PathLike | None = None, force: bool = False) -> Path:
        """Write a WAV, FLAC, Ogg or MP3 file. This needs the `audio` extra."""
        target = audio_path(path)
        with atomic_output(target, force) as partial:
            self.write_sound(partial, target.suffix, soundfont)
        return target

    def write_sound(self, file: Path | IO[bytes], suffix: str, soundfont: PathLike | None = None) -> None:
        write_audio(render(self.to_playable(), soundfont, self.is_loop), file, suffix)

    def draw(self, path: PathLike, force: bool = False) -> Path:
        """Write the piano roll as a PNG or SVG file. This needs the `plot` extra."""
        target = picture_path(path)
        with atomic_output(target, force) as partial:
            save_figure(self.piano_roll(), partial)
        return target

    def piano_roll(self, axes: Any = None) -> Any:
        """A matplotlib figure. This needs the `plot` extra."""
        return draw_piano_roll(self.to_score(), self.title, axes, self.has_bars)

    def _repr_html_(self) -> str:
        parts, picture, sound = [f"<p>{html.escape(str(self))}</p>"], BytesIO(), BytesIO()
        try:
            self.piano_roll().savefig(picture, format="png")
            parts.append(f'<img alt="piano roll" src="{_data_url("image/png", picture)}">')
        except InputError as missing:
            parts.append(f"<p>{html.escape(str(missing))}</p>")

        if self.to_score().to("second").end() <= _PLAYER_SECONDS:
            with suppress(InputError):
                self.write_sound(sound, ".mp3")
                parts.append(f'<p><audio controls src="{_data_url("audio/mpeg", sound)}"></audio></p>')
        return "".join(parts)
