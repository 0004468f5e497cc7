"""Tables about files: CSV or JSON Lines, as spreadsheets and scripts save them."""

import csv
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from io import StringIO
from pathlib import Path
from typing import Any

from moe_core import InputError
from moe_core.files import read_text

Row = dict[str, str]

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "test-mini": "test"}
SPLITS |= dict.fromkeys(["validation", "valid", "val", "dev", "eval"], "validation")

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 20
_LONGEST_HEADER = 100_000

_NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")
_ZERO_WIDTH_CHARACTER = re.compile("[\u200b\u2060\ufeff]")
_QUANTITY = r"\(?-?\d[\d\s.,:%]*(?: [^\W\d]+)?\)?"
_TOTAL_LABEL = re.compile(rf"(?:grand |sub-?)?totals?(?::? {_QUANTITY}|:)?", re.IGNORECASE)


class NoFilesError(InputError):
    """The table is not about files at all."""


def normalize_text(text: str) -> str:
    """Remove the differences that are invisible: no-break spaces, zero-width characters and decomposed accents."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _NO_BREAK_SPACE.sub(" ", _ZERO_WIDTH_CHARACTER.sub("", text)))


def read_table_text(path: Path) -> str:
    """Return the normalized text of a table or list. The fences of a pasted Markdown block become empty lines."""
    return re.sub(r"(?m)^```\w*$", "", normalize_text(read_text(path)))


def is_total_row(cells: Iterable[str]) -> bool:
    """Return True for a spreadsheet's summary row: a label such as "Total", followed only by quantities."""
    values = filter(None, (cell.strip() for cell in cells))
    return bool(_TOTAL_LABEL.fullmatch(next(values, ""))) and all(re.fullmatch(_QUANTITY, value) for value in values)


@lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", normalize_text(name).strip().lower())


def _cell(value: Any, as_json: bool = False) -> str:
    if isinstance(value, list) and not as_json and not any(isinstance(each, dict) for each in value):
        return "; ".join(map(_cell, value))
    if isinstance(value, list | dict):
        return json.dumps(value)
    return "" if value is None else normalize_text(str(value)).strip()


@dataclass(frozen=True)
class Columns:
    """What one kind of table holds. `aliases` gives each column's other names.

    Of two aliases in one table the later wins, or if they are `ranked`, the one that is listed first. A table needs
    one of the `required` columns. In JSON, a list in the `repeated` column makes a row for each item, and one in the
    `listed` column stays JSON. A line with only one of `list_headings` is a header, never a title.
    """

    subject: str
    aliases: Mapping[str, tuple[str, ...]]
    required: tuple[str, ...] = ("file",)
    repeated: str | None = None
    listed: str | None = None
    ranked: bool = False
    list_headings: tuple[str, ...] = ()

    def named(self, name: str) -> str:
        plain = _plain(name)
        return next((column for column, others in self.aliases.items() if plain in others), plain)

    def row(self, pairs: Iterable[tuple[str, Any]]) -> Row:
        """Of two columns with one meaning, the one that wins takes it, and the other keeps its own name."""
        cells = {_plain(name): cell for name, value in pairs if (cell := _cell(value, _plain(name) == self.listed))}
        for column, others in self.aliases.items():
            preferred = others if self.ranked else [name for name in reversed(cells) if name in others]
            if name := next((each for each in (column, *preferred) if each in cells), None):
                cells[column] = cells.pop(name)
        return cells


@dataclass(frozen=True)
class Table:
    """`title_lines` are the non-empty lines above the header."""

    rows: list[Row]
    title_lines: list[str]


@dataclass(frozen=True)
class _Header:
    line_index: int
    separator: str
    cells: list[str]


def read_json_records(path: Path) -> list[dict[str, Any]]:
    """The objects in JSON Lines or in a JSON list, as they are."""
    text, records = read_text(path), []
    is_one_value = re.match(r"\s*(\[|\{\s*\n)", text)
    for number, line in enumerate([text] if is_one_value else text.split("\n"), 1):
        try:
            value = json.loads(line) if line.strip() else []
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {number + error.lineno - 1}: not valid JSON ({error.msg}).") from None
        records += value if isinstance(value, list) else [value]

    if not all(isinstance(record, dict) for record in records):
        raise NoFilesError(f'{path} must hold objects, one for each file, such as {{"file": "…"}}.')

    # MAESTRO's JSON holds one object for each column, keyed by row.
    if len(records) == 1 and all(isinstance(cells, dict) for cells in records[0].values()):
        columns = records[0]
        numbers = dict.fromkeys(number for cells in columns.values() for number in cells)
        return [{name: cells.get(number) for name, cells in columns.items()} for number in numbers]
    return records


def _read_json(path: Path, columns: Columns) -> list[Row]:
    rows = []
    for record in read_json_records(path):
        lists = [name for name, value in record.items() if isinstance(value, list)]
        variants = [
            record | {name: item} for name in lists if columns.named(name) == columns.repeated for item in record[name]
        ]
        rows += [columns.row(variant.items()) for variant in variants or [record]]
    return rows


def _likeness_to_header(cells: list[str], columns: Columns) -> tuple[bool, int, bool]:
    """A title can hold a column's name too, such as "Audio". But it stands alone, or beside a date or a file's name."""
    known = {columns.named(cell) for cell in cells} & {*columns.aliases, *columns.required, "split"}
    return sum(bool(cell.strip()) for cell in cells) > 1, len(known), not re.search(r"\d|\w\.\w", " ".join(cells))


def _find_headers(lines: list[str], columns: Columns) -> list[_Header]:
    """Return the header of each table in `lines`, of which there are several if files were concatenated.

    A header is a line that names a required column, under whichever separator makes it do so.
    """
    names = [name for column in columns.required for name in (column, *columns.aliases.get(column, ()))]
    name_pattern = "|".join(re.escape(name).replace("_", r"[\s_-]+") for name in names)
    has_required_name = re.compile(rf'(?:^|[{SEPARATORS}])[ "]*(?:{name_pattern})[\s"]*(?:[{SEPARATORS}]|$)').search

    def rank_header(header: _Header) -> tuple[bool, int, bool]:
        return _likeness_to_header(header.cells, columns)

    def list_names(header: _Header) -> list[str]:
        return [columns.named(cell) for cell in header.cells if cell.strip()]

    candidates = []
    for index, line in enumerate(lines):
        if has_required_name(line[:_LONGEST_HEADER].lower()):
            readers = {
                separator: csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
                for separator in SEPARATORS
            }
            headers = [_Header(index, separator, next(reader, [])) for separator, reader in readers.items()]
            if headers := [header for header in headers if not {*columns.required}.isdisjoint(list_names(header))]:
                candidates.append(max(headers, key=rank_header))

    main = max((header for header in candidates if header.line_index < MAX_TITLE_ROWS), key=rank_header, default=None)
    if main is None:
        return []

    def is_header(header: _Header) -> bool:
        cell_names = list_names(header)
        has_several_cells, known_count, has_only_words = rank_header(header)
        if cell_names == list_names(main) or (known_count > 1 and has_only_words):
            return True
        if _plain("".join(header.cells)) in columns.list_headings:
            return True
        # Above the main header, a single word such as "Audio" is a title.
        return known_count == len(cell_names) and (has_several_cells or header.line_index > main.line_index)

    return [header for header in candidates if is_header(header)]


def _name_columns(cells: list[str]) -> list[str]:
    """Return a distinct name for each cell of a header, so that no column replaces another."""
    names: list[str] = []
    for number, cell in enumerate(cells, 1):
        name = _plain(cell)
        names.append(name if name and name not in names else f"{name or 'column'}_{number}")
    return names


def _read_csv(path: Path, columns: Columns) -> Table:
    lines = StringIO(read_table_text(path)).readlines()
    if not (headers := _find_headers(lines, columns)):
        return Table([], [])

    preamble = {line.strip(f"{SEPARATORS} \n"): line for line in lines[: headers[0].line_index]}
    title_lines = [line for line in preamble if line and line != "sep="]
    rows = []
    for header, end_index in zip(headers, [*(header.line_index for header in headers[1:]), len(lines)], strict=True):
        start_index = header.line_index + 1
        # The next table may repeat the first one's title.
        while start_index < end_index < len(lines) and lines[end_index - 1].strip(f"{SEPARATORS} \n") in preamble:
            end_index -= 1

        names = _name_columns(header.cells)
        reader = csv.reader(
            lines[start_index:end_index], delimiter=header.separator, skipinitialspace=True, strict=True
        )
        try:
            for cells in reader:
                if is_total_row(cells):
                    continue
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise csv.Error(f"more cells than the header has; put quotes around text with '{header.separator}'")
                rows.append(columns.row(zip(names, cells, strict=False)))
        except csv.Error as error:
            raise InputError(f"{path}, line {start_index + reader.line_num}: {error}.") from None
    return Table(rows, title_lines)


def parse_table(path: Path, columns: Columns) -> Table:
    """Return the rows that are not empty, with standard column names and without empty cells."""
    table = Table(_read_json(path, columns), []) if path.suffix.lower() in JSON_SUFFIXES else _read_csv(path, columns)
    rows = [row for row in table.rows if row]

    if not any(name in row for row in rows for name in columns.required):
        names = "file, file_name or path" if "file" in columns.required else columns.required[0]
        raise NoFilesError(f"{path} names no {columns.subject}. It needs a column called {names}.")
    return Table(rows, table.title_lines)


def read_table(path: Path, columns: Columns) -> list[Row]:
    """Return the rows of `parse_table`."""
    return parse_table(path, columns).rows


def given_split(row: Row, table: Path) -> str | None:
    """train, validation or test, if the row says so under any usual name."""
    if "split" in row and row["split"].lower() not in SPLITS:
        file = row.get("file", "a row")
        raise InputError(f"{table}: the split '{row['split']}' of {file} is not train, validation or test.")
    return SPLITS.get(row.get("split", "").lower())


def given_weight(row: Row) -> float:
    """How often the row is to be drawn, against 1 for the others. A decimal comma is understood."""
    try:
        factor = float(re.sub(r",(?=\d\d?$)|(?<=^0),", ".", row.get("weight", "1")))
    except ValueError:
        factor = math.nan
    if not 0 < factor < math.inf:
        raise InputError(f"its weight '{row['weight']}' is not a number above 0, such as 1.5")
    return factor
