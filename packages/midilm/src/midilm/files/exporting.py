"""A document as stems, and as a General MIDI player needs it."""

from dataclasses import replace
from itertools import chain, count

import numpy as np
from mido import Message, MetaMessage, MidiFile

from midilm.files.document import Document
from midilm.music.piece import DRUMS
from midilm.music.writing import as_meta_text
from moe_core.midi import controls as cc
from moe_core.midi.events import CHANNEL_PRESSURE, KEY_PRESSURE, SYSEX, Array
from moe_core.midi.messages import DRUM_CHANNEL, MELODIC_CHANNELS, Event
from moe_core.midi.restoring import create_control_messages, get_transpositions
from moe_core.midi.splicing import create_releases

_CONDUCTOR = "set_tempo", "time_signature", "key_signature", "marker"
_BANK_CONTROLS = (cc.BANK, cc.FINE_BANK)
_SYSEX_TRANSPOSITIONS = (cc.KEY_SHIFT, cc.MASTER_SHIFT, cc.SYSTEM_RESET)


def _find_rows(document: Document, indices: list[int], has_own_programs: bool) -> list[int]:
    """Return the rows of the notes of the parts `indices`, and of all events that reach them, in order of time."""
    arrangement = document.arrangement
    table = arrangement.table
    parts = [arrangement.parts[index] for index in indices]
    notes = np.concatenate([part.notes for part in parts])
    track, port, channel = parts[0].source
    channels = {channel} | {
        member
        for (zone_port, member), manager in arrangement.managers.items()
        if (zone_port, manager) == (port, channel)
    }
    controls = np.concatenate([parts[0].controls, *(arrangement.get_controls((port, n)) for n in channels - {channel})])

    is_own = controls["track"] == track
    is_program = controls["number"] == cc.PROGRAM
    if not has_own_programs:
        controls = controls[~is_program & ~np.isin(controls["number"], _BANK_CONTROLS)]
    elif (is_program & is_own).any():
        controls = controls[~is_program | is_own | ~np.isin(controls["track"], list(parts[0].control_tracks))]

    is_pressure = np.isin(table.statuses, [kind | n for kind in (KEY_PRESSURE, CHANNEL_PRESSURE) for n in channels])
    pressure_rows = (is_pressure & (table.tracks == track)).nonzero()[0]
    rows = np.unique(np.concatenate([controls["row"], pressure_rows, notes["on"], notes["off"][notes["off"] >= 0]]))

    # At one tick, the set-up in other tracks precedes the part's own events.
    ordered_rows: list[int] = rows[np.lexsort((table.tracks[rows] == track, table.ticks[rows]))].tolist()
    return ordered_rows


def _create_master_volume_events(controls: Array) -> list[Event]:
    """Return a universal SysEx message for each change of the master volume in `controls`."""
    if cc.MASTER_VOLUME not in controls["number"]:
        return []
    changes = cc.get_changes(controls, cc.MASTER_VOLUME)[["tick", "value"]].tolist()
    return [
        (tick, message) for tick, value in changes for message in create_control_messages(0, cc.MASTER_VOLUME, value)
    ]


def _extract_part(document: Document, index: int, channel: int | None) -> list[Event]:
    """Return the events of part `index` and its siblings, moved to `channel` unless that is None.

    Notes get the pitch that SysEx messages give them, and a program change if only a name gave the instrument.
    """
    indices = document.find_siblings(index)
    part = document.parts[index]
    arrangement = document.arrangement
    controls = arrangement.parts[index].controls
    notes = np.concatenate([arrangement.parts[sibling].notes for sibling in indices])
    if part.program != DRUMS:
        shifts = get_transpositions(cc.select_controls(controls, _SYSEX_TRANSPOSITIONS), notes["start"])
        notes["key"] = (notes["key"] + shifts).clip(0, 127)
    keys = {row: key for on, off, key in notes[["on", "off", "key"]].tolist() for row in (on, off)}

    events = [event for _, event in create_releases(notes)]
    if part.by_name:
        events.append((0, Message("program_change", channel=part.channel, program=part.program % DRUMS)))
    for row in _find_rows(document, indices, not part.by_name):
        tick, message = document.get_event(row)
        if row in keys and keys[row] != message.note:
            message = message.copy(note=keys[row])
        if arrangement.table.statuses[row] != SYSEX:
            events.append((tick, message))
    if channel not in (None, part.channel):
        events = [(tick, message.copy(skip_checks=True, channel=channel)) for tick, message in events]
    return sorted(_create_master_volume_events(controls) + events, key=lambda event: event[0])


def _get_first_parts(document: Document) -> list[int]:
    """Return the index of the first part of each track and channel."""
    return list(range(len({part.source for part in document.parts})))


def _is_mpe_zone(document: Document, index: int) -> bool:
    return document.parts[index].source[1:] in document.arrangement.managers


def _file(document: Document, tracks: list[list[Event]]) -> MidiFile:
    """Every track ends exactly on the last bar line. A release that comes a little after it is brought forward."""
    end = int(document.bar_ticks(document.piece)[-1])
    conductor = [each for each in document.events_of(*_CONDUCTOR) if each[0] < end]
    ended = [
        [*((min(tick, end), each) for tick, each in events), (end, MetaMessage("end_of_track"))]
        for events in [conductor, *tracks]
    ]
    return replace(document, type=1, tracks=ended, foreign_chunks=()).to_midi()


def stems(document: Document, notices: list[MetaMessage]) -> dict[str, MidiFile]:
    """A file for each part, by its name, with the tempos, signatures and markers. All are equally long."""
    files = {}
    for index in _get_first_parts(document):
        part = document.parts[index]
        channel = None
        if part.program == DRUMS:
            channel = DRUM_CHANNEL
        elif part.channel == DRUM_CHANNEL:
            channel = 0
        heading = [(0, each) for each in (MetaMessage("track_name", name=as_meta_text(part.name)), *notices)]
        files[part.name] = _file(document, [heading + _extract_part(document, index, channel)])
    return files


def playable(document: Document, ends_on_bar_line: bool) -> MidiFile:
    """The file itself, unless names give its instruments. Then each part gets a channel, on as many ports as needed."""
    if not ends_on_bar_line and not any(part.by_name for part in document.parts):
        return document.to_midi()

    ports = count(1)
    melodic_channels = ((port, channel) for port in chain([0], ports) for channel in MELODIC_CHANNELS)
    drum_ports = chain([0], ports)
    tracks = []
    for index in _get_first_parts(document):
        channel: int | None = None
        if _is_mpe_zone(document, index):
            port = next(ports)
        elif document.parts[index].program == DRUMS:
            port, channel = next(drum_ports), DRUM_CHANNEL
        else:
            port, channel = next(melodic_channels)
        heading = [(0, MetaMessage("midi_port", port=port % 256))] if port else []
        tracks.append(heading + _extract_part(document, index, channel))
    return _file(document, tracks)
