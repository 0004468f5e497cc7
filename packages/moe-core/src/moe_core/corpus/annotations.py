"""The captions, splits and metadata that tables give to MIDI files."""

import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from moe_core.corpus.locating import create_path_matcher, file_finder, find_search_directory
from moe_core.corpus.split_names import TRUE_VALUES, find_split_columns, get_split_name, parse_split
from moe_core.corpus.tables import Columns, Row, given_split, parse_table
from moe_core.errors import InputError
from moe_core.midi.reading import MIDI_SUFFIXES

COLUMNS = Columns(
    "MIDI files",
    {
        "file": tuple(
            "file_name filename file_path filepath midi_filename midi_file midi_path midi path location".split()
        ),
        "caption": ("captions", "text", "prompt", "description", "desc"),
        "title": ("canonical_title",),
        "composer": ("canonical_composer", "artist"),
        "genre": ("genres", "style", "tags"),
    },
    repeated="caption",
)
USED_COLUMNS = (*COLUMNS.aliases, "split", "weight", "source")


@dataclass(frozen=True)
class Entry:
    """A file, under the name that reports give it."""

    path: Path
    name: str
    captions: tuple[str, ...] = ()
    split: str | None = None
    metadata: Row = field(default_factory=dict)


def parse_row_split(row: Row, table: Path) -> str | None:
    if "test_set" in row and "split" not in row:
        # As in the paper, MidiCaps' test part is halved into validation and test.
        held_out = ("validation", "test")[zlib.crc32(row["file"].encode()) % 2]
        return held_out if row["test_set"].lower() in TRUE_VALUES else "train"

    return given_split(row, table)


def parse_table_split(table: Path) -> str | None:
    """Return the held-out split in a name such as test.csv or captions_val.csv."""
    split = parse_split(table.stem)
    return None if split == "train" else split


def _parse_splits(row: Row, split_columns: Sequence[str], table: Path) -> set[str | None]:
    """Return each split that a column of `row` states."""
    splits = {parse_row_split(row, table)}
    for column in split_columns:
        # Without a `split` column, `parse_row_split` has read MidiCaps' flag.
        if (name := get_split_name(row, column)) and (column != "test_set" or "split" in row or name == row[column]):
            splits.add(given_split({"file": row["file"], "split": name}, table))
    return splits - {None}


def merge_entries(first: Entry, second: Entry, table: Path) -> Entry:
    """Combine two entries of one file. `second` is from `table`, and `first` has precedence for metadata."""
    if first.split and second.split and first.split != second.split:
        raise InputError(f"{table} puts {second.name} in both {first.split} and {second.split}. Keep it in one.")
    captions = tuple(dict.fromkeys(first.captions + second.captions))
    return replace(
        first, captions=captions, split=first.split or second.split, metadata=second.metadata | first.metadata
    )


@dataclass
class AnnotationReader:
    """Reads tables, and collects in `notices` a line about everything in them that is not used.

    Without `with_splits`, split columns are neither read nor validated. The model does not use `ignored_columns`.
    """

    with_splits: bool = True
    ignored_columns: Collection[str] = ()
    notices: list[str] = field(default_factory=list)

    def read_entries(self, table: Path, directory: Path, midi_paths: Collection[Path] = ()) -> dict[Path, Entry]:
        """Return an entry for each file that `table` names relative to `directory`, or inexactly in `midi_paths`."""
        parsed = parse_table(table, COLUMNS)
        rows = [row for row in parsed.rows if "file" in row]
        split_columns = find_split_columns(rows, USED_COLUMNS)
        find_file = file_finder(directory, MIDI_SUFFIXES)
        exact_paths = [find_file(row["file"]) for row in rows]
        are_names_exact = all(path in midi_paths for path in exact_paths)
        search_directory = directory if are_names_exact else find_search_directory(directory, midi_paths)
        match_paths = create_path_matcher(search_directory, set(midi_paths) - set(exact_paths), MIDI_SUFFIXES)
        table_split = parse_table_split(table) if self.with_splits else None

        entries: dict[Path, Entry] = {}
        for row, path in zip(rows, exact_paths, strict=True):
            name = row["file"].replace("\\", "/")
            splits = _parse_splits(row, split_columns, table) if self.with_splits else set()
            splits = splits or {table_split}

            matches = [path] if path in midi_paths else match_paths(name)
            if len(matches) > 1 and splits - {None, "train"}:
                raise InputError(f"{table}: {name} can be {matches[0]} or {matches[1]}. Give its path from the table.")
            if len(matches) == 1 and (matches == [path] or not path.is_file()):
                path = matches[0]

            captions = (row["caption"],) if "caption" in row else ()
            metadata = {column: cell for column, cell in row.items() if column not in ("file", "caption", "split")}
            for split in sorted(splits, key=str):
                entry = Entry(path, name, captions, split, metadata)
                entries[path] = merge_entries(entries[path], entry, table) if path in entries else entry

        used_columns = {*USED_COLUMNS, *split_columns} - {*self.ignored_columns}
        if unused_columns := Counter(name for row in rows for name in row if name not in used_columns):
            self.notices.append(f"{table}: these columns are not used: {', '.join(unused_columns)}.")
        unused_rows = [line for line in parsed.title_lines if any(suffix in line.lower() for suffix in MIDI_SUFFIXES)]
        if unused_rows:
            raise InputError(f"{table}: the row '{unused_rows[0]}' is above the header. Move the header to the top.")
        if unnamed_rows := [row for row in parsed.rows if "file" not in row]:
            first_row = ", ".join(unnamed_rows[0].values())
            self.notices.append(f"{table}: {len(unnamed_rows):,} row(s) name no file and are not used: '{first_row}'.")
        return entries
