"""Where live messages come from and go to: MIDI ports, a replayed file, or nowhere."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import mido

from moe_core import InputError
from moe_core.errors import require_modules
from moe_core.midi.splicing import Timed, copied, release_hanging

VIRTUAL = "virtual"
PORT_NAME = "dsmr"

_LAST_CALLBACK_SECONDS = 0.05

Direction = Literal["input", "output"]


@contextmanager
def _midi_system() -> Iterator[None]:
    if "MIDO_BACKEND" not in os.environ:
        require_modules("Playing through MIDI ports", "rtmidi", packages="python-rtmidi")
    try:
        yield
    except (ImportError, OSError, RuntimeError, SystemError, NotImplementedError) as error:
        cause = str(error).strip().rstrip(".")
        raise InputError(f"MIDI ports cannot be used here ({cause}). --replay FILE needs none.") from None


def port_names() -> dict[str, list[str]]:
    """The system's MIDI inputs and outputs."""
    with _midi_system():
        return {
            "inputs": [*dict.fromkeys(mido.get_input_names())],
            "outputs": [*dict.fromkeys(mido.get_output_names())],
        }


def choose_port(direction: Direction, wanted: str | None) -> str:
    """The port whose name holds `wanted`. Without that, the only instrument, or with none a virtual port."""
    names = port_names()[f"{direction}s"]
    if wanted in names or (wanted or "").lower() == VIRTUAL:
        return wanted if wanted in names else VIRTUAL

    # Linux always lists a loopback port, and another session may be running.
    instruments = [name for name in names if "through" not in name.lower() and PORT_NAME not in name]
    matches = [name for name in names if wanted.lower() in name.lower()] if wanted else instruments or [VIRTUAL]
    if len(matches) == 1:
        return matches[0]

    problem = f"There are several MIDI {direction}s" if matches else f"No MIDI {direction} is called '{wanted}'"
    raise InputError(f"{problem}. Give --{direction} one of: {'; '.join([*(matches or names), VIRTUAL])}.")


@contextmanager
def open_port(direction: Direction, name: str, **options: Any) -> Iterator[Any]:
    """A mido port. Other programs find a virtual one under PORT_NAME."""
    opener = mido.open_input if direction == "input" else mido.open_output
    with _midi_system():
        port = opener(PORT_NAME, virtual=True, **options) if name == VIRTUAL else opener(name, **options)

    try:
        yield port
    finally:
        # mido closes an rtmidi input with its callback still set. A message that arrives just then waits for the
        # interpreter, which is waiting for that message's thread, and both hang for good.
        if direction == "input" and hasattr(port, "_rt"):
            port._rt.cancel_callback()
            time.sleep(_LAST_CALLBACK_SECONDS)
            port._rt.delete()
            port.closed = True
        port.close()


class Arrivals:
    """A port's messages. They are timed as they arrive, on the port's own thread, however busy the model is."""

    is_finished = False

    def __init__(self) -> None:
        self._waiting: deque[Timed] = deque()

    def note(self, message: mido.Message) -> None:
        self._waiting.append((time.perf_counter(), message))

    def receive(self, now: float) -> list[Timed]:
        return [self._waiting.popleft() for _ in range(len(self._waiting))]


class Replay:
    """A file that stands in for a keyboard. It starts with its first note when it is first asked."""

    def __init__(self, midi: mido.MidiFile) -> None:
        self._waiting: deque[Timed] = deque()
        self._start: float | None = None

        midi, second, has_begun = copied(midi), 0.0, False
        release_hanging(midi)
        for message in midi:
            second += message.time * has_begun
            has_begun |= message.type == "note_on"
            if not message.is_meta:
                self._waiting.append((second, message))

    @property
    def is_finished(self) -> bool:
        return not self._waiting

    def receive(self, now: float) -> Iterator[Timed]:
        self._start = now if self._start is None else self._start
        while self._waiting and self._start + self._waiting[0][0] <= now:
            second, message = self._waiting.popleft()
            yield self._start + second, message


class Nowhere:
    """The output of a session that is only recorded."""

    def send(self, message: mido.Message) -> None:
        pass
