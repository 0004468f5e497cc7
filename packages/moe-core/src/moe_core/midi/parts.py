"""The reader: a file's events as the parts that a General MIDI, GS or XG player sounds."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from moe_core.errors import InputError
from moe_core.midi import controls as cc
from moe_core.midi.events import CONTROL_CHANGE, PITCH_WHEEL, PROGRAM_CHANGE, Array, EventTable
from moe_core.midi.messages import DRUM_CHANNEL
from moe_core.midi.notes import MAX_TICK, pair_notes
from moe_core.midi.pedal import SUSTAIN_CONTROL
from moe_core.midi.system import (
    DEVICE_NAME,
    INSTRUMENT_NAME,
    PORT,
    TRACK_NAME,
    SystemEvents,
    decode_text,
    read_system_events,
)

# Drums count as a 129th program.
DRUMS = 128

# A port, and a channel on it.
Channel = tuple[int, int]

# Returns the program that a track's name states, or None.
NameParser = Callable[[str], int | None]

_NO_CONTROLS = np.zeros(0, cc.CONTROL)
_DRUM_NAME = re.compile(
    r"(?:[\W\d_]*(?:(?:bass ?)?drum(?: ?kit| ?set)?|kick|snare|(?:hi.?)?hat|cymbal|perc(?:ussion)?)s?)+[\W\d_]*", re.I
)

# The staves of a keyboard score. Without a suffix such as "clef", "Bass" is one only if the file has an upper staff.
_UPPER_STAFF_NAME = re.compile(
    r"[\W\d_]*(?:piano[\W_]*)?(?:treble|right(?: hand)?|r\.? ?h)(?: clef| staff)?[\W\d_]*", re.I
)
_BASS_STAFF_NAME = re.compile(r"[\W\d_]*(?:piano[\W_]*)?bass(?P<suffix> clef| staff)?[\W\d_]*", re.I)


@dataclass(frozen=True, eq=False)
class Part:
    """The notes that one channel, or one MPE zone, of one track plays with one program.

    Attributes:
        channel: From 0. For an MPE zone, its manager channel.
        program: The General MIDI program, or DRUMS.
        by_name: Whether `program` comes from a name rather than from the file's messages.
        has_own_track: Whether the track plays on no other channel, so that `track_name` is the part's name.
        notes: A NOTE array, in order of time.
        controls: The CONTROL array of all events that reach the part, in order of time.
        control_tracks: The tracks with notes on this channel that play the same instrument.
    """

    track: int
    port: int
    channel: int
    program: int
    by_name: bool
    track_name: str
    has_own_track: bool
    notes: Array
    controls: Array
    control_tracks: frozenset[int]

    @property
    def source(self) -> tuple[int, int, int]:
        """Equal for the parts that a change of program separates."""
        return self.track, self.port, self.channel


@dataclass(frozen=True, eq=False)
class Arrangement:
    """A file as a player reads it.

    Attributes:
        parts: The first part of each track and channel, and then those that follow a change of program.
        controls: The CONTROL array of each channel that has any, from all tracks.
        managers: The manager channel of each channel in an MPE zone.
    """

    table: EventTable
    system: SystemEvents
    parts: list[Part]
    controls: dict[Channel, Array]
    managers: dict[Channel, int]

    def get_controls(self, channel: Channel) -> Array:
        return self.controls.get(channel, _NO_CONTROLS)

    def find_program_changes(self, channel: Channel) -> Array:
        return cc.find_program_changes(self.get_controls(channel), channel[1] == DRUM_CHANNEL, self.system.standards)

    def get_index(self, track: int, row: int) -> int:
        """Return the index within `track` of the event at `row`."""
        return int(row - self.table.track_starts[track])


def parse_drum_name(name: str) -> int | None:
    """The default NameParser. It returns DRUMS for a name that consists of drum names, such as "Kick & Snare 2"."""
    return DRUMS if _DRUM_NAME.fullmatch(name[:40]) else None


def _find_ports(table: EventTable, system: SystemEvents) -> Array:
    """Return the port of each row. Without port events, each device name is a port."""
    events = [(event.row, event.track, event.payload[0]) for event in system.meta_events[PORT] if event.payload]
    if not events:
        devices: dict[bytes, int] = {}
        for event in system.meta_events[DEVICE_NAME]:
            events.append((event.row, event.track, min(devices.setdefault(event.payload, len(devices)), 255)))

    ports = np.zeros(len(table.ticks), np.int64)
    events.sort()
    for index, (row, track, port) in enumerate(events):
        is_first = index == 0 or events[index - 1][1] != track
        is_last = index == len(events) - 1 or events[index + 1][1] != track
        start = table.track_starts[track] if is_first else row
        ports[start : table.track_starts[track + 1] if is_last else events[index + 1][0]] = port
    return ports


def _group_by(keys: Array, values: Array) -> Iterator[tuple[int, Array]]:
    """Yield each key in ascending order, with its `values` in their order."""
    if len(keys) and (keys == keys[0]).all():
        yield int(keys[0]), values
    elif len(keys):
        order = keys.argsort(kind="stable")
        keys = keys[order]
        values = values.take(order)
        bounds = [0, *((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist(), len(keys)]
        for index, start in enumerate(bounds[:-1]):
            yield int(keys[start]), values[start : bounds[index + 1]]


def _read_controls(
    table: EventTable, system: SystemEvents, channel_ids: Array, first_note_tick: int
) -> dict[Channel, Array]:
    kinds = table.statuses & 0xF0
    rows = ((kinds == CONTROL_CHANGE) | (kinds == PROGRAM_CHANGE) | (kinds == PITCH_WHEEL)).nonzero()[0]
    kinds = kinds[rows]
    first = table.first_data[rows].astype(np.int64)
    second = table.second_data[rows].astype(np.int64)
    is_controller = kinds == CONTROL_CHANGE
    is_program = kinds == PROGRAM_CHANGE
    numbers = np.where(is_controller, first, np.where(is_program, cc.PROGRAM, cc.BEND))
    values = np.where(is_controller, second, np.where(is_program, first, (second << 7 | first) - 8192))
    columns = np.array([rows, channel_ids[rows], numbers, values])

    # An opening reset is meant to precede the set-up, even where the order of the tracks puts it later.
    # It still undoes a master volume of an earlier tick, which some files use to mute the reset itself.
    reset_ticks = [table.ticks[row] for row, _, number, _ in system.settings if number == cc.SYSTEM_RESET]
    opening_reset_tick = max((tick for tick in reset_ticks if tick <= first_note_tick), default=0)
    settings = [
        (row, channel_ids[row] & ~15 | target, number, value)
        for row, channel, number, value in system.settings
        if number != cc.SYSTEM_RESET or table.ticks[row] > first_note_tick
        if number != cc.MASTER_VOLUME or table.ticks[row] >= opening_reset_tick
        for target in (range(16) if channel is None else [channel])
    ]
    if settings:
        columns = np.concatenate([columns, np.array(settings).T], axis=1)
    columns = columns[:, np.lexsort((columns[0], table.ticks[columns[0]]))]
    rows, control_channels, numbers, values = columns[:, table.ticks[columns[0]] < MAX_TICK]

    controls = np.empty(len(rows), cc.CONTROL)
    controls["tick"] = table.ticks[rows]
    controls["row"] = rows
    controls["track"] = table.tracks[rows]
    controls["number"] = numbers
    controls["value"] = values
    channels = {divmod(channel_id, 16): group for channel_id, group in _group_by(control_channels, controls)}
    for channel_id in set(control_channels[numbers == SUSTAIN_CONTROL].tolist()):
        cc.normalize_pedal(channels[divmod(channel_id, 16)])
    for channel_id in set(control_channels[(numbers == cc.RPN_LSB) & ((values == 2) | (values == 6))].tolist()):
        cc.decode_registered_parameters(channels[divmod(channel_id, 16)])
    return channels


def _find_mpe_managers(controls: dict[Channel, Array]) -> dict[Channel, int]:
    managers: dict[Channel, int] = {}
    for (port, channel), changes in controls.items():
        if channel in (0, 15):
            member_count = min(15, changes["value"][changes["number"] == cc.MPE_MEMBER_COUNT].max(initial=0))
            if member_count:
                managers |= {(port, abs(channel - offset)): channel for offset in range(member_count + 1)}
    return managers


def _get_values_at_notes(changes: Array, notes: Array, default_value: int) -> Array:
    """Return the value in force at each note. At a note's tick, only later events of its own track follow it."""
    # Most changes are a set-up that precedes the first note.
    if not len(changes) or changes["tick"][-1] < notes["start"][0] + (changes["row"][-1] < notes["on"][0]):
        return np.full(len(notes), changes["value"][-1] if len(changes) else default_value)
    keys = changes["tick"] << 32 | changes["row"] * (changes["track"] == notes["track"][0])
    order = keys.argsort(kind="stable")
    indices = keys[order].searchsorted(notes["start"].astype(np.int64) << 32 | notes["on"], "right")
    return np.append(default_value, changes["value"][order])[indices]


def _end_notes(notes: Array, controls: Array) -> None:
    """End each note at the first All Notes Off, other mode message or system reset after its start."""
    ticks = cc.select_controls(controls, (*cc.NOTE_ENDING_CONTROLS, cc.SYSTEM_RESET))["tick"]
    if len(ticks):
        limits = np.append(ticks, MAX_TICK)[ticks.searchsorted(notes["start"], "right")]
        is_ended = (limits < notes["end"]) | (notes["is_hanging"] & (limits < MAX_TICK))
        notes["end"][is_ended] = limits[is_ended]
        notes["is_hanging"] &= ~is_ended


def _transpose_notes(notes: Array, controls: Array) -> None:
    if (controls["number"] >= cc.COARSE_TUNING).any():
        shifts = sum(_get_values_at_notes(cc.get_changes(controls, n), notes, 64) - 64 for n in cc.TRANSPOSITIONS)
        notes["pitch"] = (notes["key"] + shifts).clip(0, 127)


def _exclude_tracks(controls: Array, tracks: set[int]) -> Array:
    """Return `controls` without the channel messages of `tracks`. Their SysEx settings stay."""
    if not tracks:
        return controls
    is_sysex = np.isin(controls["number"], (cc.RHYTHM_MODE, cc.KEY_SHIFT, *cc.GLOBAL_CONTROLS))
    return controls[is_sysex | ~np.isin(controls["track"], list(tracks))]


def _split_by_program(arrangement: Arrangement, notes: Array, channel: Channel, other_tracks: set[int]) -> list[Part]:
    """Return the parts of one track's `notes` on `channel`, with `by_name` set where no program change is found.

    If the track has program changes of its own, those of `other_tracks`, which also play on the channel, do not count.
    """
    track = int(notes["track"][0])
    controls = arrangement.get_controls(channel)
    program_tracks = set(controls["track"][controls["number"] == cc.PROGRAM].tolist())
    own_controls = _exclude_tracks(controls, other_tracks & program_tracks) if track in program_tracks else controls
    is_drum_channel = channel[1] == DRUM_CHANNEL
    changes = cc.find_program_changes(own_controls, is_drum_channel, arrangement.system.standards)
    programs = np.minimum(_get_values_at_notes(changes, notes, DRUMS * is_drum_channel), DRUMS)
    groups = sorted(_group_by(programs, notes), key=lambda group: group[1]["on"][0])
    return [
        Part(track, *channel, program, not program_tracks and program != DRUMS, "", True, group, controls, frozenset())
        for program, group in groups
    ]


def _is_bass_staff(name: str, has_upper_staff: bool) -> bool:
    match = _BASS_STAFF_NAME.fullmatch(name[:40])
    return match is not None and (has_upper_staff or match["suffix"] is not None)


def _name_parts(parts: list[Part], arrangement: Arrangement, parse_name: NameParser) -> list[Part]:
    """A name gives the instrument of a part without a program. So it does where all programs are 0, as in DAWs.

    The name of a file's only track is usually the title, so it does not override a program. The name of a staff
    states no instrument.
    """
    system = arrangement.system
    is_single_track = len(arrangement.table.track_starts) == 2
    names = defaultdict(list)
    for event in (*system.meta_events[TRACK_NAME], *system.meta_events[INSTRUMENT_NAME]):
        if name := decode_text(event.payload):
            names[event.track].append(name)

    has_programs = any(_has_program(part) if part.program == DRUMS else part.program for part in parts)
    channel_counts = Counter(track for track, _, _ in {part.source for part in parts})
    has_upper_staff = any(_UPPER_STAFF_NAME.fullmatch(name[:40]) for part in parts for name in names[part.track][:1])
    named_parts = []
    for part in parts:
        # The name of a track with several channels is that of the song.
        has_own_track = channel_counts[part.track] == 1
        is_stated_kit = part.program == DRUMS and part.channel != DRUM_CHANNEL
        program = part.program
        if has_own_track and (part.by_name or not (has_programs or is_stated_kit or is_single_track)):
            named_programs = (
                parse_name(name) for name in names[part.track][:2] if not _is_bass_staff(name, has_upper_staff)
            )
            program = next((named for named in named_programs if named is not None), program)
        name = next(iter(names[part.track]), "")
        by_name = program != part.program
        named_parts.append(
            replace(part, program=program, by_name=by_name, track_name=name, has_own_track=has_own_track)
        )
    return named_parts


def _has_program(part: Part) -> bool:
    return bool(part.controls["value"][part.controls["number"] == cc.PROGRAM].any())


def _apply_controls(parts: list[Part]) -> list[Part]:
    """Give each part its controls. Tracks that a DAW left on one channel for different instruments do not share any."""
    channel_parts = defaultdict(list)
    for part in parts:
        channel_parts[part.port, part.channel].append(part)

    shared: dict[tuple[int, int, int, bool], tuple[frozenset[int], Array]] = {}
    results = []
    for part in parts:
        key = (part.port, part.channel, part.program, part.by_name)
        if key not in shared:
            neighbors = channel_parts[part.port, part.channel]
            tracks = frozenset(
                other.track
                for other in neighbors
                if other.program == part.program or not (other.by_name or part.by_name)
            )
            shared[key] = tracks, _exclude_tracks(part.controls, {other.track for other in neighbors} - tracks)
        tracks, controls = shared[key]
        _end_notes(part.notes, controls)
        if part.program != DRUMS:
            _transpose_notes(part.notes, controls)
        results.append(replace(part, controls=controls, control_tracks=tracks))
    return results


def read_parts(table: EventTable, parse_name: NameParser = parse_drum_name) -> Arrangement:
    """Return the parts in `table`. A note that no event ends lasts until the file's last note ends."""
    system = read_system_events(table)
    channel_ids = _find_ports(table, system) << 4 | table.statuses & 15
    notes = pair_notes(table, channel_ids)
    if notes["start"].max(initial=0) >= MAX_TICK:
        raise InputError(f"it is longer than the limit of {MAX_TICK:,} ticks")
    notes["end"][notes["is_hanging"]] = notes["end"].max(initial=0)

    controls = _read_controls(table, system, channel_ids, notes["start"].min(initial=MAX_TICK))
    arrangement = Arrangement(table, system, [], controls, _find_mpe_managers(controls))
    note_channels = channel_ids[notes["on"]]
    note_tracks = table.tracks[notes["on"]]
    for (port, member), manager in arrangement.managers.items():
        note_channels[note_channels == 16 * port + member] = 16 * port + manager

    # A zone whose channels were exported to a track each is still one part.
    for port, manager in {(port, manager) for (port, _), manager in arrangement.managers.items()}:
        is_in_zone = note_channels == 16 * port + manager
        zone_sources = set(zip(note_tracks[is_in_zone].tolist(), notes["channel"][is_in_zone].tolist(), strict=True))
        if len(zone_sources) == len({channel for _, channel in zone_sources}) > 0:
            note_tracks[is_in_zone] = min(zone_sources)[0]
    if arrangement.managers:
        order = notes["start"].argsort(kind="stable")
        notes, note_channels, note_tracks = notes[order], note_channels[order], note_tracks[order]

    groups = [(divmod(key & 0xFFF, 16), group) for key, group in _group_by(note_tracks << 12 | note_channels, notes)]
    channel_tracks = defaultdict(set)
    for channel, group in groups:
        channel_tracks[channel].add(int(group["track"][0]))
    first_parts = []
    later_parts = []
    for channel, group in groups:
        other_tracks = channel_tracks[channel] - {int(group["track"][0])}
        first_part, *others = _split_by_program(arrangement, group, channel, other_tracks)
        first_parts.append(first_part)
        later_parts += others
    return replace(arrangement, parts=_apply_controls(_name_parts(first_parts + later_parts, arrangement, parse_name)))
