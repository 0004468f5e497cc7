"""Reading and writing users' files without losing any."""

import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from io import StringIO
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from moe_core.errors import InputError

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 2**31
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")

# In order of precedence. A short file does not hold enough evidence to tell more code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]

# What is still being written, and what says that a folder is being worked in.
PARTIAL, LOCK = ".partial-", ".lock"


def user_path(name: PathLike) -> Path:
    """A path as a user gives it, in which ~ is their home."""
    return Path(os.path.expanduser(name))


def read_text(path: Path) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file, with its line ends as newlines."""
    # The base installation of moe-core imports this module, and reads no text.
    from charset_normalizer import from_bytes

    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        raise InputError(f"{path} is a spreadsheet. Save it as CSV, in UTF-8.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES // 2**30} GiB for text. Split it.")
    matches = from_bytes(path.read_bytes(), threshold=0.5, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match) or str(match).startswith("{\\rtf"):
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it again as UTF-8.")
    return StringIO(str(match), newline=None).read()


def find_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files with these suffixes at any depth below `folder`, in order, without hidden ones."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        # Links are followed, but no folder is read twice, so a loop of them ends.
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)

        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in names if name.lower().endswith(suffixes) and name[0] != "."]
    return sorted(found)


def require_free(path: Path, force: bool = False) -> None:
    """Refuse to write over something. `force` allows it for a file, never for a folder that holds anything."""
    if path.is_dir():
        if any(path.iterdir()):
            raise InputError(f"{path} is a folder that is not empty. Choose another name.")
    elif path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file, so it cannot be replaced. Choose another name.")
    elif path.exists() and not force:
        raise InputError(f"{path} already exists. Choose another name, or replace it with --force (force=True).")


def require_writable(path: Path) -> None:
    """Fail now if no file can be made at `path`, rather than after work that cannot be done again."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Choose another place.") from None


def require_output(path: Path, force: bool = False, is_directory: bool = False) -> None:
    """Raise InputError now if `atomic_output` could not write `path` later. Nothing is left on the disk."""
    try:
        require_free(path, force)
        if path.is_dir() and not is_directory:
            raise InputError(f"{path} is a folder. Give the name of a file.")

        # Creating the missing components in a temporary directory also tests their names.
        target = path.resolve()
        ancestor = next(parent for parent in target.parents if parent.exists())
        with TemporaryDirectory(dir=ancestor, prefix=PARTIAL) as directory:
            probe = Path(directory, target.relative_to(ancestor))
            probe.parent.mkdir(parents=True, exist_ok=True)
            probe.write_bytes(b"\0")
    except (OSError, RuntimeError) as error:
        # `resolve` raises RuntimeError for a symbolic link loop.
        reason = getattr(error, "strerror", error)
        raise InputError(f"{path} cannot be written ({reason}). Choose another output path.") from None


@contextmanager
def atomic_output(path: Path, force: bool = False) -> Iterator[Path]:
    """Yield a name to write a file or folder under. It becomes `path` only if the block succeeds."""
    require_free(path, force)
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{PARTIAL}{uuid.uuid4().hex[:12]}{path.suffix}")

    try:
        yield partial
        require_free(path, force)
        if path.is_dir():
            if not partial.is_dir():
                raise InputError(f"{path} is a folder. Give the name of a file.")
            target.rmdir()
        partial.replace(target)
    except OSError as error:
        # The user knows the output by its own name.
        if str(error.filename) == str(partial):
            error.filename = str(path)
        raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        partial.unlink(missing_ok=True)


def is_unused(folder: Path) -> bool:
    """Whether there is nothing here but what a killed process may have left."""
    if not folder.is_dir():
        return not folder.exists()
    return all(each.name.startswith((PARTIAL, LOCK)) for each in folder.iterdir())


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Keep other processes out. SQLite's lock is portable, ends with its process, and no worker inherits it."""
    require_writable(folder / LOCK)
    with closing(sqlite3.connect(folder / LOCK, timeout=0, check_same_thread=False)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            # Some network file systems have no locks, which is no reason to refuse the work.
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(f"Another process is at work in {folder}. Wait for it, or stop it.") from None
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / LOCK).unlink()


def flush_to_disk(folder: Path) -> None:
    """Make a folder's files outlast a power cut. Some file systems only now report that they are full."""
    for path in (each for each in folder.rglob("*") if each.is_file()):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def fresh_path(path: Path) -> Path:
    """`path`, or the first of `name-2`, `name-3`, … that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in numbered if not each.exists()) if path.exists() else path
