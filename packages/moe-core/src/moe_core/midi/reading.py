"""Opening MIDI files, with a reason for each one that cannot be used."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from mido import MidiFile

from moe_core.errors import InputError
from moe_core.files import PathLike, find_files
from moe_core.midi.events import NOTE_ON, EventTable, parse_events
from moe_core.midi.messages import create_midi_file
from moe_core.midi.parts import Arrangement, NameParser, parse_drum_name, read_parts
from moe_core.midi.scores import create_score
from moe_core.midi.splicing import TempoMap, require_one_piece
from moe_core.midi.system import read_system_events

STANDARD_SUFFIXES = (".mid", ".midi", ".kar", ".smf")
MIDI_SUFFIXES = (*STANDARD_SUFFIXES, ".rmi")

MAX_FILE_BYTES = 32 * 2**20
MAX_TRACKS = 1_000
MAX_NOTES = 2_000_000
MAX_SECONDS = 24 * 3600

_FIRST_READ_BYTES = 2**16

# The slowest tempo that a file can state.
_MAX_QUARTER_SECONDS = 2**24 / 1e6


def find_midi_files(folder: Path) -> list[Path]:
    """The MIDI files at any depth below `folder`, in order, without hidden ones."""
    return find_files(folder, MIDI_SUFFIXES)


@contextmanager
def naming_file(path: PathLike) -> Iterator[None]:
    """Turn a reason such as "it is empty" into a whole message."""
    try:
        yield
    except InputError as reason:
        raise InputError(f"{path} cannot be used: {reason}. Give another MIDI file.") from None


def _unwrapped(data: bytes) -> bytes:
    """A RIFF file holds a standard one in its chunk called "data"."""
    start = 12 if data[:4] + data[8:12] == b"RIFFRMID" else len(data)
    while start + 8 <= len(data):
        size = int.from_bytes(data[start + 4 : start + 8], "little")
        if data.startswith(b"data", start):
            return data[start + 8 : start + 8 + size]
        start += 8 + size + size % 2
    return data


def read_bytes(file: Path | bytes) -> bytes:
    """The standard MIDI file in a file."""
    try:
        with BytesIO(file) if isinstance(file, bytes) else file.open("rb") as content:
            # A read allocates its full size, so most files get a small one.
            data = content.read(_FIRST_READ_BYTES)
            if len(data) == _FIRST_READ_BYTES:
                data += content.read(MAX_FILE_BYTES + 1 - len(data))
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror})") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")

    data = _unwrapped(data)
    if not data.startswith(b"MThd") or len(data) < 14:
        raise InputError("it is not a standard MIDI file" if data else "it is empty")
    if data[12:14] == b"\0\0":
        raise InputError("it is damaged (its beat has no ticks)")
    if data[12] & 0x80:
        raise InputError("it counts time in SMPTE frames, not beats; export it again with bars and beats")
    if data.count(b"MTrk") > MAX_TRACKS:
        raise InputError(f"it has more than the limit of {MAX_TRACKS:,} tracks")
    return data


def _parse_within_limits(data: bytes) -> EventTable:
    table = parse_events(data)
    require_one_piece(data[9], len(table.track_starts) - 1)
    if np.count_nonzero((table.statuses & 0xF0 == NOTE_ON) & (table.second_data > 0)) > MAX_NOTES:
        raise InputError(f"it has more than the limit of {MAX_NOTES:,} notes")

    # Some programs leave a stray event long after the music, so a file's length is that of its notes.
    last_tick = int(table.ticks[table.statuses < NOTE_ON + 16].max(initial=0))
    if last_tick / table.ticks_per_quarter * _MAX_QUARTER_SECONDS > MAX_SECONDS:
        tempos = read_system_events(table).tempos
        if TempoMap(tempos, table.ticks_per_quarter).seconds(last_tick) > MAX_SECONDS:
            raise InputError(f"it lasts longer than the limit of {MAX_SECONDS // 3600} hours")
    return table


def read_messages(file: Path | bytes) -> MidiFile:
    """Return every message and chunk of `file`, for changing it. This is far slower than `read_arrangement`."""
    data = read_bytes(file)
    return create_midi_file(data, _parse_within_limits(data))


def read_arrangement(file: Path | bytes, parse_name: NameParser = parse_drum_name) -> Arrangement:
    """Return the parts of `file`. `parse_name` gives the instrument of a track that has a name but no program."""
    return read_parts(_parse_within_limits(read_bytes(file)), parse_name)


def read_score(file: Path | bytes) -> Any:
    """Return the parts of `file` as a symusic score in ticks."""
    return create_score(read_arrangement(file))
