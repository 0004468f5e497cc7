"""Where a song's takes go, with their stems."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from moe_core_cli.saving import Destination

if TYPE_CHECKING:
    from midilm import Song


@dataclass(frozen=True)
class Outputs:
    """For each take, the best first: its files, and any folder for its stems."""

    takes: list[tuple[Destination, Path | None]]

    @classmethod
    def of(
        cls,
        name: str | None,
        stem: str,
        takes: int | None,
        audio: Path | None,
        soundfont: Path | None,
        roll: Path | None,
        stems: Path | None,
        force: bool,
    ) -> Self:
        """All names are checked before any work is done."""
        from midilm.composer import count_takes
        from moe_core import InputError
        from moe_core.files import require_output

        suffixes = ["", *(f"-take{rank}" for rank in range(2, count_takes(takes) + 1))]

        best = Destination.of(name, stem, audio, soundfont, force, roll)
        folders = [stems and Path(f"{stems}{suffix}") for suffix in suffixes]
        destinations = [best.beside(suffix) for suffix in suffixes]
        files = [path for take in destinations for path in (take.midi, take.audio, take.roll) if path]
        for directory in filter(None, folders):
            require_output(directory, is_directory=True)
            for path in files:
                if path.resolve().is_relative_to(directory.resolve()):
                    raise InputError(f"--stems {directory} must be a directory of its own, but would hold {path}.")
        return cls(list(zip(destinations, folders, strict=True)))

    def deliver(self, songs: "list[Song]", as_json: bool) -> None:
        for rank, (song, (destination, stems)) in enumerate(zip(songs, self.takes, strict=True), 1):
            made = str(song)
            if song.edited:
                bars = "bar {}" if song.edited[0] == song.edited[1] else "bars {} to {}"
                made = f"{bars.format(*song.edited)} of {len(song.piece.bars)}, for {', '.join(song.written_tracks)}"
            ranked = f" as take {rank}, score {song.checks['score']:.2f}" if song.checks else ""
            row = f" and row {song.options['row']}" if "row" in song.options else ""
            print(f"Wrote {made}, with seed {song.seed}{row}{ranked}", file=sys.stderr)

            destination.deliver(song, song.facts() | ({"stems": str(stems)} if stems else {}), as_json)
            if stems:
                song.save_stems(stems)
                print(f"The stems are in {stems}.", file=sys.stderr)
