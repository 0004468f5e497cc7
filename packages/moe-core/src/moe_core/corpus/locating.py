"""Finding a user's data: on the Hub, in an archive, or under a name that was typed on another system."""

import os
import re
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path

from moe_core.corpus.tables import normalize_text
from moe_core.errors import InputError
from moe_core.files import PathLike, find_files, user_path
from moe_core.hub import download

_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:/([\w./-]+))?")


def absolute(path: Path) -> Path:
    # Links stay as they are: in a Hub download, every file is one.
    return Path(os.path.abspath(path))


def normalize_path(path: Path) -> str:
    """Return `path` as Windows and macOS compare it, with its spaces as they are read from a table."""
    return normalize_text(str(path)).casefold()


def file_finder(folder: Path, suffixes: tuple[str, ...]) -> Callable[[str], Path]:
    """A function from a name in a table to its path, whatever its slashes and letter case."""

    @cache
    def in_any_case() -> dict[str, Path]:
        return {normalize_path(path): path for path in find_files(absolute(folder), suffixes)}

    def find(name: str) -> Path:
        path = absolute(folder / name.replace("\\", "/"))
        return path if os.path.exists(path) else in_any_case().get(normalize_path(path), path)

    return find


def find_search_directory(directory: Path, paths: Collection[Path]) -> Path:
    """Return the nearest of `directory` and its parents that holds any of `paths`: "data" for "data/splits"."""
    candidates = (directory, *directory.parents)
    return next((parent for parent in candidates if any(path.is_relative_to(parent) for path in paths)), directory)


def create_path_matcher(
    directory: Path, paths: Collection[Path], suffixes: tuple[str, ...]
) -> Callable[[str], list[Path]]:
    """Return a function from an inexact name to the `paths` in `directory` that it can refer to.

    A name can lack its suffix or its leading directories, or have more of them, as another machine's path does.
    """

    def split_path(path: Path) -> tuple[str, ...]:
        return Path(normalize_path(path.with_suffix("") if path.suffix.lower() in suffixes else path)).parts

    @cache
    def index_by_stem() -> dict[str, list[tuple[Path, tuple[str, ...]]]]:
        index = defaultdict(list)
        for path in paths:
            if path.is_relative_to(directory):
                parts = split_path(path.relative_to(directory))
                index[parts[-1]].append((path, parts))
        return index

    def match_paths(name: str) -> list[Path]:
        if not (name_parts := split_path(Path(name.replace("\\", "/")))):
            return []
        candidates = index_by_stem().get(name_parts[-1], [])
        exact = [path for path, parts in candidates if parts == name_parts]
        return exact or [path for path, parts in candidates if parts[-len(name_parts) :] == name_parts[-len(parts) :]]

    return match_paths


def locate(data: PathLike) -> Path:
    """A file or folder that exists, or else a download of the Hub's data set `owner/name` or `owner/name/part`."""
    if user_path(data).exists():
        return user_path(data)

    match = _HUB_NAME.fullmatch(str(data))
    if match and not Path(match[1]).parent.exists():
        part = match[2] or ""
        path = download(match[1], [part, f"{part.rstrip('/')}/*"] if part else None, "dataset") / part
        if path.exists():
            return path
    raise InputError(f"'{data}' is no file or folder, and no data set on the Hub. Check its name.")


def unpack(archive: Path, folder: PathLike) -> None:
    """Extract a zip, or else a tar.gz."""
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as files:
                files.extractall(folder)
        else:
            with tarfile.open(archive, "r|gz") as members:
                members.extractall(folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"{archive} cannot be unpacked ({error}). Download it again.") from None
