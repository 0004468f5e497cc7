"""Writing and reading MIDI with mido alone, as a reference."""

from collections import defaultdict
from random import Random

import mido
from mido import Message, MetaMessage


def write_midi(path, parts, meta=()):
    """`parts` is a list of (program, notes); a note is (tick, ticks, pitch, velocity), at 480 ticks a quarter."""
    timelines = [list(meta)]
    for index, (program, notes) in enumerate(parts):
        channel = 9 if program == 128 else index
        events = [(0, Message("program_change", channel=channel, program=program % 128))]
        events += [(at + ticks, Message("note_off", channel=channel, note=pitch)) for at, ticks, pitch, _ in notes]
        events += [(at, Message("note_on", channel=channel, note=pitch, velocity=loud)) for at, _, pitch, loud in notes]
        timelines.append(events)

    file = mido.MidiFile(ticks_per_beat=480)
    for events in timelines:
        track, now = file.add_track(), 0
        for at, message in sorted(events, key=lambda event: event[0]):
            track.append(message.copy(time=at - now))
            now = at
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save(path)
    return path


def write_tune(path, seed, transpose=0, bpm=90, programs=(73, 42)):
    """Eight bars of 3/4 in D minor: random eighths over a bass that plays i, iv, V and i."""
    random = Random(seed)
    chords = [(62, 65, 69, 74), (62, 67, 70, 74), (61, 64, 69, 73), (62, 65, 69, 74)] * 2
    melody = [(240 * at, 240, random.choice(chords[at // 6]) + transpose, 84) for at in range(48)]
    bass = [(1440 * bar, 1440, root + transpose, 68) for bar, root in enumerate([50, 43, 45, 50] * 2)]

    meta = [
        MetaMessage("time_signature", numerator=3, denominator=4),
        MetaMessage("set_tempo", tempo=mido.bpm2tempo(bpm)),
    ]
    return write_midi(path, list(zip(programs, [melody, bass], strict=True)), [(0, each) for each in meta])


def events_of(file, kind):
    """(tick, message) for every message of a type."""
    found = []
    for track in file.tracks:
        now = 0
        for message in track:
            now += message.time
            found += [(now, message)] if message.type == kind else []
    return found


def parts_of(file):
    """What `write_midi` takes, from a file with one instrument on each track."""
    parts = []
    for track in file.tracks:
        now, program, notes, sounding = 0, 0, [], defaultdict(list)
        for message in track:
            now += message.time
            if message.type == "program_change":
                program = 128 if message.channel == 9 else message.program
            elif message.type == "note_on" and message.velocity:
                sounding[message.note].append((now, message.velocity))
            elif message.type in ("note_on", "note_off"):
                start, velocity = sounding[message.note].pop(0)
                notes.append((start, now - start, message.note, velocity))
        assert not any(sounding.values()), "a note hangs"
        parts += [(program, sorted(notes))] if notes else []
    return parts
