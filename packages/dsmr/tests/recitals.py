"""Made-up performances, and what a file holds according to mido."""

from collections import defaultdict
from random import Random

import mido

SCALE = [key for key in range(40, 88) if key % 12 in (0, 2, 4, 5, 7, 9, 11)]


def recital(seed, notes=60, gap=200, channel=0, program=0):
    """A random walk in C major with pedal, at a millisecond a tick."""
    random, events, now, degree, free = Random(seed), [], 300, len(SCALE) // 2, defaultdict(int)
    for index in range(notes):
        degree = min(len(SCALE) - 1, max(0, degree + random.choice([-4, -2, -1, 1, 2, 4])))
        key = SCALE[degree]
        now = max(now + random.randint(0, 2 * gap), free[key])
        free[key] = now + random.randint(30, 400)
        events.append((now, mido.Message("note_on", channel=channel, note=key, velocity=random.randint(30, 100))))
        events.append((free[key], mido.Message("note_off", channel=channel, note=key)))
        if index % 4 == 0:
            events.append(
                (now, mido.Message("control_change", channel=channel, control=64, value=90 * (index % 8 == 0)))
            )
    events.append((max(free.values()), mido.Message("control_change", channel=channel, control=64, value=0)))

    track, before = mido.MidiTrack([mido.Message("program_change", channel=channel, program=program)]), 0
    for tick, message in sorted(events, key=lambda event: event[0]):
        track.append(message.copy(time=tick - before))
        before = tick
    return mido.MidiFile(ticks_per_beat=500, tracks=[track])


def write_recital(path, seed=0, **options):
    recital(seed, **options).save(path)
    return path


def timed(midi):
    """Every message with its second."""
    now, messages = 0, []
    for message in midi:
        now += message.time
        messages.append((now, message))
    return messages


def presses(messages):
    """(start, end, key, velocity) of each note, and the moments at which the pedal changes. Nothing may hang."""
    held, notes, pedal = defaultdict(list), [], []
    for second, message in messages:
        if message.type == "note_on" and message.velocity:
            held[message.channel, message.note].append((second, message.velocity))
        elif message.type in ("note_on", "note_off") and held[message.channel, message.note]:
            start, velocity = held[message.channel, message.note].pop(0)
            notes.append((start, second, message.note, velocity))
        elif message.is_cc(64) and (message.value >= 64) != len(pedal) % 2:
            pedal.append(second)

    assert not any(held.values()), "a note hangs"
    assert len(pedal) % 2 == 0, "the pedal hangs"
    return sorted(notes), pedal
