"""A file of prompts, as people type one or a spreadsheet saves it."""

import csv
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from moe_core import InputError
from moe_core.corpus.sources import COLUMNS
from moe_core.corpus.tables import (
    JSON_SUFFIXES,
    MAX_TITLE_ROWS,
    SEPARATORS,
    Columns,
    Row,
    is_total_row,
    parse_table,
    read_table_text,
)

logger = logging.getLogger(__name__)

MAX_PROMPTS = 100_000

_HEADINGS = ("prompt", "prompts", "caption", "captions")
_CONTROL_ALIASES = {
    "key": ("tonality", "key_signature"),
    "tempo": ("bpm", "tempo_(bpm)", "tempo_bpm"),
    "meter": ("metre", "time_signature"),
    "instruments": ("instrument",),
    "bars": ("measures",),
    "seconds": (),
    "chords": (),
    "grid": (),
    "density": (),
    "ranges": ("range",),
}
_COLUMNS = Columns(
    "prompts",
    {"caption": (*_HEADINGS, *COLUMNS.aliases["caption"], "descriptions", "idea", "ideas"), **_CONTROL_ALIASES},
    ("caption",),
    ranked=True,
    list_headings=("prompt", "caption"),
)
_INDEX_HEADINGS = ("id", "#", "no.", "nr", "nr.", "number", "index")
_NUMBER_UNITS = {"tempo": "bpm", "bars": "bars?", "seconds": "s|sec|seconds?"}
_MISSING_VALUES = ("-", "–", "n/a", "none", "null", "nan")

# A spreadsheet quotes a cell that holds a comma or a line break, and fills its row with separators.
_ROW = re.compile(r""""(?P<quoted>(?:[^"]|"")*+)"(?=[,;\t ]*$)|.+""", re.MULTILINE)
_FILLING = ",;\t "


@dataclass(frozen=True)
class PromptRow:
    """`controls` holds the row's other cells, as keyword arguments of `Composer.generate`."""

    prompt: str
    controls: dict[str, Any] = field(default_factory=dict)


def merge_row_controls(flags: Mapping[str, Any], controls: Mapping[str, Any]) -> dict[str, Any]:
    """Return `flags`, with a row's `controls` for those that are None. `bars` and `seconds` count as one flag."""
    overridden = {name for name, value in flags.items() if value is not None}
    if overridden & {"bars", "seconds"}:
        overridden |= {"bars", "seconds"}
    return {**flags, **{name: value for name, value in controls.items() if name not in overridden}}


def _split_rows(text: str) -> list[str]:
    rows = (row[0] if row["quoted"] is None else row["quoted"].replace('""', '"') for row in _ROW.finditer(text))
    return [cell for row in rows if (cell := row.strip(_FILLING + "\n")) and cell != "sep="]


def _is_header(row: str) -> bool:
    names = [_COLUMNS.named(cell.strip('" ')) for cell in re.split(f"[{SEPARATORS}]", row)]
    return len(names) > 1 and "caption" in names


def _find_unknown_header(text: str, suffix: str) -> list[str] | None:
    """Return the first row of a table that has no prompt column. Prose differs by a space after each comma."""
    lines = [line for line in text.split("\n") if line.strip(_FILLING) and not line.startswith("sep=")]
    for separator in SEPARATORS:
        rows = [
            next(csv.reader([line.rstrip(_FILLING)[: csv.field_size_limit()]], delimiter=separator))
            for line in lines[:MAX_TITLE_ROWS]
        ]
        for cells in (cells for cells in rows if len(cells) > 1):
            names = {_COLUMNS.named(cell) for cell in cells}
            is_prose = any(cell.startswith(" ") for cell in cells)
            if names & {*_INDEX_HEADINGS} or (names & {*_CONTROL_ALIASES} and not is_prose):
                return cells

        delimited_rows = [cells for cells in rows if len(cells) > 1 and not any(cell[:1] == " " for cell in cells)]
        if (suffix != ".txt" or separator == "\t") and len(delimited_rows) > max(1, len(rows) / 2):
            return delimited_rows[0]
    return None


def _parse_controls(row: Row, path: Path) -> dict[str, Any]:
    controls: dict[str, Any] = {
        name: cell for name, cell in row.items() if name in _CONTROL_ALIASES and cell.lower() not in _MISSING_VALUES
    }
    for name in controls.keys() & _NUMBER_UNITS.keys():
        match = re.fullmatch(
            rf"(\d+(?:\.\d+|,\d\d?)?(?:e\+?0?\d)?) ?(?:{_NUMBER_UNITS[name]})?", controls[name].lower()
        )
        value = float(match[1].replace(",", ".")) if match else None
        if value is None or (name == "bars" and not value.is_integer()):
            expected = "a whole number" if name == "bars" else "a number"
            raise InputError(f"{path}: {name} must be {expected}, got '{controls[name]}' for '{row['caption']}'.")
        controls[name] = int(value) if name == "bars" else value
    return controls


def _report_title(path: Path, title_lines: list[str]) -> None:
    if title_lines:
        logger.warning("%s: the lines above the heading are not used as prompts: %s", path, " / ".join(title_lines))


def _read_table_rows(path: Path, columns: Columns) -> list[PromptRow]:
    table = parse_table(path, columns)

    # A second column with an alias's name must not fill the empty cells of the first.
    unused_names = {name for row in table.rows for name in row}
    caption_aliases = tuple(name for name in columns.aliases["caption"] if name not in unused_names - {"caption"})
    if caption_aliases != columns.aliases["caption"]:
        table = parse_table(path, replace(columns, aliases={**columns.aliases, "caption": caption_aliases}))
    _report_title(path, table.title_lines)
    if unused := dict.fromkeys(name for row in table.rows for name in row if name not in columns.aliases):
        logger.warning("%s: these columns are not used: %s.", path, ", ".join(unused))
    for row in table.rows:
        if "caption" not in row:
            logger.warning("%s: a row without a prompt is not used: %s", path, ", ".join(row.values()))
    return [PromptRow(row["caption"], _parse_controls(row, path)) for row in table.rows if "caption" in row]


def _infer_columns(path: Path, header: list[str]) -> Columns:
    """Return columns whose prompt is the only cell of `header` that is neither a control nor an index."""
    names = [_COLUMNS.named(cell) for cell in header]
    unknown = [name for name in names if name and name not in (*_CONTROL_ALIASES, *_INDEX_HEADINGS)]
    if len(unknown) != 1 or len(unknown) == len(list(filter(None, names))):
        raise InputError(f"{path} has the columns {', '.join(header)}. Name the column of prompts 'prompt'.")
    logger.warning("%s: the prompts are read from the column '%s'.", path, unknown[0])
    return replace(_COLUMNS, aliases={**_COLUMNS.aliases, "caption": (unknown[0],)})


def _read_lines(path: Path, rows: list[str]) -> list[PromptRow]:
    """Return every row but headings, totals, and the title above the first heading."""
    heading_indices = [index for index, row in enumerate(rows[:MAX_TITLE_ROWS]) if row.lower() in _HEADINGS]
    has_heading_first = any(_COLUMNS.named(row) == "caption" for row in rows[:1])
    heading_index = 0 if has_heading_first else min(heading_indices, default=-1)
    _report_title(path, rows[: max(0, heading_index)])

    # Lists that were joined repeat their title and heading.
    headings = {*_HEADINGS, *(row.lower() for row in rows[: heading_index + 1])}
    return [
        PromptRow(row)
        for row in rows[heading_index + 1 :]
        if row.lower() not in headings and not is_total_row(re.split(f"[{SEPARATORS}]", row))
    ]


def read_prompt_rows(path: Path) -> list[PromptRow]:
    """Return a table's prompts with their controls, or else every line. Whatever is not used is logged."""
    text = read_table_text(path)
    lines = _split_rows(text)
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES or any(map(_is_header, lines[:MAX_TITLE_ROWS])):
        rows = _read_table_rows(path, _COLUMNS)
    elif header := _find_unknown_header(text, suffix):
        rows = _read_table_rows(path, _infer_columns(path, header))
    else:
        rows = _read_lines(path, lines)

    if not rows:
        raise InputError(f"{path} has no prompts. Write one on each line.")
    if len(rows) > MAX_PROMPTS:
        raise InputError(f"{path} has more than the limit of {MAX_PROMPTS:,} prompts. Split it.")
    return rows


def read_prompts(path: Path) -> list[str]:
    """Return the prompts of `read_prompt_rows`, without their controls."""
    return [row.prompt for row in read_prompt_rows(path)]
