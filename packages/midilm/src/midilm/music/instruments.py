"""The General MIDI instruments: what people call them, and what they can play."""

import csv
from dataclasses import dataclass
from importlib.resources import files


@dataclass(frozen=True)
class Instrument:
    """One program. `names[0]` is how captions and tracks name it; a prompt may use any of them."""

    program: int
    names: tuple[str, ...]
    lowest: int
    highest: int
    role: str  # chords, line (bowed: mostly one note), wind (always one), bass, effect or drums

    @property
    def name(self) -> str:
        return self.names[0]


def _read_table() -> tuple[Instrument, ...]:
    rows = csv.DictReader((files("midilm.music") / "instruments.csv").read_text("utf-8").splitlines())
    return tuple(
        Instrument(program, tuple(row["names"].split("|")), int(row["lowest"]), int(row["highest"]), row["role"])
        for program, row in enumerate(rows)
    )


INSTRUMENTS = _read_table()

PROGRAM_NAMED = {name: instrument.program for instrument in INSTRUMENTS for name in instrument.names}
