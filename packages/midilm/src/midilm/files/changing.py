"""Splicing new notes into a document. Every event outside the change keeps its tick, its track and its order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from mido import Message, MetaMessage, bpm2tempo

from midilm.files.channels import create_reset_messages, get_setup_ticks
from midilm.files.document import TICKED_NOTE, Document
from midilm.files.naming import Part, instrument_notices
from midilm.files.tempo import SLOWED_FRACTION, find_resumed_bpm
from midilm.music.instruments import INSTRUMENTS
from midilm.music.mixing import create_setup_messages
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, Array, Piece, in_order
from midilm.music.writing import as_meta_text
from moe_core.midi import controls as cc
from moe_core.midi.messages import DRUM_CHANNEL, Event
from moe_core.midi.parts import Channel
from moe_core.midi.restoring import (
    create_restoring_events,
    find_interruptions,
    find_late_resets,
    find_resting_bend,
    get_transpositions,
    move_resets,
)
from moe_core.midi.splicing import create_releases
from moe_core.midi.system import TEMPO

# A played note this little before a bar line belongs to the next bar.
_EARLY_STEPS = 2


def notes_within(document: Document, piece: Piece, bars: range, parts: Sequence[int]) -> Array:
    """Which of the document's notes these parts play in these bars."""
    notes, (start, end) = document.notes, document.bar_ticks(piece)[[bars.start, bars.stop]]
    is_early = document.steps(notes["start"]) >= piece.bar_lines[bars.stop] - _EARLY_STEPS
    is_early &= bars.stop < len(piece.bars)
    return np.isin(notes["part"], parts) & (start <= notes["start"]) & (notes["start"] < end) & ~is_early


def _merged(old: Sequence[Event], new: Iterable[Event]) -> list[Event]:
    """At one tick, new releases come before what was there, and other new events after it."""
    end = [old[-1]] if old and old[-1][1].type == "end_of_track" else []
    ranked = [(tick, 1, message) for tick, message in old[: len(old) - len(end)]]
    ranked += [(tick, 0 if message.type == "note_off" else 2, message) for tick, message in new]
    events = [(tick, message) for tick, _, message in sorted(ranked, key=lambda each: each[:2])]
    return events + [(max(tick, events[-1][0] if events else 0), message) for tick, message in end]


@dataclass(frozen=True, eq=False)
class Change:
    """Rewriting `bars` of `piece`, whose tracks are the document's parts and then those that are `added`.

    `removed` marks the document's notes that go.
    """

    document: Document
    piece: Piece
    bars: range
    removed: Array
    added: Sequence[Part] = ()

    @property
    def parts(self) -> list[Part]:
        return [*self.document.parts, *self.added]

    @property
    def is_continuation(self) -> bool:
        return self.bars.start >= len(self.document.piece.bars)

    def _channel_of(self, part: int) -> Channel:
        return self.parts[part].port, self.parts[part].channel

    def _in_ticks(self, steps: Array) -> Array:
        lines, ticks = self.piece.bar_lines, self.document.bar_ticks(self.piece)
        bars = lines.searchsorted(steps, "right") - 1
        exact = ticks[bars] + np.rint((steps - lines[bars]) * self.document.ticks_per_quarter / STEPS_PER_QUARTER)
        return np.minimum(exact, ticks[np.minimum(bars + 1, len(ticks) - 1)]).astype(np.int64)

    def _sounding_with(self, part: int) -> list[int]:
        """The parts that reach the same instrument. Tracks that a DAW left on one channel each have their own."""
        edited_part = self.parts[part]
        has_programs = self.document.arrangement.find_program_changes(self._channel_of(part))["value"].any()
        is_shared = (edited_part.channel == DRUM_CHANNEL or has_programs) and not edited_part.by_name
        return [
            index
            for index, other in enumerate(self.parts)
            if other.source == edited_part.source or (is_shared and self._channel_of(index) == self._channel_of(part))
        ]

    def _placed(self, notes: Array, there: Array, part: int, first: int, last: int) -> Array:
        """A part's new notes in ticks, between `first` and `last`, giving way to those that are `there`.

        Two notes of one pitch cannot overlap, because either's release would end the other. Nor can two of a wind.
        """
        placed = np.zeros(len(notes), TICKED_NOTE)
        placed["pitch"], placed["velocity"], placed["part"] = notes["pitch"], notes["velocity"], part
        placed["start"] = np.maximum(first, self._in_ticks(notes["start"]))
        placed["end"] = np.clip(self._in_ticks(notes["start"] + notes["duration"]), placed["start"] + 1, last)

        there = np.sort(there[np.isin(there["part"], self._sounding_with(part))], order="start")
        is_wind = INSTRUMENTS[self.parts[part].program].role == "wind"
        for pitch in np.unique(placed["pitch"]):
            edited_part = np.flatnonzero(placed["pitch"] == pitch)
            others = there[(there["pitch"] == pitch) | (is_wind & (there["part"] == part))]
            following = others["start"].searchsorted(placed["start"][edited_part])
            is_held = np.maximum.accumulate(np.append(0, others["end"]))[following] > placed["start"][edited_part]

            # At a coarse resolution, two new notes can come to one tick.
            limits = np.minimum(
                np.append(others["start"], last)[following], np.append(placed["start"][edited_part][1:], last)
            )
            placed["end"][edited_part] = np.where(is_held, 0, np.minimum(placed["end"][edited_part], limits))
        return placed[placed["start"] < placed["end"]]

    def _straighten_bends(self, part: int, start: int, end: int) -> tuple[list[int], list[tuple[int, Event]]]:
        """Return the rows of the bends that go, and new events. Those of old notes would put new notes out of tune.

        They stay if the channel has other notes there.
        """
        edited_part = self.document.arrangement.parts[part]
        notes = self.document.notes[~self.removed]
        notes = notes[np.isin(notes["part"], self._sounding_with(part))]
        staying = notes[(notes["end"] > start) & (notes["start"] < end)]
        start = int(max(start, staying["end"][staying["start"] < start].max(initial=0)))
        if (staying["start"] >= start).any() and (staying["part"] != part).any():
            return [], []
        end = int(min(end, staying["start"][staying["start"] >= start].min(initial=end)))
        if start >= end:
            return [], []

        # Tracks that a DAW left on one channel each have their own bends.
        other_tracks = {
            other.track
            for other in self.parts
            if other.port == edited_part.port and other.channel == edited_part.channel
        }
        other_tracks -= {self.parts[index].track for index in self._sounding_with(part)}
        controls = edited_part.controls[~np.isin(edited_part.controls["track"], list(other_tracks))]
        resting_bend = find_resting_bend(edited_part)
        bends = controls[(controls["number"] == cc.BEND) & (controls["tick"] >= start) & (controls["tick"] < end)]
        if (bends["value"] == resting_bend).all():
            bends = bends[:0]

        before, after = cc.get_values_at(controls, cc.BEND, np.array([start - 1, end - 1])).tolist()
        values = {}
        if before != resting_bend and (len(bends) or cc.get_values_at(controls, cc.BEND, np.array(start)) == before):
            values[start] = resting_bend
        if after != resting_bend and (notes["start"] >= end).any():
            values[end - 1] = after
        messages = (
            (tick, Message("pitchwheel", channel=edited_part.channel, pitch=bend)) for tick, bend in values.items()
        )
        return bends["row"].tolist(), [(edited_part.track, event) for event in messages]

    def _find_interruptions(self, part: int, placed: Array) -> list[int]:
        """Return the rows of the messages that would cut `placed` short, unless a remaining note ends by them."""
        edited_part = self.document.arrangement.parts[part]
        controls = find_interruptions(
            self.document.arrangement, edited_part, placed["start"], placed["end"], placed["pitch"]
        )
        notes = self.document.notes[~self.removed & np.isin(self.document.notes["part"], self._sounding_with(part))]
        released = notes[notes["off"] >= 0]
        needed_ticks = released["end"][self.document.arrangement.table.ticks[released["off"]] > released["end"]]
        rows: list[int] = controls["row"][~np.isin(controls["tick"], needed_ticks)].tolist()
        return rows

    def _release_notes(self, written: Sequence[int], start: int, end: int) -> list[tuple[int, Event]]:
        """Return note-offs for the unreleased notes that the change would otherwise prolong."""
        removed_rows = self.document.notes["on"][self.removed]
        events = []
        for index, part in enumerate(self.document.arrangement.parts):
            notes = part.notes[part.notes["off"] < 0]
            is_ended_inside = (start <= notes["end"]) & (notes["end"] <= end) & (index in written)
            is_prolonged = is_ended_inside | self.is_continuation
            events += create_releases(notes[is_prolonged & ~np.isin(notes["on"], removed_rows)])
        return events

    def _resume_tempo(self, start: int) -> list[tuple[int, Event]]:
        """Return the events that undo a closing ritardando from the tick `start`."""
        bpm = find_resumed_bpm(self.document.piece)
        if bpm is None:
            return []
        tempo = bpm2tempo(bpm)
        events = self.document.arrangement.system.meta_events[TEMPO]
        first_index = max(0, sum(event.tick <= start for event in events) - 1)
        return [
            (event.track, (max(start, event.tick), MetaMessage("set_tempo", tempo=tempo)))
            for event in events[first_index:]
            if SLOWED_FRACTION * int.from_bytes(event.payload) > tempo
        ]

    def _get_transpositions(self, part: int, ticks: Array) -> Array:
        """Return the semitones by which the channel of `part` transposes a new note at each of `ticks`."""
        if self.parts[part].program == DRUMS:
            return np.zeros_like(ticks)
        if part >= len(self.document.parts):
            controls = self.document.arrangement.get_controls(self._channel_of(part))
            return get_transpositions(controls[controls["number"] != cc.COARSE_TUNING], ticks)
        return get_transpositions(self.document.arrangement.parts[part].controls, ticks)

    def _set_up_at(self, part: Part) -> int:
        """The tick by which a file's opening resets, and its own set-up of a new track's channel, are over."""
        first_tick = self.document.notes["start"].min()
        opening = (tick for tick, _ in self.document.events_of("sysex", "raw_event") if tick <= first_tick)
        setup_ticks = get_setup_ticks(self.document, (part.port, part.channel))
        return max([0, *opening, *(tick for tick in setup_ticks if tick <= first_tick)])

    def _add_notes(self, notes: Array) -> Piece:
        """Return the piece with the document's remaining notes and the new `notes`."""
        kept_notes = self.document.on_grid(self.document.notes[~self.removed])
        combined = in_order(np.concatenate([kept_notes, notes]))
        return replace(self.piece, notes=combined[combined["start"] < self.piece.bar_lines[-1]])

    def _create_port_messages(self, port: int) -> list[MetaMessage]:
        """Return copies of the events by which one of the file's tracks selects `port`."""
        track = next(part.track for part in self.document.parts if part.port == port)
        messages = [message for _, message in self.document.tracks[track]]
        if port and any(message.type == "midi_port" for message in messages):
            return [MetaMessage("midi_port", port=port)]
        return [message for message in messages if message.type == "device_name"][:1]

    def _new_track(self, part: Part, notes: Array, end: int) -> list[Event]:
        """New drums keep the kit and the mix of a channel 10 that the file already uses, or sets up to be audible."""
        events: list[Event] = [(0, MetaMessage("track_name", name=part.name))]
        events += [(0, message) for message in self._create_port_messages(part.port)]
        has_events = bool(get_setup_ticks(self.document, (part.port, part.channel)))
        has_notes = any((other.port, other.channel) == (part.port, part.channel) for other in self.document.parts)
        controls = self.document.arrangement.get_controls((part.port, part.channel))
        first_tick = self.document.notes["start"].min()
        is_muted = any(cc.get_values_at(controls, number, first_tick) == 0 for number in (cc.VOLUME, cc.EXPRESSION))
        if part.program != DRUMS or not (has_notes or (has_events and not is_muted)):
            messages = create_reset_messages(self.document, part)
            messages += create_setup_messages(self._add_notes(notes), self.parts.index(part), part.channel)

            # A reset or a program change after the set-up would change the part's instrument.
            setup_tick = self._set_up_at(part)
            reset_ticks = cc.select_controls(controls, (cc.SYSTEM_RESET, cc.PROGRAM))["tick"].tolist()
            ticks = sorted({setup_tick, *(tick for tick in reset_ticks if setup_tick < tick < end)})
            events += [(tick, message) for tick in ticks for message in messages]
        return [*events, (max(end, events[-1][0]), MetaMessage("end_of_track"))]

    def apply(self, notes: Array, notices: Sequence[MetaMessage] = ()) -> Document:
        """The document with `notes`, which are on the piece's grid. `notices` go where the change starts."""
        document, tracks = self.document, dict(enumerate(self.document.tracks))
        start, end = document.bar_ticks(self.piece)[[self.bars.start, self.bars.stop]].tolist()
        written = np.unique(notes["track"]).tolist()
        if self.is_continuation:
            parts = [part for index, part in enumerate(document.arrangement.parts) if index in written]
            if resets := find_late_resets(parts, start, end):
                moved_tracks = move_resets(document.tracks, document.arrangement, resets, start)
                return replace(self, document=replace(document, tracks=moved_tracks)).apply(notes, notices)

        tracks |= {part.track: self._new_track(part, notes, end) for part in self.added}
        removed_notes = document.notes[self.removed]
        removed_rows = {*removed_notes["on"].tolist(), *removed_notes["off"].tolist()} - {-1}
        texts = (MetaMessage("text", text=as_meta_text(text)) for text in instrument_notices(document.parts))
        new_events = [(self.parts[written[0]].track, (start, message)) for message in (*notices, *texts)]
        new_events += self._release_notes(written, start, end)
        if self.is_continuation:
            new_events += self._resume_tempo(start)

        there = document.notes[~self.removed]
        there = there[(there["end"] >= start) & (there["start"] < end)]
        note_events = []
        for index in written:
            part = self.parts[index]
            is_added = index >= len(document.parts)
            first_tick = self._set_up_at(part) if is_added else 0
            placed = self._placed(notes[notes["track"] == index], there, index, first_tick, end)
            there = np.concatenate([there, placed])

            if not is_added:
                interruptions = set(self._find_interruptions(index, placed)) - removed_rows
                removed_rows |= interruptions
                if self.is_continuation:
                    new_events += [(part.track, (start, document.get_event(row)[1])) for row in sorted(interruptions)]
                    arrangement = document.arrangement
                    new_events += create_restoring_events(arrangement, arrangement.parts[index], start)
                else:
                    bend_rows, bend_events = self._straighten_bends(index, start, end)
                    removed_rows.update(bend_rows)
                    new_events += bend_events

            placed["pitch"] = (placed["pitch"] - self._get_transpositions(index, placed["start"])).clip(0, 127)
            for on, off, key, velocity, *_ in placed.tolist():
                fields = {"skip_checks": True, "channel": part.channel, "note": key}
                note_events.append((part.track, (on, Message("note_on", velocity=velocity, **fields))))
                note_events.append((part.track, (off, Message("note_off", **fields))))

        removed_indices = defaultdict(set)
        for track, index in map(document.locate_row, removed_rows):
            removed_indices[track].add(index)
        track_events = defaultdict(list)
        for track, event in new_events + note_events:
            track_events[track].append(event)
        for track in track_events.keys() | removed_indices.keys():
            kept = [event for index, event in enumerate(tracks[track]) if index not in removed_indices[track]]
            tracks[track] = _merged(kept, track_events[track])
        return replace(document, type=1 if self.added else document.type, tracks=list(tracks.values()))
