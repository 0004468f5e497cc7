"""A user's performance as something to go on from. Its own messages never pass through the tokens."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from mido import MidiFile

from dsmr.notes import DRUMS, PEDAL, Notes, keys_of, notes_of_score
from dsmr.performance import Performance, facts_message, key_message, messages_of
from dsmr.tokens import vocabulary
from dsmr.tokens.encoding import encode_events, events_of, to_steps
from moe_core.midi import controls as cc
from moe_core.midi.messages import Event
from moe_core.midi.parts import Arrangement, Part
from moe_core.midi.pedal import SUSTAIN_CONTROL
from moe_core.midi.reading import read_messages
from moe_core.midi.restoring import (
    create_restoring_events,
    find_interruptions,
    find_late_resets,
    get_transpositions,
    move_resets,
)
from moe_core.midi.scores import create_score
from moe_core.midi.splicing import (
    TempoMap,
    copied,
    merge_track_events,
    move_controls,
    read_midi_parts,
    release_hanging,
    track_of,
    with_ticks,
)

_PIANOS = range(8)

# A take often closes with All Notes Off or a reset. New notes wait for one that follows the last key this soon.
_MAX_CLOSING_SECONDS = 2


def _select_parts(arrangement: Arrangement) -> dict[int, Part]:
    """Return for each program, busiest first, the part that plays it most.

    A part that a change of program has ended is left out. One that is named for a piano comes before any other.
    """
    last_parts = {part.source: part for part in sorted(arrangement.parts, key=lambda part: part.notes["start"][-1])}
    candidates = [part for part in arrangement.parts if last_parts[part.source] is part]
    if all(part.program == DRUMS for part in candidates):
        candidates = arrangement.parts
    parts: dict[int, Part] = {}
    for part in sorted(candidates, key=lambda part: ("piano" not in part.track_name.lower(), -len(part.notes))):
        parts.setdefault(part.program, part)
    return parts


def _find_join(part: Part, tempos: TempoMap, last_release: float) -> float:
    """Return the second at which new notes of `part` may start."""
    closing_controls = cc.select_controls(part.controls, (*cc.NOTE_ENDING_CONTROLS, cc.SYSTEM_RESET))

    # The events of a later track would follow the new notes of their tick.
    seconds = tempos.seconds(closing_controls["tick"] + (closing_controls["track"] > part.track))
    return float(seconds[seconds <= last_release + _MAX_CLOSING_SECONDS].max(initial=last_release))


def _restate_pedal(part: Part, presses: Notes, tempos: TempoMap, join_tick: int) -> list[tuple[int, Event]]:
    """Return events that follow each of the file's late pedal events with the state of the new `presses`."""
    start_ticks = tempos.ticks(presses["start"])
    end_ticks = tempos.ticks(presses["end"])
    changes = cc.get_changes(part.controls, SUSTAIN_CONTROL)
    return [
        (track, (tick, key_message(PEDAL, 127, part.channel)))
        for tick, _, track, _, _ in changes[changes["tick"] >= join_tick].tolist()
        if ((start_ticks <= tick) & (tick < end_ticks)).any()
    ]


@dataclass(frozen=True)
class Opening:
    """`tokens` lead up to the last release, and new notes start at the second `join`. `parts` has each program's."""

    midi: MidiFile
    arrangement: Arrangement
    tokens: list[int]
    join: float
    parts: dict[int, Part]

    @classmethod
    def of(cls, file: Path | bytes, ensemble: bool) -> Self:
        midi = copied(read_messages(file))
        release_hanging(midi)
        arrangement = read_midi_parts(midi)

        notes = notes_of_score(create_score(arrangement), ensemble)
        last_release = float(keys_of(notes)["end"].max())
        events = events_of(notes)
        events = events[events["step"] <= to_steps(keys_of(notes)["end"].max() - notes["start"].min())]
        tokens = [vocabulary.BOS, *encode_events(events, programs=ensemble).tolist()]

        parts = _select_parts(arrangement)
        if not ensemble:
            pitched = sorted((program for program in parts if program != DRUMS), key=lambda each: each not in _PIANOS)
            parts = {0: parts[pitched[0]]}
        tempos = TempoMap(arrangement.system.tempos, midi.ticks_per_beat)
        join = max(_find_join(part, tempos, last_release) for part in parts.values())
        return cls(midi, arrangement, tokens, join, parts)

    def _move_resets(self, resets: dict[int, int], tick: int) -> Self:
        """Return the opening with the `resets` of `find_late_resets` moved to `tick`."""
        midi = copied(self.midi)
        tracks = [list(with_ticks(track)) for track in midi.tracks]
        midi.tracks = [track_of(events) for events in move_resets(tracks, self.arrangement, resets, tick)]
        arrangement = read_midi_parts(midi)
        parts = {program: arrangement.parts[self.arrangement.parts.index(part)] for program, part in self.parts.items()}
        return replace(self, midi=midi, arrangement=arrangement, parts=parts)

    def followed_by(self, notes: Notes, **facts: Any) -> Performance:
        """The user's file with these notes after it."""
        tempos = TempoMap(self.arrangement.system.tempos, self.midi.ticks_per_beat)
        join_tick = int(tempos.ticks(self.join))
        end_tick = int(tempos.ticks(self.join + notes["end"].max(initial=0)))
        if resets := find_late_resets(self.parts.values(), join_tick, end_tick):
            return self._move_resets(resets, join_tick).followed_by(notes, **facts)

        midi, notes = copied(self.midi), notes.copy()
        notes["start"] += self.join
        notes["end"] += self.join

        pedalled = next((program for program in self.parts if program in _PIANOS), next(iter(self.parts)))
        notes["program"][notes["key"] == PEDAL] = pedalled
        events = []
        interruptions = []
        for program, part in self.parts.items():
            part_notes = notes[notes["program"] == program]
            is_key = part_notes["key"] != PEDAL
            start_ticks = tempos.ticks(part_notes["start"][is_key])
            end_ticks = tempos.ticks(part_notes["end"][is_key])
            pitches = part_notes["key"][is_key]
            interruptions.append(find_interruptions(self.arrangement, part, start_ticks, end_ticks, pitches))
            if program != DRUMS:
                keys = part_notes["key"][is_key] - get_transpositions(part.controls, start_ticks)
                part_notes["key"][is_key] = keys.clip(0, 127)

            events += create_restoring_events(self.arrangement, part, join_tick)
            events += _restate_pedal(part, part_notes[~is_key], tempos, join_tick)
            messages = messages_of(part_notes, part.channel)
            ticks = tempos.ticks([second for second, _ in messages]).tolist()
            events += [(part.track, (tick, message)) for tick, (_, message) in zip(ticks, messages, strict=True)]

        facts |= {"joins_at": round(self.join, 3), "model_notes": len(keys_of(notes))}
        events.append((self.parts[pedalled].track, (join_tick, facts_message(facts))))
        first_track = min(part.track for part in self.parts.values())
        move_controls(midi, self.arrangement, np.concatenate(interruptions), first_track, join_tick)
        merge_track_events(midi, events)
        return Performance(midi, facts)
