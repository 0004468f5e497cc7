"""Temporary directories that do not outlive their process: the next one removes what a killed process left."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from moe_core.files import LOCK, alone_in

_PREFIX = "moe-temporary-"

# Created once the lock is held, so that a directory that is still being set up does not count as abandoned.
_MARKER = f"{LOCK}-held"


@contextmanager
def claim_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, so that `remove_abandoned` removes it only if this process dies in the block."""
    with alone_in(directory):
        (directory / _MARKER).touch()
        try:
            yield
        finally:
            (directory / _MARKER).unlink(missing_ok=True)


def remove_abandoned(parent: Path, prefix: str) -> None:
    """Remove the claimed directories `parent/prefix*` whose process has ended."""
    for directory in parent.glob(f"{prefix}*"):
        with suppress(sqlite3.Error, OSError):
            if (directory / _MARKER).exists():
                with closing(sqlite3.connect(directory / LOCK, timeout=0)) as lock:
                    lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
                # A process that ends normally removes the marker before it releases the lock.
                if (directory / _MARKER).exists():
                    shutil.rmtree(directory)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a new directory in the system's temporary directory."""
    remove_abandoned(Path(gettempdir()), _PREFIX)
    with TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name, claim_directory(Path(name)):
        yield Path(name)
