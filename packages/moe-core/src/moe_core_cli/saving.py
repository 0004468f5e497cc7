"""Where a command's music goes. Paths are checked before any work is done."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from moe_core.midi.music import Music


@dataclass(frozen=True)
class Destination:
    midi: Path
    audio: Path | None = None
    soundfont: Path | None = None
    force: bool = False
    roll: Path | None = None

    @classmethod
    def of(
        cls,
        name: str | None,
        stem: str,
        audio: Path | None = None,
        soundfont: Path | None = None,
        force: bool = False,
        roll: Path | None = None,
    ) -> Self:
        """`name` is a file or a folder. In a folder, or without a name, the file gets a fresh one made from `stem`."""
        from moe_core import InputError
        from moe_core.files import fresh_path, require_output
        from moe_core.midi.drawing import picture_path
        from moe_core.midi.music import midi_path
        from moe_core.midi.rendering import audio_path, soundfont_path

        is_folder = not name or Path(name).is_dir() or name.endswith(("/", os.sep))
        midi = fresh_path(Path(name or "", f"{stem}.mid")) if is_folder else midi_path(name or "")
        require_output(midi, force)
        if soundfont and not audio:
            raise InputError("--soundfont only changes the sound that --audio renders. Give both.")
        if audio:
            require_output(audio_path(audio), force)
            soundfont_path(soundfont)
        if roll:
            require_output(picture_path(roll), force)
        return cls(midi, audio, soundfont, force, roll)

    def beside(self, suffix: str) -> Self:
        """The same files, with `suffix` added to their names."""
        midi, audio, roll = (each and each.with_stem(each.stem + suffix) for each in (self.midi, self.audio, self.roll))
        return self.of(str(midi), "", audio, self.soundfont, self.force, roll)

    def deliver(self, music: "Music", facts: dict[str, Any], as_json: bool) -> None:
        """Write the files, and print their names."""
        files = {"file": str(music.save(self.midi, self.force))}
        if self.audio:
            files["audio"] = str(music.render(self.audio, self.soundfont, self.force))
        if self.roll:
            files["roll"] = str(music.draw(self.roll, self.force))
        print(json.dumps(files | facts) if as_json else "\n".join(files.values()), flush=True)
