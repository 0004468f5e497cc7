"""The captions that music is judged against, and what each states."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from midilm.music.instruments import PROGRAM_NAMED
from midilm.music.keys import Key
from midilm.music.piece import DRUMS, Meter
from midilm.text.prompt_lists import read_prompts
from midilm.text.stated_key import key_named
from midilm.text.stated_meter import meter_named
from moe_core import InputError
from moe_core.corpus.locating import locate
from moe_core.corpus.sources import COLUMNS, MIDICAPS_TABLE, parse_row_split
from moe_core.corpus.tables import Columns, Row, read_table
from moe_core.files import PathLike

# These state no key, tempo or metre as a rule, like the paper's second set.
FREE_PROMPTS = Path(__file__).with_name("prompts.txt")

_COLUMNS = Columns(
    "captions",
    {name: COLUMNS.aliases[name] for name in ("file", "caption")}
    | {"meter": ("time_signature", "metre"), "tempo": ("bpm",), "instruments": ("instrument_numbers_sorted",)},
    required=("caption",),
)
_NOTHING = ("", "none", "null", "nan", "n/a", "[]")


@dataclass(frozen=True)
class Caption:
    """`number` is its place in the table, from 1. What is None or empty is not stated, and so not judged."""

    number: int
    text: str
    file: str = ""
    split: str | None = None
    key: Key | None = None
    tempo: float | None = None
    meter: Meter | None = None
    programs: frozenset[int] = frozenset()


def _tempo(cell: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:[.,]\d+)?)\s*(?:bpm)?", cell.lower())):
        raise InputError(f"'{cell}' is not a tempo. Give beats per minute, such as 120.")
    return float(match[1].replace(",", "."))


def _meter(cell: str) -> Meter:
    """Real files have metres that no prompt may ask for, such as 132/4."""
    match = re.fullmatch(r"([1-9]\d*)\s*/\s*([1-9]\d*)", cell)
    return Meter(int(match[1]), int(match[2])) if match else meter_named(cell)


def _programs(cell: str) -> frozenset[int]:
    programs = set()
    for name in filter(None, (each.strip(" []'\"") for each in re.split(r"[,;|]|(?<=\d)\s", cell.lower()))):
        if (program := int(name) if name.isdecimal() else PROGRAM_NAMED.get(name, -1)) not in range(DRUMS + 1):
            raise InputError(f"'{name}' is no instrument. Give its name, or its program from 0 to {DRUMS}.")
        programs.add(program)
    return frozenset(programs)


def _caption(number: int, row: Row, table: Path) -> Caption:
    number = int(row["caption_number"]) if row.get("caption_number", "").isdecimal() else number
    cells = {name: cell for name, cell in row.items() if cell.lower() not in _NOTHING}
    try:
        return Caption(
            number,
            row["caption"],
            row.get("file", "").replace("\\", "/"),
            parse_row_split({"file": ""} | row, table),
            # music21 writes a flat as a dash.
            key_named(re.sub(r"^(\w)- ", r"\1b ", cells["key"])) if "key" in cells else None,
            _tempo(cells["tempo"]) if "tempo" in cells else None,
            _meter(cells["meter"]) if "meter" in cells else None,
            _programs(cells.get("instruments", "")),
        )
    except InputError as error:
        raise InputError(f"{table}, caption {number}: {error}") from None


def find_table(captions: PathLike) -> Path:
    """A file as it is, or MidiCaps' table from its folder or its Hub id."""
    path = locate(captions)
    return path / MIDICAPS_TABLE if path.is_dir() else path


def read_captions(path: Path) -> list[Caption]:
    """A table with MidiCaps' fields or `describe`'s, or a .txt file with a prompt on each line."""
    if path.suffix.lower() == ".txt":
        rows = [{"caption": prompt} for prompt in read_prompts(path)]
    else:
        rows = read_table(path, _COLUMNS)
    return [_caption(number, row, path) for number, row in enumerate(rows, 1) if "caption" in row]


def write_captions(captions: Sequence[Caption], path: Path) -> None:
    """As `read_captions` reads them. They keep their numbers, and so their files."""
    with path.open("w", encoding="utf-8") as file:
        for each in captions:
            row = {"caption_number": each.number, "caption": each.text, "location": each.file, "tempo": each.tempo}
            row |= {"key": each.key and str(each.key), "time_signature": each.meter and str(each.meter)}
            print(json.dumps(row | {"instrument_numbers_sorted": sorted(each.programs)}), file=file)
