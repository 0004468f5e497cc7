"""The form of a piece: its sections and their order, from letters such as AABA, a TOML file or a table."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from moe_core import InputError
from moe_core.corpus.tables import Columns, Row, read_table
from moe_core.files import PathLike, read_text, user_path

MAX_SECTIONS = 100

SECTION_FIELDS = ("prompt", "bars", "key", "instruments", "tempo", "meter", "chords", "grid", "density", "ranges")
_OTHER_NAMES = {"length": "bars", "metre": "meter", "time_signature": "meter", "bpm": "tempo", "range": "ranges"}
_OTHER_NAMES |= {"form": "order", "section": "sections"}

_COLUMNS = Columns("sections", {"name": ("section", "part")}, required=("name",))

# Letters, names with spaces or commas between them, a TOML file, a mapping like that file's, or a table.
GivenForm = PathLike | Mapping[str, Any]


@dataclass(frozen=True)
class Form:
    """`sections` has what is said about each name in `order`. `common` is what a file says about all of them."""

    order: tuple[str, ...]
    sections: dict[str, dict[str, Any]]
    common: dict[str, Any] = field(default_factory=dict)


def _fields(table: Mapping[str, Any]) -> dict[str, Any]:
    return {_OTHER_NAMES.get(name.lower(), name.lower()): value for name, value in table.items()}


def _checked(table: Any, place: str) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise InputError(f"{place} must be a table, such as [verse] with its prompt and bars below it.")
    fields = _fields(table)
    if unknown := sorted(fields.keys() - SECTION_FIELDS):
        raise InputError(f"{place} has an unknown setting '{unknown[0]}'. Choose from: {', '.join(SECTION_FIELDS)}.")
    if isinstance(fields.get("chords"), list):
        fields["chords"] = "|".join(map(str, ["", *fields["chords"]]))
    if not isinstance(fields.get("prompt", ""), str):
        raise InputError(f"{place} needs its prompt in quotes.")
    return fields


def _names_in(order: Any) -> list[str]:
    if isinstance(order, list):
        return [str(name).strip() for name in order]
    text = str(order).strip()
    if re.search(r"[,;|]", text):
        return [name.strip() for name in re.split(r"[,;|]", text)]
    return (
        re.findall(r"[A-Za-z][\d']*", text)
        if re.fullmatch(r"([A-Z][\d']*)+|[a-h]+", text)
        else re.split(r"\s+|(?<=\b\w)-(?=\w\b)", text)
    )


def _form_of(document: Mapping[str, Any]) -> Form:
    """Sections are [name], [sections.name], or [[section]] with a name, where a name alone brings one back."""
    tables = {name: value for name, value in document.items() if isinstance(value, Mapping)}
    tables = {
        name: value
        for name, value in tables.items()
        if _fields({name: 0}).keys().isdisjoint([*SECTION_FIELDS, "sections"])
    }
    top = _fields({name: value for name, value in document.items() if name not in tables})
    order, listed = top.pop("order", None), top.pop("sections", {})
    top.pop("title", None)

    if isinstance(listed, list):
        entries = [_fields(each) if isinstance(each, Mapping) else {"name": each} for each in listed]
        names = [str(each.pop("name", f"Section {number}")) for number, each in enumerate(entries, 1)]
        for name, entry in zip(names, entries, strict=True):
            if entry and tables.setdefault(name, entry) != entry:
                raise InputError(f"The section '{name}' is described twice, differently. Give the second another name.")
        described = {name.casefold() for name in tables}
        tables, order = {name: {} for name in names if name.casefold() not in described} | tables, order or names
    elif isinstance(listed, Mapping):
        tables |= listed

    names = [
        name
        for name in _names_in(list(tables) if order is None else [order] if str(order) in tables else order)
        if name
    ]
    if not 1 <= len(names) <= MAX_SECTIONS:
        raise InputError(f"A form has from 1 to {MAX_SECTIONS} sections, not {len(names)}. Write it like AABA.")

    spelled = {name.casefold(): name for name in [*reversed(names), *tables]}
    names = [name if name in tables else spelled[name.casefold()] for name in names]
    if tables and (unknown := [name for name in names if name not in tables]):
        raise InputError(f"The form's order names '{unknown[0]}', but its sections are: {', '.join(tables)}.")

    sections = {name: _checked(tables.get(name, {}), f"The section '{name}'") for name in names}
    return Form(tuple(names), sections, _checked(top, "The form"))


def _section_in(row: Row) -> dict[str, Any]:
    """A table has only text, where TOML has numbers."""
    numbers = {name: cell for name, cell in row.items() if name in ("bars", "length", "tempo", "bpm")}
    numbers = {name: cell for name, cell in numbers.items() if re.fullmatch(r"[0-9]+([.,][0-9]+)?", cell)}
    return row | {name: float(cell.replace(",", ".")) for name, cell in numbers.items()}


def read_form(given: GivenForm) -> Form:
    if isinstance(given, Mapping):
        return _form_of(given)
    if isinstance(given, str) and not re.search(r"[./\\]", given):
        return _form_of({"order": given})
    if not isinstance(given, str | os.PathLike) or not user_path(given).is_file():
        raise InputError(f"The form '{given}' is neither a file nor letters such as AABA. Check its name.")

    if user_path(given).suffix.lower() in (".csv", ".tsv"):
        return _form_of({"sections": [_section_in(row) for row in read_table(user_path(given), _COLUMNS)]})
    try:
        return _form_of(tomllib.loads(read_text(user_path(given))))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{given} is not valid TOML: {error}.") from None
