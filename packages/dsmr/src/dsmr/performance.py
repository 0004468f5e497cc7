"""A performance, as users get it."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from mido import Message, MetaMessage, MidiFile, MidiTrack

from dsmr.notes import DRUMS, PEDAL, Notes
from moe_core import InputError
from moe_core.midi.messages import DRUM_CHANNEL, MELODIC_CHANNELS
from moe_core.midi.music import Music
from moe_core.midi.pedal import SUSTAIN_CONTROL
from moe_core.midi.splicing import Timed, splice

# At MIDI's default tempo, a tick is then a millisecond.
_TICKS_PER_BEAT = 500
_SHORTEST_SECONDS = 0.001


def key_message(key: int, velocity: int | None, channel: int = 0) -> Message:
    """The message that presses a key or the pedal, or with no velocity releases it."""
    if key == PEDAL:
        return Message("control_change", channel=channel, control=SUSTAIN_CONTROL, value=0 if velocity is None else 127)
    if velocity is None:
        return Message("note_off", channel=channel, note=key)
    return Message("note_on", channel=channel, note=key, velocity=velocity)


def messages_of(notes: Notes, channel: int) -> list[Timed]:
    """The presses and releases of `notes`. At one moment, releases come first."""
    rows = notes.tolist()
    releases = [(max(end, start + _SHORTEST_SECONDS), key_message(key, None, channel)) for start, end, key, *_ in rows]
    presses = [(start, key_message(key, velocity, channel)) for start, _, key, velocity, _ in rows]
    return sorted(releases + presses, key=lambda timed: round(timed[0], 6))


def facts_message(facts: dict[str, Any]) -> MetaMessage:
    return MetaMessage("text", text=f"dsmr {json.dumps(facts)}")


def empty_file(names: list[str]) -> MidiFile:
    tracks = [MidiTrack([MetaMessage("track_name", name=name)]) for name in names]
    tracks[0].append(MetaMessage("set_tempo"))
    return MidiFile(ticks_per_beat=_TICKS_PER_BEAT, tracks=tracks)


@dataclass(frozen=True, repr=False)
class Performance(Music):
    """A MIDI file. `facts` says how the model's part was made: its seed, its horizons, and where it starts."""

    midi: MidiFile
    facts: dict[str, Any] = field(default_factory=dict)

    has_bars = False

    @classmethod
    def from_notes(cls, notes: Notes, **facts: Any) -> Self:
        """A new file, with a track for each instrument and the pedal on the first."""
        is_pedal = notes["key"] == PEDAL
        programs = sorted(set(notes["program"][~is_pedal].tolist())) or [0]
        if len(set(programs) - {DRUMS}) > len(MELODIC_CHANNELS):
            raise InputError(f"These notes are for {len(programs)} instruments, and MIDI has only 16 channels.")

        midi = empty_file([{0: "Piano", DRUMS: "Drums"}.get(each, f"Program {each + 1}") for each in programs])
        if facts:
            midi.tracks[0].append(facts_message(facts))

        for track, program in enumerate(programs):
            channel = DRUM_CHANNEL if program == DRUMS else MELODIC_CHANNELS[track]
            midi.tracks[track].append(Message("program_change", channel=channel, program=program % 128))
            own = ((notes["program"] == program) & ~is_pedal) | (is_pedal & (track == 0))
            splice(midi, track, messages_of(notes[own], channel))
        return cls(midi, facts)

    def to_midi(self) -> MidiFile:
        return self.midi

    def summary(self) -> dict[str, Any]:
        """Its size, and its facts."""
        score = self.to_score().to("second")
        return {"seconds": round(score.end(), 2), "notes": score.note_num(), **self.facts}

    def __str__(self) -> str:
        return "{notes:,} notes in {seconds:.0f} s".format(**self.summary())

    def __repr__(self) -> str:
        return f"<Performance: {self}>"
