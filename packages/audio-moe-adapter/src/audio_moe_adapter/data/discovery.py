"""Combining the tables and class directories of a source into rows, and naming the files that are not used."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from audio_moe_adapter.data.items import COLUMNS, TARGET_COLUMNS, USED_COLUMNS
from audio_moe_adapter.data.layout import find_split_directories, get_directory_split, infer_labels
from audio_moe_adapter.data.parquet import read_parquet
from audio_moe_adapter.sound import SUFFIXES
from moe_core import InputError
from moe_core.corpus.locating import absolute, create_path_matcher, file_finder, find_search_directory, locate
from moe_core.corpus.split_names import find_split_columns, get_qualifiers, get_split_name, is_test_flag, parse_split
from moe_core.corpus.table_preview import reject_unparsed_test_rows
from moe_core.corpus.tables import SPLITS, NoFilesError, Row, given_split, read_table, read_table_text
from moe_core.files import PathLike, find_files

_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")
_TABLE_NAME = re.compile(rf"((metadata|labels|manifest)([-_.].*)?|{'|'.join(SPLITS)})\.(csv|tsv|jsonl?)", re.IGNORECASE)
_ANNOTATION_NAME = re.compile("transcript|caption|question", re.IGNORECASE)
_MAX_LISTED_FILES = 5


@dataclass(frozen=True)
class Table:
    """The rows of the table `path`, or of the class directories under it. File names are relative to `directory`."""

    path: Path
    directory: Path
    rows: list[Row]

    @cached_property
    def find_file(self) -> Callable[[str], Path]:
        return file_finder(self.directory, SUFFIXES)

    def pair_files(self) -> list[tuple[Path, Row]]:
        """Return the rows that name a file, each with its absolute path."""
        return [(self.find_file(row["file"]), row) for row in self.rows if "file" in row]


@dataclass(frozen=True)
class Source:
    """`unused` maps tables to reasons. `unlisted` maps the recordings that have no row to their relative names."""

    tables: list[Table]
    unused: dict[str, str] = field(default_factory=dict)
    unlisted: dict[Path, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def _apply_split_columns(rows: list[Row]) -> None:
    """Fill in `split` from a column of another name that holds split names, or from a flag such as `is_test`."""
    for column in find_split_columns(rows, USED_COLUMNS):
        for row in rows:
            if (name := get_split_name(row, column)) and ("split" not in row or is_test_flag(column, row[column])):
                row["split"] = name


def _resolve_file_names(table: Table, recordings: Collection[Path]) -> None:
    """Complete the inexact names of a table of splits, or of a table without recordings below it: splits/test.csv."""
    if not (unresolved_rows := [row for file, row in table.pair_files() if not os.path.exists(file)]):
        return
    directory = absolute(table.directory)
    search_directory = find_search_directory(directory, recordings)
    if search_directory == directory and _has_standard_name(table.path):
        return

    match_paths = create_path_matcher(search_directory, recordings, SUFFIXES)
    for row in unresolved_rows:
        matches = match_paths(row["file"])
        if len(matches) == 1:
            row["file"] = os.path.relpath(matches[0], directory)
        elif matches and SPLITS.get(row.get("split", "").lower()) == "test":
            raise InputError(
                f"{table.path}: {row['file']} can be {matches[0]} or {matches[1]}. Give its path from the table."
            )


def _is_split_list(path: Path) -> bool:
    """Return True for a text file that is named after a split, such as Speech Commands' testing_list.txt."""
    # A numbered file, such as test_001.txt, is one recording's transcript.
    if path.suffix.lower() != ".txt" or re.search(r"\d", path.stem):
        return False
    return parse_split(path.stem) is not None and get_qualifiers(path.stem) <= {"list"}


def _read_split_list(path: Path) -> list[Row]:
    """Return a row for each line of `path`. Whatever follows a recording's suffix, such as a label, is dropped."""
    file_name = re.compile(rf".*?({'|'.join(map(re.escape, SUFFIXES))})\b|.+", re.IGNORECASE)
    return [
        {"file": match[0]} for line in read_table_text(path).splitlines() if (match := file_name.match(line.strip()))
    ]


def _read_rows(path: Path) -> list[Row]:
    if path.suffix.lower() == ".parquet":
        # MMSU has a file for each subject.
        subset = path.stem.split("-")[0]
        defaults = {} if subset in SPLITS else {"subset": subset}
        rows = [COLUMNS.row((defaults | record).items()) for record in read_parquet(path)]
    else:
        rows = read_table(path, COLUMNS)
    _apply_split_columns(rows)
    return rows


def _has_standard_name(table: Path) -> bool:
    return bool(_TABLE_NAME.fullmatch(table.name)) or table.suffix.lower() == ".parquet"


def _read_tables(
    root: Path, paths: list[Path], recordings: Collection[Path], split_directories: dict[Path, str]
) -> tuple[Source, dict[Path, str]]:
    """Return the tables that supply rows, and the split that any table, used or not, gives to each file."""
    top_level_tables = {path for path in paths if path.parent == root and not _is_split_list(path)}
    selected = set(filter(_has_standard_name, paths)) or top_level_tables
    source, file_splits = Source([]), dict[Path, str]()
    for path in paths:
        name = path.relative_to(root)
        try:
            table = Table(path, path.parent, _read_split_list(path) if _is_split_list(path) else _read_rows(path))
        except InputError as error:
            # A file of any other name may belong to another program.
            if path in selected and (path.stem.lower() == "metadata" or not isinstance(error, NoFilesError)):
                raise
            reject_unparsed_test_rows(path, recordings, error)
            source.unused[name.as_posix()] = f"it is not a table of recordings ({str(error).rstrip('.')})"
            continue

        if default_split := parse_split(path.stem) or get_directory_split(name, split_directories):
            for row in table.rows:
                row.setdefault("split", default_split)
        _resolve_file_names(table, recordings)
        for file, row in table.pair_files():
            # The rows of a selected table are validated later, if `where` keeps them.
            is_validated = path not in selected and file in recordings
            split = given_split(row, path) if is_validated else SPLITS.get(row.get("split", "").lower())
            if split and file_splits.get(file) != "test":
                file_splits[file] = split

        if path in selected:
            source.tables.append(table)
        else:
            source.unused[name.as_posix()] = "only its splits are read. To use its rows, give this table as the data"
    return source, file_splits


def _are_directories_classes(tables: list[Table], labels: dict[Path, str]) -> bool:
    """Return True if the directory `labels` are classes, and not for example speakers or folds."""
    rows = {file: row for table in tables for file, row in table.pair_files() if file in labels}
    if len(set(labels.values()) - {""}) < 2 or len(rows) == len(labels):
        return not tables

    matches = [row["label"].casefold() == labels[file].casefold() for file, row in rows.items() if "label" in row]
    if 2 * sum(matches) > len(matches) or all(row.keys().isdisjoint(TARGET_COLUMNS) for row in rows.values()):
        # A table that selects training rows excludes the other files deliberately.
        return not any(SPLITS.get(row.get("split", "").lower()) == "train" for row in rows.values())
    if any(_has_standard_name(table.path) or _ANNOTATION_NAME.search(table.path.stem) for table in tables):
        return False
    return not matches or 2 * len(rows) <= len(labels)


def _read_directory(root: Path) -> Source:
    files = find_files(root, ("",))
    table_paths = [path for path in files if path.suffix.lower() in _TABLE_SUFFIXES or _is_split_list(path)]
    names = {absolute(path): path.relative_to(root) for path in files if path.suffix.lower() in SUFFIXES}
    split_directories = find_split_directories([path.relative_to(root) for path in table_paths])
    recording_splits = find_split_directories(list(names.values()))
    # With recordings present, only their layout shows whether "train/notes.csv" is in a split or in a class.
    recording_directories = {parent for name in names.values() for parent in name.parents}
    split_directories = {path: split for path, split in split_directories.items() if path not in recording_directories}
    split_directories |= recording_splits

    source, file_splits = _read_tables(root, table_paths, names.keys(), split_directories)
    labels = dict(zip(names, infer_labels(list(names.values()), split_directories), strict=True))
    has_classes = _are_directories_classes(source.tables, labels)
    has_several_labels = len(set(labels.values()) - {""}) > 1

    pairs = [pair for table in source.tables for pair in table.pair_files()]
    listed = {file for file, _ in pairs}
    test_row_files = {file for file, row in pairs if SPLITS.get(row.get("split", "").lower()) == "test"}
    unlisted = {file: name.as_posix() for file, name in names.items() if file not in listed}
    if has_classes:
        source.tables.append(Table(root, root, [{"file": name} for name in unlisted.values()]))
    else:
        source.unlisted.update(unlisted)

    for file, row in (pair for table in source.tables for pair in table.pair_files()):
        if labels.get(file) and (has_classes or (has_several_labels and row.keys().isdisjoint(TARGET_COLUMNS))):
            row.update(COLUMNS.row([("label", row.get("label", labels[file]))]))
        split = file_splits.get(file) or get_directory_split(names.get(file, Path()), split_directories)
        # A test mark in a table that supplies no rows overrides the row's own split.
        if split and ("split" not in row or (file_splits.get(file) == "test" and file not in test_row_files)):
            row["split"] = split

    other_files = {path for path in files if path.suffix.lower() not in SUFFIXES}.difference(table_paths)
    if others := sorted(path.relative_to(root).as_posix() for path in other_files):
        examples = ", ".join(others[:_MAX_LISTED_FILES]) + (", …" if len(others) > _MAX_LISTED_FILES else "")
        source.notices.append(f"Not read, because they are neither recordings nor tables ({len(others):,}): {examples}")
    return source


def read_source(data: PathLike) -> Source:
    """Read a table, a directory or a Hub data set. Each row has the split and label that the layout implies."""
    path = locate(data)
    if path.suffix.lower() in SUFFIXES:
        raise InputError(f"{path} is one recording. Give a folder for each class, or a table of files.")
    if path.is_dir():
        return _read_directory(path)

    table = Table(path, path.parent, _read_rows(path))
    root = absolute(path.parent)
    named_rows = [(file.relative_to(root), row) for file, row in table.pair_files() if file.is_relative_to(root)]
    split_directories = find_split_directories([name for name, _ in named_rows])
    for name, row in named_rows:
        if split := get_directory_split(name, split_directories):
            row.setdefault("split", split)
    return Source([table])
