"""Working through many files on all cores."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import parent_process
from threading import Thread
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def with_progress(items: Iterable[Item], doing: str, total: int) -> Iterable[Item]:
    """The items, with a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        return items

    # Importing rich draws from Python's global random generator.
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), transient=True)


def _end_with_parent() -> None:
    """A worker whose parent was killed would otherwise wait for work for ever."""

    def watch() -> None:
        parent: Any = parent_process()
        parent.join()
        os._exit(1)

    Thread(target=watch, daemon=True).start()


def map_files(work: Callable[[Item], Result], items: Sequence[Item], doing: str, chunk: int = 32) -> Iterator[Result]:
    """`work` on each item, in order. A process takes a `chunk` at a time, and two do not repay starting any."""
    if len(items) <= 2 * chunk:
        yield from map(work, items)
        return

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    pool = ProcessPoolExecutor(cores, initializer=_end_with_parent)
    try:
        yield from with_progress(pool.map(work, items, chunksize=chunk), doing, len(items))
    finally:
        pool.shutdown(cancel_futures=True)
