"""What is in a MIDI file, by mido alone: an account of edits that owes nothing to the code that makes them."""

import math
from collections import defaultdict
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple


class Note(NamedTuple):
    track: int
    channel: int
    pitch: int
    start: int
    end: int
    velocity: int


def timed(track):
    return list(zip(accumulate(message.time for message in track), track, strict=True))


def notes_of(midi):
    """A note that is never released has no length. Where a key has such a note, a release ends its latest one."""
    notes = []
    for number, track in enumerate(midi.tracks):
        held, surplus = defaultdict(list), defaultdict(int)
        for message in (each for each in track if each.type in ("note_on", "note_off")):
            change = 1 if message.type == "note_on" and message.velocity else -1
            surplus[message.channel, message.note] = max(0, surplus[message.channel, message.note] + change)
        for tick, message in timed(track):
            if message.type == "note_on" and message.velocity:
                held[message.channel, message.note].append(len(notes))
                notes.append(Note(number, message.channel, message.note, tick, tick, message.velocity))
            elif message.type in ("note_on", "note_off") and held[message.channel, message.note]:
                index = held[message.channel, message.note].pop(-(surplus[message.channel, message.note] > 0))
                notes[index] = notes[index]._replace(end=tick)
    return notes


def bar_ticks(midi, count):
    """The first `count` + 1 bar lines. A time signature starts a bar, unless it is only a hair after a bar line."""
    signatures = {0: Fraction(4)}
    for tick, message in (each for track in midi.tracks for each in timed(track)):
        if message.type == "time_signature" and message.numerator:
            signatures[tick] = Fraction(4 * message.numerator, message.denominator)

    lines = [Fraction(0)]
    while len(lines) <= count:
        lines[-1] = max([lines[-1], *(tick for tick in signatures if 0 < tick - lines[-1] < midi.ticks_per_beat / 48)])
        full = lines[-1] + midi.ticks_per_beat * signatures[max(tick for tick in signatures if tick <= lines[-1])]
        lines.append(min([full, *(tick for tick in signatures if tick > lines[-1])]))
    return [0, *map(math.ceil, lines[1:])]


def changes_outside(before, after, start, end, only=None):
    """What differs, other than inside the edit: the ticks from `start` to `end`, of `only` one track and channel.

    Inside, notes and their bends may be replaced, and texts, controllers and tempos added.
    Tracks may be added anywhere.
    """

    def is_inside(track, channel, tick):
        return start <= tick < end and (only is None or only == (track, only[1] if channel is None else channel))

    def fixed_notes(midi):
        notes = (note for note in notes_of(midi) if note.track < len(before.tracks))
        return sorted(note for note in notes if not is_inside(note.track, note.channel, note.start))

    def other_events(track, number, kinds):
        return [
            (tick, message.bytes())
            for tick, message in timed(track)
            if message.type not in ("note_on", "note_off", "end_of_track")
            and not (
                message.type in kinds
                and is_inside(number, None if message.is_meta else getattr(message, "channel", None), tick)
            )
        ]

    changes = ["resolution"] * (before.ticks_per_beat != after.ticks_per_beat)
    changes += ["notes"] * (fixed_notes(before) != fixed_notes(after))
    for number, (old, new) in enumerate(zip(before.tracks, after.tracks, strict=False)):
        free = ("pitchwheel", "text", "control_change", "set_tempo")
        remaining = iter(other_events(new, number, ()))
        is_kept = all(event in remaining for event in other_events(old, number, ("pitchwheel",)))
        changes += [f"track {number}"] * (
            not is_kept or other_events(old, number, free) != other_events(new, number, free)
        )
    return changes + ["lost tracks"] * (len(after.tracks) < len(before.tracks))
