"""Which MIDI files a user means, and which tables describe them."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from moe_core import InputError
from moe_core.corpus.annotations import (
    COLUMNS,
    AnnotationReader,
    Entry,
    merge_entries,
    parse_row_split,
    parse_table_split,
)
from moe_core.corpus.locating import absolute, locate, unpack
from moe_core.corpus.prepared import is_prepared
from moe_core.corpus.split_names import get_qualifiers, parse_split
from moe_core.corpus.table_preview import read_preview_cells, reject_unparsed_test_rows
from moe_core.corpus.tables import JSON_SUFFIXES, NoFilesError
from moe_core.files import SPREADSHEET_SUFFIXES, PathLike, find_files
from moe_core.midi.reading import MIDI_SUFFIXES, find_midi_files
from moe_core.temporary import create_temporary_directory

__all__ = ["COLUMNS", "Entry", "entries_beside", "open_source", "parse_row_split"]

logger = logging.getLogger(__name__)

MIDICAPS_TABLE = "train.json"
ARCHIVE_SUFFIXES = (".zip", ".tar.gz", ".tgz")

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES, *SPREADSHEET_SUFFIXES)
_STANDARD_TABLE_NAME = re.compile(r"(metadata|captions|maestro-v[\d.]+)\.(csv|tsv|jsonl)", re.IGNORECASE)
_MAX_LISTED_TABLE_COUNT = 10


def _find_outer_tables(directory: Path) -> list[Path]:
    """Return the tables directly in `directory` that have a standard name or mention MIDI files."""
    names = sorted(os.listdir(directory)) if os.access(directory, os.R_OK) else []
    tables = [directory / name for name in names if name.lower().endswith(_TABLE_SUFFIXES) and name[0] != "."]
    return [
        table
        for table in filter(Path.is_file, tables)
        if _STANDARD_TABLE_NAME.fullmatch(table.name)
        or any(cell.endswith(MIDI_SUFFIXES) for cell in read_preview_cells(table))
    ]


def _find_inner_tables(directory: Path) -> list[Path]:
    """Return the tables at any depth in `directory`, deepest first, except those that `prepare` or `train` wrote."""
    tables = [
        table
        for table in find_files(directory, _TABLE_SUFFIXES)
        if not is_prepared(table.parent)
        and not any((parent / "settings.toml").is_file() for parent in table.parents if directory in parent.parents)
    ]
    return sorted(tables, key=lambda table: (-len(table.parts), not _STANDARD_TABLE_NAME.fullmatch(table.name)))


def _read_tables(
    inner_tables: list[Path], outer_tables: list[Path], midi_paths: set[Path], reader: AnnotationReader
) -> dict[Path, Entry]:
    """Merge all tables. Outer tables also describe other directories, so only their rows for `midi_paths` count."""
    entries: dict[Path, Entry] = {}
    unused_tables = []
    for table in inner_tables + outer_tables:
        is_inner = table not in outer_tables
        notice_count = len(reader.notices)
        try:
            table_entries = reader.read_entries(table, table.parent, midi_paths)
        except InputError as error:
            if _STANDARD_TABLE_NAME.fullmatch(table.name) and not isinstance(error, NoFilesError):
                raise
            if reader.with_splits:
                reject_unparsed_test_rows(table, midi_paths, error)
            if not isinstance(error, NoFilesError):
                reader.notices.append(f"A table is not used: {error}")
            elif is_inner:
                unused_tables.append(table)
            continue

        if midi_paths.isdisjoint(table_entries) and not _STANDARD_TABLE_NAME.fullmatch(table.name):
            del reader.notices[notice_count:]
            unused_tables += [table] if is_inner else []
            continue
        for path, entry in table_entries.items():
            if is_inner or path in midi_paths:
                entries[path] = merge_entries(entries[path], entry, table) if path in entries else entry

    if unused_tables:
        names = ", ".join(map(str, unused_tables[:_MAX_LISTED_TABLE_COUNT]))
        reader.notices.append(
            f"{len(unused_tables):,} file(s) are not used, because they have no `file` column that names these "
            f"MIDI files: {names}{', …' if len(unused_tables) > _MAX_LISTED_TABLE_COUNT else '.'}"
        )
    return entries


def _require_midi_files(found_count: int, paths: list[Path]) -> None:
    if not found_count:
        raise InputError(f"There are no MIDI files ({', '.join(MIDI_SUFFIXES)}) in {', '.join(map(str, paths))}.")


def entries_beside(paths: list[Path], with_tables: bool = True, with_splits: bool = True) -> list[Entry]:
    """Return these files, and all in these directories, with what the tables in and just above them say."""
    files_by_root: dict[Path, list[Path]] = {}
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check its name.")
        midi_files = find_midi_files(path) if path.is_dir() else [path]
        files_by_root.setdefault(absolute(path if path.is_dir() else path.parent), []).extend(midi_files)
        files += midi_files
    _require_midi_files(len(files), paths)

    listed: dict[Path, Entry] = {}
    reader = AnnotationReader(with_splits)
    directories = {absolute(path) for path in paths if path.is_dir()}
    for root, midi_files in files_by_root.items() if with_tables else ():
        tables = _find_inner_tables(root) if root in directories else _find_outer_tables(root)
        midi_paths = set(map(absolute, midi_files))
        entries = _read_tables(tables, _find_outer_tables(root.parent), midi_paths, reader)
        listed |= {path: entry for path, entry in entries.items() if path in midi_paths}
    for notice in dict.fromkeys(reader.notices):
        logger.warning("%s", notice)
    return [replace(listed.get(absolute(path), Entry(path, "")), path=path, name=str(path)) for path in files]


def _parse_directory_split(relative_path: Path) -> str | None:
    """Return the split of the innermost directory that is named after one, if that split is held out."""
    splits = [split for name in relative_path.parent.parts if (split := parse_split(name)) and not get_qualifiers(name)]
    return splits[-1] if splits and splits[-1] != "train" else None


def _reject_unmatched_test_rows(listed: dict[Path, Entry], midi_paths: list[Path]) -> None:
    """Raise if a test row names no file while a file has no row: the row may mean that file, which would train."""
    unlisted_paths = [path for path in midi_paths if path not in listed]
    unmatched_names = [entry.name for entry in listed.values() if entry.split == "test" and not entry.path.is_file()]
    if unmatched_names and unlisted_paths:
        raise InputError(
            f"The test row '{unmatched_names[0]}' names no MIDI file, and {unlisted_paths[0]} has no row, so a test "
            "file could be trained on. Correct the name, or remove the row."
        )


def _read_directory(directory: Path, reader: AnnotationReader) -> list[Entry]:
    """Return a directory's files, and the missing ones that its tables list, so that the report names them."""
    root = absolute(directory)
    midi_paths = find_midi_files(root)
    _require_midi_files(len(midi_paths), [directory])
    listed = _read_tables(_find_inner_tables(root), _find_outer_tables(root.parent), set(midi_paths), reader)
    _reject_unmatched_test_rows(listed, midi_paths)

    directory_splits = [_parse_directory_split(path.relative_to(root)) for path in midi_paths]
    entries = []
    for path, directory_split in zip(midi_paths, directory_splits, strict=True):
        entry = listed.pop(path, Entry(path, ""))
        entries.append(replace(entry, name=path.relative_to(root).as_posix(), split=entry.split or directory_split))
    return entries + list(listed.values())


@contextmanager
def open_source(data: PathLike, reader: AnnotationReader | None = None) -> Iterator[list[Entry]]:
    """The entries of a folder, a zip or tar.gz, a table, MidiCaps or MAESTRO as downloaded, or a Hub data set."""
    reader = reader or AnnotationReader()
    path = locate(data)
    if (path / MIDICAPS_TABLE).is_file() and not any(map(parse_table_split, path.glob("*.json"))):
        path /= MIDICAPS_TABLE

    if path.is_dir():
        yield _read_directory(path, reader)
    elif path.suffix.lower() in MIDI_SUFFIXES:
        yield entries_beside([path])
    elif path.name.lower().endswith(ARCHIVE_SUFFIXES):
        with create_temporary_directory() as unpacked:
            unpack(path, unpacked / path.stem)
            yield _read_directory(unpacked / path.stem, reader)
    else:
        entries = list(reader.read_entries(path, path.parent).values())
        archives = sorted(path.parent.glob("*.tar.gz"))
        if not archives or any(entry.path.exists() for entry in entries):
            yield entries
            return

        with create_temporary_directory() as unpacked:
            for archive in archives:
                unpack(archive, unpacked)
            yield list(AnnotationReader().read_entries(path, unpacked).values())
