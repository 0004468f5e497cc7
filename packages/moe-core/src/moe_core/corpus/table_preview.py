"""What can be told about a table without parsing it."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from moe_core.corpus.split_names import parse_split
from moe_core.errors import InputError
from moe_core.files import SPREADSHEET_SUFFIXES

_SPREADSHEET_STEM = re.compile(r"meta|caption|label|split|test", re.IGNORECASE)
_PREVIEW_BYTE_COUNT = 2**20


def read_preview_cells(table: Path) -> set[str]:
    """Return the lower-case ASCII content of the cells at the start of a file, in any encoding and table format."""
    if not os.access(table, os.R_OK):
        return set()
    with table.open("rb") as file:
        text = file.read(_PREVIEW_BYTE_COUNT).replace(b"\0", b"").decode("ascii", "ignore")
    return {cell.strip() for cell in re.split(r'[,;:\t|"\r\n/\\]', text.lower())}


def _may_hold_test_rows(table: Path, paths: Collection[Path]) -> bool:
    """Return True if `table`, which cannot be parsed, appears to mark any of `paths` as held out."""
    if table.suffix.lower() in SPREADSHEET_SUFFIXES:
        has_export = any(table.with_suffix(suffix).exists() for suffix in (".csv", ".tsv"))
        return bool(_SPREADSHEET_STEM.search(table.stem)) and not has_export

    cells = read_preview_cells(table)
    if parse_split(table.stem) in (None, "train") and cells.isdisjoint(["test", "testing"]):
        return False
    return any(path.name.lower() in cells or path.stem.lower() in cells for path in paths)


def reject_unparsed_test_rows(table: Path, paths: Collection[Path], error: InputError) -> None:
    """Raise if `table`, which failed to parse with `error`, may hold out any of `paths`."""
    if _may_hold_test_rows(table, paths):
        raise InputError(f"{error} It may mark files as test, so correct it or move it away.") from None
