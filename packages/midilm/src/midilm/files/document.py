"""A MIDI file as its own messages, with a view of them as parts, notes and bars."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from mido import MidiFile

from midilm.files.naming import Part, name_parts, parse_track_name
from midilm.music.chords import key_of_passage
from midilm.music.keys import Key
from midilm.music.piece import STEPS_PER_QUARTER, Array, Meter, Piece
from midilm.music.reading import Conductor, notes_on_grid, piece_from_ticks, steps_at
from moe_core import InputError
from moe_core.midi.messages import ChunkedMidiFile, Event, ForeignChunk, create_event_table, get_foreign_chunks
from moe_core.midi.parts import Arrangement, read_parts
from moe_core.midi.splicing import require_one_piece, track_of, with_ticks

# `pitch` is the one that sounds. `on` and `off` are rows of the event table; `off` is -1 for an unreleased note.
TICKED_NOTE = np.dtype([(name, np.int64) for name in ("start", "end", "pitch", "velocity", "part", "on", "off")])


@dataclass(frozen=True, eq=False)
class Document:
    """`mapping` gives the programs that the user has named for parts, by their exact names.

    Messages are shared between documents, so none is ever changed.
    """

    ticks_per_quarter: int
    type: int
    tracks: list[list[Event]]
    mapping: Mapping[str, int] = field(default_factory=dict)
    foreign_chunks: tuple[ForeignChunk, ...] = ()

    @classmethod
    def of(cls, midi: MidiFile, mapping: Mapping[str, int] | None = None) -> Self:
        require_one_piece(midi.type, len(midi.tracks))
        file_type = int(midi.type != 0 or len(midi.tracks) != 1)
        tracks = [list(with_ticks(track)) for track in midi.tracks]
        return cls(midi.ticks_per_beat, file_type, tracks, mapping or {}, get_foreign_chunks(midi))

    def to_midi(self) -> MidiFile:
        tracks = [track_of(events) for events in self.tracks]
        return ChunkedMidiFile(
            type=self.type, ticks_per_beat=self.ticks_per_quarter, tracks=tracks, foreign_chunks=self.foreign_chunks
        )

    @cached_property
    def arrangement(self) -> Arrangement:
        """What the reader makes of the tracks. Its parts are in the order of `parts`."""
        return read_parts(create_event_table(self.tracks, self.ticks_per_quarter), parse_track_name)

    def locate_row(self, row: int) -> tuple[int, int]:
        """Return the track of the event table's `row`, and its index in that track."""
        track = int(self.arrangement.table.tracks[row])
        return track, self.arrangement.get_index(track, row)

    def get_event(self, row: int) -> Event:
        track, index = self.locate_row(row)
        return self.tracks[track][index]

    def events_of(self, *types: str) -> Iterator[Event]:
        """All tracks' meta or SysEx events of these types, in order."""
        events = map(self.get_event, self.arrangement.table.system_events)
        return iter(sorted((event for event in events if event[1].type in types), key=lambda event: event[0]))

    @cached_property
    def parts(self) -> list[Part]:
        """One for each channel of each track that has notes, and then one for each further program on these."""
        if not self.arrangement.parts:
            raise InputError("it has no notes")
        return name_parts(self.arrangement, self.mapping)

    @cached_property
    def notes(self) -> Array:
        """Part by part, each in order."""
        part_notes = [self.arrangement.parts[index].notes for index in range(len(self.parts))]
        notes = np.zeros(sum(map(len, part_notes)), TICKED_NOTE)
        for name in ("start", "end", "pitch", "velocity", "on", "off"):
            notes[name] = np.concatenate([columns[name] for columns in part_notes])
        notes["part"] = np.repeat(np.arange(len(part_notes)), list(map(len, part_notes)))
        return notes

    def find_siblings(self, part: int) -> list[int]:
        """Return the parts on the track and channel of `part`, which differ only in their program."""
        return [index for index, other in enumerate(self.parts) if other.source == self.parts[part].source]

    def steps(self, ticks: Any) -> Array:
        return steps_at(ticks, self.ticks_per_quarter)

    def on_grid(self, notes: Array) -> Array:
        """Some of `notes` as a piece keeps them."""
        starts, ends, pitches, velocities = (notes[name] for name in ("start", "end", "pitch", "velocity"))
        return notes_on_grid(starts, ends, pitches, velocities, notes["part"], self.ticks_per_quarter)

    def extended(self, more_bars: int) -> Piece:
        """The piece, with a track for each part, and empty bars after it."""
        system = self.arrangement.system
        conductor = Conductor(
            self.ticks_per_quarter,
            [(tick, Meter(numerator, denominator)) for tick, numerator, denominator in system.time_signatures],
            system.tempos,
            [(tick, Key(sharps, is_minor)) for tick, sharps, is_minor in system.key_signatures],
        )
        programs = tuple(part.program for part in self.parts)
        piece = piece_from_ticks(self.on_grid(self.notes), programs, conductor, more_bars)
        if not conductor.keys:
            piece.bars["key"] = key_of_passage(piece).number
        return piece

    @cached_property
    def piece(self) -> Piece:
        return self.extended(0)

    def bar_ticks(self, piece: Piece) -> Array:
        """The exact tick of each of the piece's bar lines, counted from the time signature before it."""
        anchors = {0: 0} | {int(self.steps(tick)): tick for tick, _, _ in self.arrangement.system.time_signatures}
        steps, ticks = np.array(list(anchors.items())).T
        latest = steps.searchsorted(piece.bar_lines, "right") - 1
        lines = ticks[latest] + -(-(piece.bar_lines - steps[latest]) * self.ticks_per_quarter // STEPS_PER_QUARTER)
        lines[0] = 0
        return lines
