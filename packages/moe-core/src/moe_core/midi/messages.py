"""Conversion between the parser's events and mido messages, without losing any.

mido's own parser drops the time of a meta event that it does not know, rewrites SysEx packets, and refuses a whole file
for a foreign chunk or an impossible key signature.
"""

from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mido import Message, MidiFile, MidiTrack, UnknownMetaMessage
from mido.midifiles.meta import build_meta_message, encode_variable_int

from moe_core.midi.events import META, SYSEX, SYSEX_END, EventTable, get_payload, iterate_chunks

DRUM_CHANNEL = 9
MELODIC_CHANNELS = [channel for channel in range(16) if channel != DRUM_CHANNEL]

# A tick from the start, and a mido message.
Event = tuple[int, Any]

# By the upper half of the status byte.
_COMMON_FIELDS = {
    8: ("note_off", "note", "velocity"),
    9: ("note_on", "note", "velocity"),
    11: ("control_change", "control", "value"),
}
_NOTE_STATUSES = {"note_off": 0x80, "note_on": 0x90}
_END_OF_TRACK_TYPE = 0x2F


class RawEvent(UnknownMetaMessage):
    """An event that mido would not write back as it was, such as a SysEx packet. `data` is all of its bytes."""

    def bytes(self) -> list[int]:
        return list(self.data)


class ForeignChunk(NamedTuple):
    """A chunk that is not a track, with its header. It precedes the track `next_track`, or follows all if None."""

    next_track: int | None
    content: bytes


class ChunkedMidiFile(MidiFile):
    """A mido file that also saves its foreign chunks."""

    def __init__(self, *args: Any, foreign_chunks: Sequence[ForeignChunk] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.foreign_chunks = tuple(foreign_chunks)

    def save(self, filename: Any = None, file: Any = None) -> None:
        super().save(file=(buffer := BytesIO()))
        header, *tracks = (_encode_chunk(*chunk) for chunk in iterate_chunks(buffer.getvalue()))
        for next_track, content in reversed(self.foreign_chunks):
            if next_track is not None and next_track < len(tracks):
                tracks[next_track] = content + tracks[next_track]
        trailing = [content for index, content in self.foreign_chunks if index is None or index >= len(tracks)]
        data = b"".join([header, *tracks, *trailing])
        if file is None:
            Path(filename).write_bytes(data)
        else:
            file.write(data)


def get_foreign_chunks(midi: MidiFile) -> tuple[ForeignChunk, ...]:
    return midi.foreign_chunks if isinstance(midi, ChunkedMidiFile) else ()


def _encode_chunk(name: bytes, content: bytes) -> bytes:
    return name + len(content).to_bytes(4) + content


def decode_system_event(event: bytes) -> Any:
    if event[0] == SYSEX:
        payload = get_payload(event)
        if payload.endswith(bytes([SYSEX_END])) and payload[:-1].isascii():
            return Message("sysex", data=payload[:-1])
    elif event[0] == META:
        try:
            message = build_meta_message(event[1], list(get_payload(event)))
            if bytes(message.bytes()) == event or event[1] == _END_OF_TRACK_TYPE:
                return message
        except Exception:
            # mido rejects an invalid value with errors of many unrelated types.
            return UnknownMetaMessage(event[1], get_payload(event))
    return RawEvent(event[0], event, type="raw_event")


def _decode_channel_event(status: int, first: int, second: int) -> Any:
    if status >> 4 not in _COMMON_FIELDS:
        return Message.from_bytes([status, first] if status >> 4 in (12, 13) else [status, first, second])

    # mido would check each field of each note and controller, which is slow.
    message_type, first_name, second_name = _COMMON_FIELDS[status >> 4]
    message = object.__new__(Message)
    vars(message).update({"type": message_type, "channel": status & 15, first_name: first, second_name: second})
    return message


def create_midi_file(data: bytes, table: EventTable) -> MidiFile:
    """Return the file `data`, whose events are `table`, with one message for each event."""
    tracks = []
    for start, end in pairwise(table.track_starts.tolist()):
        deltas = np.diff(table.ticks[start:end], prepend=0).tolist()
        columns = (column[start:end].tolist() for column in (table.statuses, table.first_data, table.second_data))
        tracks.append(MidiTrack())
        for row, delta, status, first, second in zip(range(start, end), deltas, *columns, strict=True):
            if status == SYSEX:
                message = decode_system_event(table.system_events[row])
            else:
                message = _decode_channel_event(status, first, second)
            vars(message)["time"] = delta
            tracks[-1].append(message)

    foreign_chunks = []
    track_count = 0
    for name, content in list(iterate_chunks(data))[1:]:
        if name == b"MTrk":
            track_count += 1
        elif name.isascii() and name.decode().isprintable() and name != b"MThd":
            next_track = track_count if track_count < len(tracks) else None
            foreign_chunks.append(ForeignChunk(next_track, _encode_chunk(name, content)))
    file_type = min(int.from_bytes(data[8:10]), 2)
    return ChunkedMidiFile(
        type=file_type, ticks_per_beat=table.ticks_per_quarter, tracks=tracks, foreign_chunks=foreign_chunks
    )


def create_event_table(tracks: Iterable[Iterable[Event]], ticks_per_quarter: int) -> EventTable:
    """Return the table that parsing a file of these tracks gives, with one row for each message."""
    values: list[int] = []
    track_starts = [0]
    system_events = {}
    for events in tracks:
        for tick, message in events:
            if status := _NOTE_STATUSES.get(message.type):
                values += tick, status | message.channel, message.note, message.velocity
                continue
            content = message.bytes()
            if message.type == "sysex":
                content[1:1] = encode_variable_int(len(content) - 1)
            if content[0] >= SYSEX:
                system_events[len(values) // 4] = bytes(content)
                content = [SYSEX]
            values += tick, *[*content, 0, 0][:3]
        track_starts.append(len(values) // 4)

    columns = np.array(values, np.int64).reshape(-1, 4).T
    statuses, first_data, second_data = columns[1:].astype(np.uint8)
    return EventTable(
        ticks_per_quarter, np.array(track_starts), columns[0], statuses, first_data, second_data, system_events
    )
