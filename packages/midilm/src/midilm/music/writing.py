"""From a piece to a MIDI file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from mido import Message, MetaMessage, MidiFile, MidiTrack, bpm2tempo

from midilm.music.instruments import INSTRUMENTS
from midilm.music.mixing import create_setup_messages
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, Piece
from moe_core.midi.messages import DRUM_CHANNEL, MELODIC_CHANNELS
from moe_core.midi.splicing import track_of

TICKS_PER_STEP = 20

Event = tuple[int, Any]  # a step and a mido message


def track_names(programs: tuple[int, ...]) -> list[str]:
    """Such as Violin 1, Violin 2, Viola."""
    names, seen = [], Counter[int]()
    for program in programs:
        seen[program] += 1
        number = f" {seen[program]}" if programs.count(program) > 1 else ""
        names.append(INSTRUMENTS[program].name.title() + number)
    return names


def as_meta_text(text: str) -> str:
    """mido writes text as Latin-1, so this makes it write UTF-8."""
    return text.encode("utf-8", "replace").decode("latin-1")


def to_midi(piece: Piece, notices: Sequence[Event] = ()) -> MidiFile:
    """A type 1 file: a conductor track with any `notices`, then named, mixed tracks, with drums on channel 10."""
    end = int(piece.bar_lines[-1])
    tracks = [_as_track([*_conductor_events(piece), *notices], end)]

    melodic = 0
    for track, (program, name) in enumerate(zip(piece.programs, track_names(piece.programs), strict=True)):
        # A sixteenth instrument goes to a second port, since it would change the sound of a shared channel.
        port, index = divmod(melodic, len(MELODIC_CHANNELS))
        port, channel = (0, DRUM_CHANNEL) if program == DRUMS else (port, MELODIC_CHANNELS[index])
        melodic += program != DRUMS

        events: list[Event] = [(0, MetaMessage("track_name", name=name))]
        events += [(0, MetaMessage("midi_port", port=port))] if port else []
        events += [(0, message) for message in create_setup_messages(piece, track, channel)]

        # Ends come first, so that at one step a note ends before its pitch is struck again.
        notes = piece.notes[piece.notes["track"] == track].tolist()
        for start, duration, pitch, _, _ in notes:
            events.append((start + duration, Message("note_off", skip_checks=True, channel=channel, note=pitch)))
        for start, _, pitch, velocity, _ in notes:
            events.append((start, Message("note_on", skip_checks=True, channel=channel, note=pitch, velocity=velocity)))
        tracks.append(_as_track(events, end))

    return MidiFile(type=1, ticks_per_beat=STEPS_PER_QUARTER * TICKS_PER_STEP, tracks=tracks)


def _conductor_events(piece: Piece) -> Iterator[Event]:
    yield 0, MetaMessage("track_name", name="Conductor")

    for bar, start in enumerate(piece.bar_lines[:-1].tolist()):
        meter, key = piece.meter_at(bar), piece.key_at(bar)
        # Only a time signature can end a bar early.
        if bar == 0 or meter != piece.meter_at(bar - 1) or piece.bars["length"][bar - 1] != meter.steps:
            yield start, MetaMessage("time_signature", numerator=meter.numerator, denominator=meter.denominator)
        if bar == 0 or key.number != piece.bars["key"][bar - 1]:
            yield start, MetaMessage("key_signature", key=key.tonic_name + "m" * key.minor)

    for start, bpm in piece.tempos.tolist():
        yield start, MetaMessage("set_tempo", tempo=bpm2tempo(bpm))


def _as_track(events: list[Event], end: int) -> MidiTrack:
    ordered = sorted(events, key=lambda event: event[0])
    ordered.append((max(end, ordered[-1][0]), MetaMessage("end_of_track")))
    return track_of((step * TICKS_PER_STEP, message) for step, message in ordered)
