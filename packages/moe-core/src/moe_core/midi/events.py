"""The parser: a standard MIDI file's bytes as one array of events."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moe_core.errors import InputError

Array = NDArray[Any]

NOTE_OFF = 0x80
NOTE_ON = 0x90
KEY_PRESSURE = 0xA0
CONTROL_CHANGE = 0xB0
PROGRAM_CHANGE = 0xC0
CHANNEL_PRESSURE = 0xD0
PITCH_WHEEL = 0xE0
SYSEX = 0xF0
SYSEX_END = 0xF7
META = 0xFF
END_OF_TRACK = b"\xff\x2f\0"

_SYSTEM_DATA_SIZES = {0xF1: 1, 0xF2: 2, 0xF3: 1}
_MAX_DELTA_BYTES = 5

# Nearly all events have two data bytes. A regular expression finds runs of them, which NumPy then decodes together.
_RUN = re.compile(rb"(?:[\x80-\xff]{0,4}+[\0-\x7f][\x80-\xbf\xe0-\xef]?+[\0-\x7f][\0-\x7f]){1,256}")
_QUANTITY = re.compile(rb"[\x80-\xff]{0,4}[\0-\x7f]")


@dataclass(frozen=True)
class EventTable:
    """All events, track by track. Each array has one row for each event.

    Attributes:
        track_starts: The first row of each track, and then the row count.
        statuses: The status byte, or SYSEX for any event that is not a channel message.
        system_events: By row, the bytes of each event that is not a channel message, as a file stores them.
    """

    ticks_per_quarter: int
    track_starts: Array
    ticks: Array
    statuses: Array
    first_data: Array
    second_data: Array
    system_events: dict[int, bytes]

    @cached_property
    def tracks(self) -> Array:
        """The track of each row."""
        return np.arange(len(self.track_starts) - 1).repeat(self.track_starts[1:] - self.track_starts[:-1])


def iterate_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the name and the content of each chunk."""
    start = 0
    while start + 8 <= len(data):
        end = start + 8 + int.from_bytes(data[start + 4 : start + 8])
        if end > len(data) and data.startswith(b"MTrk", start) and not data.endswith(END_OF_TRACK):
            raise _create_damage_error()
        yield data[start : start + 4], data[start + 8 : end]
        start = end


def _create_damage_error(cause: str = "it ends too soon") -> InputError:
    return InputError(f"it is damaged ({cause})")


def _skip_quantity(data: bytes, position: int) -> int:
    """Return the position after the variable-length quantity at `position`."""
    if match := _QUANTITY.match(data, position):
        return match.end()
    if position + _MAX_DELTA_BYTES > len(data):
        raise _create_damage_error()
    raise _create_damage_error(f"a time or a length has over {_MAX_DELTA_BYTES} bytes")


def _find_payload(data: bytes, position: int) -> tuple[int, int]:
    """Return the start and the end of the payload of the meta or SysEx event whose status is at `position`."""
    position += 2 if data[position] == META else 1
    if position < len(data) and data[position] < 0x80:
        return position + 1, position + 1 + data[position]
    start = _skip_quantity(data, position)
    size = 0
    for byte in data[position:start]:
        size = size << 7 | byte & 0x7F
    return start, start + size


def get_payload(event: bytes) -> bytes:
    """Return the bytes after the length of a meta or SysEx event."""
    return event[_find_payload(event, 0)[0] :]


def _normalize_track(chunk: bytes, output: list[bytes], system_events: list[bytes]) -> None:
    """Append the events to `output` with two data bytes each. A placeholder stands for each of `system_events`."""
    position = 0
    data_size = 0  # of the running status, which is kept across system events as players keep it
    padding_start = len(chunk.rstrip(b"\0"))
    while position < len(chunk):
        status_position = position + 1 if chunk[position] < 0x80 else _skip_quantity(chunk, position)
        if status_position == len(chunk):
            raise _create_damage_error()
        status = chunk[status_position]
        if status < SYSEX:
            if status >= NOTE_OFF:
                data_size = 1 if PROGRAM_CHANGE <= status < PITCH_WHEEL else 2
            elif not data_size:
                raise _create_damage_error("an event has no status")

            if data_size == 2 and (run := _RUN.match(chunk, position)):
                end = run.end()
                output.append(run[0])
            else:
                start = status_position + (status >= NOTE_OFF)
                end = start + data_size
                output.append(
                    chunk[position:start] + bytes(min(byte, 127) for byte in chunk[start:end]).ljust(2, b"\0")
                )
        else:
            if status in (META, SYSEX, SYSEX_END):
                end = _find_payload(chunk, status_position)[1]
            else:
                end = status_position + 1 + _SYSTEM_DATA_SIZES.get(status, 0)
            system_events.append(chunk[status_position:end])
            output.append(chunk[position:status_position] + b"\xf0\0\0")
            if end >= padding_start and system_events[-1] == END_OF_TRACK:
                return

        if end > len(chunk):
            raise _create_damage_error()
        position = end


def parse_events(data: bytes) -> EventTable:
    """Return the events of all track chunks, also of those beyond the header's count."""
    (_, header), *chunks = iterate_chunks(data)
    tracks = [chunk for name, chunk in chunks if name == b"MTrk"]
    if len(header) < 6 or len(tracks) < int.from_bytes(header[2:4]):
        raise _create_damage_error()

    system_events: list[bytes] = []
    normalized = []
    for chunk in tracks:
        output: list[bytes] = []
        _normalize_track(chunk, output, system_events)
        normalized.append(b"".join(output))
    content = np.frombuffer(b"".join(normalized), np.uint8)

    # Each event now has exactly three bytes below 0x80: the last of its delta time, and its two data bytes.
    delta_ends, first_positions, second_positions = (content < 0x80).nonzero()[0].reshape(-1, 3).T
    deltas = content[delta_ends].astype(np.int64)
    rows = np.arange(len(deltas))

    # The byte before the first event is the last one of `content`, which is below 0x80.
    long_rows = (content[delta_ends - 1] >= 0x80).nonzero()[0]
    for byte_index in range(1, _MAX_DELTA_BYTES):
        if not len(long_rows):
            break
        deltas[long_rows] |= (content[delta_ends[long_rows] - byte_index].astype(np.int64) & 0x7F) << 7 * byte_index
        long_rows = long_rows[content[delta_ends[long_rows] - byte_index - 1] >= 0x80]

    statuses = content[first_positions - 1]
    system_rows = (statuses == SYSEX).nonzero()[0]
    statuses = statuses[np.maximum.accumulate(rows * ((statuses >= NOTE_OFF) & (statuses < SYSEX)))]
    statuses[system_rows] = SYSEX

    track_starts = delta_ends.searchsorted(np.cumsum([0, *map(len, normalized)]))
    totals = np.concatenate([[0], deltas.cumsum()])
    ticks = totals[1:] - totals[track_starts[:-1]].repeat(track_starts[1:] - track_starts[:-1])
    return EventTable(
        int.from_bytes(header[4:6]),
        track_starts,
        ticks,
        statuses,
        content[first_positions],
        content[second_positions],
        dict(zip(system_rows.tolist(), system_events, strict=True)),
    )
