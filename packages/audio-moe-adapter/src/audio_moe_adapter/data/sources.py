"""Which recordings a user means: a folder for each class, an audiofolder, a manifest, or a data set on the Hub."""

import sys
from collections import Counter
from dataclasses import dataclass, field, replace

from audio_moe_adapter.data.discovery import read_source
from audio_moe_adapter.data.items import COLUMNS, Item, get_path, item_of, list_unused_columns
from moe_core import InputError
from moe_core.corpus.locating import absolute
from moe_core.corpus.tables import Row, given_split
from moe_core.files import PathLike, user_path


@dataclass(frozen=True)
class Listing:
    """The usable rows, the reason for each other row, recording or table, and `notices` of other unused input."""

    items: list[Item]
    skipped: dict[str, str]
    notices: list[str] = field(default_factory=list)

    def print_notices(self) -> None:
        for notice in self.notices:
            print(f"{notice}.", file=sys.stderr)


def _conditions(where: str) -> dict[str, set[str]]:
    conditions = {}
    for condition in filter(str.strip, where.split(",")):
        column, equals, values = condition.partition("=")
        if not equals:
            raise InputError(f"'{condition}' does not choose rows. Write it as column=value or column=one|other.")
        conditions[column.strip()] = {value.strip().casefold() for value in values.split("|")}
    return conditions


def _holds(row: Row, column: str, values: set[str]) -> bool:
    own_name = next(iter(COLUMNS.row([(column, "-")])), column)
    return row.get(column.lower(), row.get(own_name, "")).casefold() in values


def _in_one_spelling(items: list[Item]) -> list[Item]:
    """Labels that differ only in letter case are one class, under its commonest spelling."""
    spelling: dict[str, str] = {}
    for label, _ in Counter(item.label for item in items).most_common():
        spelling.setdefault(label.casefold(), label)
    return [replace(item, label=spelling[item.label.casefold()]) for item in items]


def list_items(data: PathLike, where: str = "", include_unanswered: bool = False) -> Listing:
    """Everything in a source. `where` keeps only some rows, as in "source=esc10|fsdd, commercial=yes".

    Multiple-choice questions without an answer are skipped unless `include_unanswered` is set.
    """
    conditions = _conditions(where)
    source = read_source(data)
    root = absolute(user_path(data))
    filter_columns = {COLUMNS.named(column) for column in conditions} | {column.lower() for column in conditions}
    items, skipped, notices = [], {}, list(source.notices)
    used_paths = set()
    for table in source.tables:
        unused_columns: dict[str, None] = {}
        for number, row in enumerate(table.rows, 1):
            if not all(_holds(row, column, values) for column, values in conditions.items()):
                continue

            split = given_split(row, table.path)
            try:
                item = replace(item_of(row, table.find_file, split), table=table.path)
                if item.is_unanswered and not include_unanswered:
                    raise InputError("its question has no answer")
            except InputError as reason:
                row_name = f"{table.path.name}, row {number}"
                name = row.get("file", row_name)
                skipped[f"{name} ({row_name})" if name in skipped else name] = str(reason)
                continue

            unused_columns |= dict.fromkeys(list_unused_columns(item))
            used_paths |= set(map(get_path, item.files))
            path = get_path(item.files[0])
            name = path.relative_to(root).as_posix() if path.is_relative_to(root) else item.name
            items.append(replace(item, name=f"{name}#t={row['offset']}" if "offset" in row else name))

        if columns := [column for column in unused_columns if column not in filter_columns]:
            notices.append(f"Columns of {table.path} that are not used: {', '.join(columns)}")

    skipped |= {name: "no table lists it" for path, name in source.unlisted.items() if path not in used_paths}
    skipped = source.unused | skipped if items else skipped | source.unused
    if not items:
        cause = next((f"The first, {name}: {reason}" for name, reason in skipped.items()), None)
        cause = cause or (f"No row has {where}" if where else "There are none in it")
        raise InputError(f"{data} has no usable recordings. {cause}. Give a folder for each class, or a metadata.csv.")
    return Listing(_in_one_spelling(items), skipped, notices)
