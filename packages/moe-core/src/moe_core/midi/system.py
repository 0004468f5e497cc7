"""The meaning of meta events, and of the General MIDI, GS and XG SysEx messages that change what notes sound."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from moe_core.midi.controls import KEY_SHIFT, MASTER_SHIFT, MASTER_VOLUME, RHYTHM_MODE, SYSTEM_RESET
from moe_core.midi.events import META, SYSEX, SYSEX_END, EventTable, get_payload

TEXT = 0x01
TRACK_NAME = 0x03
INSTRUMENT_NAME = 0x04
LYRIC = 0x05
MARKER = 0x06
DEVICE_NAME = 0x09
PORT = 0x21
TEMPO = 0x51
TIME_SIGNATURE = 0x58
KEY_SIGNATURE = 0x59

_GM_RESET = re.compile(rb"\x7e.\x09[\x01\x03]", re.DOTALL)
_MASTER_COARSE_TUNING = re.compile(rb"\x7f.\x04\x04.(.)", re.DOTALL)
_MASTER_VOLUME = re.compile(rb"\x7f.\x04\x01.([\0-\x7f])", re.DOTALL)
_PARAMETER_CHANGES = {
    "GS": re.compile(rb"\x41.\x42\x12(...)(.+).\xf7", re.DOTALL),
    "XG": re.compile(rb"\x43[\x10-\x1f]\x4c(...)(.+)\xf7", re.DOTALL),
}

# GS numbers its parts from the drum channel.
_GS_CHANNELS = (9, *range(9), *range(10, 16))

# By standard and address, the channel (None for all) and the control number.
_PARAMETERS: dict[tuple[str, int], tuple[int | None, int]] = {
    ("GS", 0x40007F): (None, SYSTEM_RESET),
    ("GS", 0x00007F): (None, SYSTEM_RESET),
    ("GS", 0x400004): (None, MASTER_VOLUME),
    ("GS", 0x400005): (None, MASTER_SHIFT),
    ("XG", 0x00007E): (None, SYSTEM_RESET),
    ("XG", 0x000004): (None, MASTER_VOLUME),
    ("XG", 0x000006): (None, MASTER_SHIFT),
    **{("GS", 0x401015 + (part << 8)): (channel, RHYTHM_MODE) for part, channel in enumerate(_GS_CHANNELS)},
    **{("GS", 0x401016 + (part << 8)): (channel, KEY_SHIFT) for part, channel in enumerate(_GS_CHANNELS)},
    **{("XG", 0x080007 + (channel << 8)): (channel, RHYTHM_MODE) for channel in range(16)},
    **{("XG", 0x080008 + (channel << 8)): (channel, KEY_SHIFT) for channel in range(16)},
}


class MetaEvent(NamedTuple):
    tick: int
    track: int
    row: int
    payload: bytes


class Setting(NamedTuple):
    """What the SysEx message at `row` sets, as a control of `channel`, or of all channels if that is None."""

    row: int
    channel: int | None
    number: int
    value: int


@dataclass(frozen=True)
class SystemEvents:
    """`meta_events` are by type, in order of time. `standards` has "GS" and "XG" if messages of these occur."""

    meta_events: dict[int, list[MetaEvent]] = field(default_factory=lambda: defaultdict(list))
    settings: list[Setting] = field(default_factory=list)
    standards: set[str] = field(default_factory=set)

    @property
    def tempos(self) -> list[tuple[int, int]]:
        """Ticks, and microseconds to the quarter note."""
        events = (event for event in self.meta_events[TEMPO] if len(event.payload) == 3 and any(event.payload))
        return [(event.tick, int.from_bytes(event.payload)) for event in events]

    @property
    def time_signatures(self) -> list[tuple[int, int, int]]:
        """Ticks, numerators and denominators."""
        events = (event for event in self.meta_events[TIME_SIGNATURE] if len(event.payload) >= 2)
        return [(tick, data[0], 2 ** data[1]) for tick, _, _, data in events if data[0] and data[1] <= 7]

    @property
    def key_signatures(self) -> list[tuple[int, int, bool]]:
        """Ticks, counts of sharps (negative for flats), and whether the key is minor."""
        events = (event for event in self.meta_events[KEY_SIGNATURE] if len(event.payload) >= 2)
        keys = ((tick, int.from_bytes(data[:1], signed=True), data[1]) for tick, _, _, data in events)
        return [(tick, sharps, bool(mode)) for tick, sharps, mode in keys if abs(sharps) <= 7 and mode <= 1]

    def get_texts(self, meta_type: int) -> list[tuple[int, str]]:
        return [(event.tick, decode_text(event.payload)) for event in self.meta_events[meta_type]]


def decode_text(payload: bytes) -> str:
    """Return `payload` as one printable line, read as UTF-8 or else as Latin-1."""
    try:
        text = payload.decode()
    except UnicodeDecodeError:
        text = payload.decode("latin-1")
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(text.split())


def _add_settings(events: SystemEvents, row: int, message: bytes) -> None:
    if _GM_RESET.match(message):
        events.settings.append(Setting(row, None, SYSTEM_RESET, 0))
    elif match := _MASTER_COARSE_TUNING.match(message):
        events.settings.append(Setting(row, None, MASTER_SHIFT, match[1][0]))
    elif match := _MASTER_VOLUME.match(message):
        events.settings.append(Setting(row, None, MASTER_VOLUME, match[1][0]))
    for standard, pattern in _PARAMETER_CHANGES.items():
        if match := pattern.fullmatch(message):
            events.standards.add(standard)
            for address, value in enumerate(match[2], int.from_bytes(match[1])):
                if parameter := _PARAMETERS.get((standard, address)):
                    events.settings.append(Setting(row, *parameter, value))


def read_system_events(table: EventTable) -> SystemEvents:
    """Return the system events of `table`. SysEx packets are joined into messages."""
    events = SystemEvents()
    rows = list(table.system_events)
    packets: dict[int, bytes] = defaultdict(bytes)
    for row, tick, track in zip(rows, table.ticks[rows].tolist(), table.tracks[rows].tolist(), strict=True):
        event = table.system_events[row]
        if event[0] == META:
            events.meta_events[event[1]].append(MetaEvent(tick, track, row, get_payload(event)))
        elif event[0] in (SYSEX, SYSEX_END):
            packets[track] = (packets[track] if event[0] == SYSEX_END else b"") + get_payload(event)
            if packets[track].endswith(bytes([SYSEX_END])):
                _add_settings(events, row, packets.pop(track).removeprefix(bytes([SYSEX])))
    for meta_events in events.meta_events.values():
        meta_events.sort()
    return events
