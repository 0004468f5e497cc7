"""What gives new notes a clean channel after the end of a file: in tune, audible, and with the part's instrument."""

from bisect import insort
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from mido import Message

from moe_core.midi import controls as cc
from moe_core.midi.events import NOTE_OFF, NOTE_ON, SYSEX, SYSEX_END, Array, EventTable, get_payload
from moe_core.midi.messages import Event, decode_system_event
from moe_core.midi.parts import DRUMS, Arrangement, Part
from moe_core.midi.pedal import PRESSED_FROM, SUSTAIN_CONTROL

_FADED_FRACTION = 0.7
_LEVEL_CONTROLS = (cc.VOLUME, cc.EXPRESSION, cc.MASTER_VOLUME)
_SWITCHES = (SUSTAIN_CONTROL, cc.SOSTENUTO)
_TYPICAL_CONTROLS = (cc.MODULATION, cc.PORTAMENTO, cc.SOFT_PEDAL)
_SOUND_CONTROLS = (cc.BANK, cc.FINE_BANK, cc.PROGRAM)


def create_control_messages(channel: int, number: int, value: int) -> list[Message]:
    """Return the messages that set a controller, the program, the bend, the coarse tuning or the master volume."""
    if number == cc.MASTER_VOLUME:
        return [Message("sysex", data=(0x7F, 0x7F, 4, 1, 0, min(value, 127)))]
    if number == cc.PROGRAM:
        return [Message("program_change", channel=channel, program=value)]
    if number == cc.BEND:
        return [Message("pitchwheel", channel=channel, pitch=value)]
    pairs = [(number, value)]
    if number == cc.COARSE_TUNING:
        pairs = [(cc.RPN_MSB, 0), (cc.RPN_LSB, 2), (cc.DATA_ENTRY, value), (cc.RPN_MSB, 127), (cc.RPN_LSB, 127)]
    return [Message("control_change", channel=channel, control=control, value=value) for control, value in pairs]


def get_transpositions(controls: Array, ticks: Array) -> Array:
    """Return the semitones by which a channel with `controls` transposes a note at each of `ticks`."""
    return np.sum([cc.get_values_at(controls, number, ticks) - 64 for number in cc.TRANSPOSITIONS], axis=0)


def find_resting_bend(part: Part) -> int:
    """Return 0, unless all notes of `part` start with one bend, which is then a tuning."""
    bends = cc.get_values_at(part.controls, cc.BEND, part.notes["start"])
    return int(bends[0]) if (bends == bends[0]).all() else 0


def _find_late_releases(arrangement: Arrangement, part: Part) -> Array:
    """Return the note-offs on the channel of `part` that follow its last note, as controls with the pitch as value."""
    table = arrangement.table
    last_tick = max(other.notes["end"].max() for other in arrangement.parts if other.channel == part.channel)
    is_release = table.statuses == NOTE_OFF | part.channel
    is_release |= (table.statuses == NOTE_ON | part.channel) & (table.second_data == 0)
    rows = (is_release & (table.ticks > last_tick) & (part.program != DRUMS)).nonzero()[0]

    releases = np.zeros(len(rows), cc.CONTROL)
    releases["tick"] = table.ticks[rows]
    releases["row"] = rows
    releases["track"] = table.tracks[rows]
    releases["value"] = table.first_data[rows] + get_transpositions(part.controls, table.ticks[rows])
    return releases


def find_interruptions(arrangement: Arrangement, part: Part, starts: Array, ends: Array, pitches: Array) -> Array:
    """Return the channel mode messages and late note-offs that would end new notes of `part` too early.

    The new notes last from the ticks `starts` to `ends`, and sound at `pitches`.
    """
    mode_messages = cc.select_controls(part.controls, cc.NOTE_ENDING_CONTROLS)
    interruptions = [_select_within_notes(mode_messages, part, starts, ends)]
    releases = _find_late_releases(arrangement, part)
    for pitch in np.intersect1d(releases["value"], pitches):
        has_pitch = pitches == pitch
        pitch_releases = releases[releases["value"] == pitch]
        interruptions.append(_select_within_notes(pitch_releases, part, starts[has_pitch], ends[has_pitch]))
    return np.concatenate(interruptions)


def _select_within_notes(controls: Array, part: Part, starts: Array, ends: Array) -> Array:
    order = starts.argsort()

    # At the tick of a new note, only the events of later tracks follow it.
    started_counts = starts[order].searchsorted(controls["tick"] + (controls["track"] > part.track))
    latest_ends = np.maximum.accumulate(np.append(0, ends[order]))[started_counts]
    return controls[latest_ends > controls["tick"]]


def find_late_resets(parts: Collection[Part], start_tick: int, end_tick: int) -> dict[int, int]:
    """Return the row of each system reset that reaches new notes of `parts` from `start_tick` to `end_tick`.

    Each row maps to the first track of `parts` on its port, where the reset precedes all new notes of its tick.
    """
    target_tracks: dict[int, int] = {}
    for part in sorted(parts, key=lambda part: part.track):
        for tick, row, track, *_ in cc.select_controls(part.controls, (cc.SYSTEM_RESET,)).tolist():
            if (start_tick, part.track) < (tick, track) and tick < end_tick:
                target_tracks.setdefault(row, min(other.track for other in parts if other.port == part.port))
    return target_tracks


def _find_packet_rows(table: EventTable, last_row: int) -> list[int]:
    """Return the rows of all packets of the SysEx message that ends at `last_row`."""
    rows: list[int] = []
    for row in range(last_row, table.track_starts[table.tracks[last_row]] - 1, -1):
        event = table.system_events.get(row)
        if event and event[0] in (SYSEX, SYSEX_END):
            rows.insert(0, row)
            if event[0] == SYSEX or get_payload(event).startswith(bytes([SYSEX])):
                break
    return rows


def move_resets(
    tracks: Sequence[Sequence[Event]], arrangement: Arrangement, target_tracks: dict[int, int], tick: int
) -> list[list[Event]]:
    """Return the `tracks` of `arrangement` with the resets of `find_late_resets` moved to `tick`.

    A reset changes the state of every channel, so the result must be read again before notes are added.
    """
    table = arrangement.table
    events = [event for track in tracks for event in track]
    moved_rows = {
        packet_row: target_tracks[row]
        for row in sorted(target_tracks, key=lambda row: (table.ticks[row], row))
        for packet_row in _find_packet_rows(table, row)
    }
    results = [
        [event for row, event in enumerate(track, start_row) if row not in moved_rows]
        for track, start_row in zip(tracks, table.track_starts[:-1].tolist(), strict=True)
    ]
    for row, track_index in moved_rows.items():
        track = results[track_index]
        end_events = [track.pop()] if track[-1][1].type == "end_of_track" else []
        insort(track, (tick, events[row][1]), key=lambda event: event[0])
        track += [(max(end_tick, tick), message) for end_tick, message in end_events]
    return results


def _iterate_states(part: Part, number: int, start_tick: int) -> Iterator[tuple[int, int, int]]:
    """Yield the track, tick and value of `number` at `start_tick`, and of each later change."""
    changes = cc.get_changes(part.controls, number)
    first_index = max(0, changes["tick"].searchsorted(start_tick, "right") - 1)
    for tick, _, track, _, value in changes[first_index:].tolist():
        yield part.track if tick < start_tick else track, max(tick, start_tick), value


def _restore_sound(arrangement: Arrangement, part: Part, start_tick: int) -> Iterator[tuple[int, Event]]:
    """Undo each change of program and each system reset after the last note of `part`."""
    last_onset = part.notes["start"][-1]
    changes = cc.select_controls(part.controls, (cc.PROGRAM, cc.SYSTEM_RESET, cc.RHYTHM_MODE))
    later_changes = changes[changes["tick"] > last_onset]
    if not len(later_changes):
        return

    earlier = part.controls[part.controls["tick"] <= last_onset]
    rhythm_rows = earlier["row"][earlier["number"] == cc.RHYTHM_MODE][-1:].tolist()
    rhythm_events = (arrangement.table.system_events[row] for row in rhythm_rows)
    messages = [decode_system_event(event) for event in rhythm_events if event[0] == SYSEX]
    numbers = [*_SOUND_CONTROLS]
    if (later_changes["number"] == cc.SYSTEM_RESET).any():
        numbers += [cc.VOLUME, cc.PAN]
    for number in numbers:
        if number == cc.PROGRAM or number in earlier["number"]:
            value = int(cc.get_values_at(earlier, number, part.notes["start"][-1:])[0])
            messages += create_control_messages(part.channel, number, value)

    positions = {
        (part.track, start_tick) if tick < start_tick else (track, tick)
        for tick, _, track, *_ in later_changes.tolist()
    }
    for track, tick in sorted(positions):
        yield from ((track, (tick, message)) for message in messages)


def create_restoring_events(arrangement: Arrangement, part: Part, start_tick: int) -> list[tuple[int, Event]]:
    """Return the tracks and events that let `part` go on at `start_tick`, after the file's last note.

    The file's own events stay. Each that would spoil the new notes is followed by one that undoes it.
    """
    events = list(_restore_sound(arrangement, part, start_tick))
    used_numbers = set(part.controls["number"].tolist())
    for number in sorted(used_numbers & {*_LEVEL_CONTROLS, cc.BEND, *_SWITCHES, *_TYPICAL_CONTROLS}):
        values = np.sort(cc.get_values_at(part.controls, number, part.notes["start"]))
        target = int(values[len(values) // 2])
        if number in _SWITCHES:
            target = 0
        elif number == cc.BEND:
            target = find_resting_bend(part)
        elif number in _LEVEL_CONTROLS:
            # Notes that swell from silence all start at 0.
            target = target or cc.get_default_value(number)

        for track, tick, value in _iterate_states(part, number, start_tick):
            if number in _SWITCHES:
                is_clean = value < PRESSED_FROM
            elif number in _LEVEL_CONTROLS:
                is_clean = value >= _FADED_FRACTION * target
            else:
                is_clean = value == target
            if not is_clean:
                events += [
                    (track, (tick, message)) for message in create_control_messages(part.channel, number, target)
                ]
    return events
