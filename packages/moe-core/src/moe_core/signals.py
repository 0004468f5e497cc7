"""Letting Ctrl-C, SIGTERM and a closed terminal stop work at a moment of its own choosing."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]

# Windows has no SIGHUP, and under nohup it must stay ignored.
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
    _STOP_SIGNALS.append(signal.SIGHUP)


@contextmanager
def catching_stop_signals() -> Iterator[threading.Event]:
    """Turn the first of these signals into a flag, so that work can end in order and be saved."""
    asked = threading.Event()
    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous = {int(number): signal.getsignal(number) for number in numbers}

    def note(number: int, _: Any) -> None:
        asked.set()
        # A second Ctrl-C insists. SIGTERM comes twice anyway: from a scheduler, and passed on by the launcher.
        if number == signal.SIGINT:
            signal.signal(number, previous[number])

    for number in previous:
        signal.signal(number, note)
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def exiting_on_termination() -> Iterator[None]:
    """Raise SystemExit on SIGTERM and SIGHUP, so that temporary files are removed as they are after Ctrl-C."""
    process_id = os.getpid()
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [number for number in _STOP_SIGNALS if is_main_thread and signal.getsignal(number) == signal.SIG_DFL]

    def exit_process(number: int, _: Any) -> None:
        # A forked worker inherits this handler, and its pool would catch the exception.
        if os.getpid() != process_id:
            os._exit(128 + number)
        raise SystemExit(128 + number)

    for number in numbers:
        signal.signal(number, exit_process)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def ignore_stop_signals(_worker: int) -> None:
    """For data workers. Schedulers signal every process, and a worker's death would end the run unsaved."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
