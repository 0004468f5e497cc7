"""Augmentation: changing a passage as an arranger would. Each function returns a new piece."""

from dataclasses import replace
from random import Random

import numpy as np

from midilm.music.instruments import INSTRUMENTS, PROGRAM_NAMED, Instrument
from midilm.music.piece import BAR, DRUMS, Array, Meter, Piece, in_order

# Those that people ask for most are chosen more often.
_POPULAR = """piano, electric piano, harpsichord, music box, vibraphone, marimba, hammond organ, church organ,
    accordion, classical guitar, acoustic guitar, electric guitar, acoustic bass, bass, slap bass, synth bass, violin,
    viola, cello, double bass, harp, strings, choir, trumpet, trombone, tuba, french horn, brass, alto sax, oboe,
    bassoon, clarinet, flute, square lead, synth, synth pad"""
_ODDS = {PROGRAM_NAMED[name.strip()]: 6 for name in _POPULAR.split(",")} | {PROGRAM_NAMED["cello"]: 14}

_KEYBOARDS = [PROGRAM_NAMED[name] for name in ("piano", "piano", "church organ", "church organ", "harpsichord", "harp")]
_KEYBOARDS += [PROGRAM_NAMED[name] for name in ("strings", "strings", "choir", "brass", "accordion", "electric piano")]

_ODD_METERS = [Meter(5, 4)] * 5 + [Meter(7, 8)] * 5 + [Meter(3, 4), Meter(5, 8), Meter(7, 4)] * 2
_ODD_METERS += [Meter(*each) for each in ((6, 8), (9, 8), (11, 8), (12, 8), (6, 4), (2, 4), (13, 8), (7, 16), (15, 16))]


def transposed(piece: Piece, semitones: int) -> Piece:
    """Drums stay, and a note that would leave MIDI's range comes back by an octave."""
    notes = piece.notes.copy()
    moved = notes["pitch"].astype(int) + semitones * piece.pitched
    notes["pitch"] = moved + 12 * (moved < 0) - 12 * (moved > 127)
    return replace(piece, notes=notes)


def at_speed(piece: Piece, factor: float) -> Piece:
    tempos = piece.tempos.copy()
    tempos["bpm"] = np.maximum(1, np.round(tempos["bpm"] * factor))
    return replace(piece, tempos=tempos)


def at_tempo(piece: Piece, bpm: int) -> Piece:
    tempos = piece.tempos[:1].copy()
    tempos["bpm"] = bpm
    return replace(piece, tempos=tempos)


def with_flat_dynamics(piece: Piece) -> Piece:
    """Every note at its track's mean velocity."""
    notes = piece.notes.copy()
    means = np.bincount(notes["track"], notes["velocity"]) / np.maximum(1, np.bincount(notes["track"]))
    notes["velocity"] = means[notes["track"]]
    return replace(piece, notes=notes)


def with_fewer_tracks(piece: Piece, random: Random) -> Piece:
    """Two to six of the tracks. Drums, basses and those that play in most bars are likeliest to stay."""
    count = len(piece.programs)
    bars_played = np.bincount(np.unique(piece.note_bars * count + piece.notes["track"]) % count, minlength=count)

    def rank(track: int) -> float:
        rhythm_section = INSTRUMENTS[piece.programs[track]].role in ("drums", "bass")
        return float(bars_played[track] / len(piece.bars) + 0.25 * rhythm_section + 0.7 * random.random())

    kept = sorted(np.flatnonzero(bars_played).tolist(), key=rank, reverse=True)[: random.choice([2, 3, 4, 4, 5, 5, 6])]
    return piece.regrouped([[track] for track in kept])


def _octaves_to_fit(instrument: Instrument, low: float, high: float, octaves: tuple[int, ...]) -> int | None:
    fitting = (n for n in octaves if instrument.lowest - 1 <= low + 12 * n and high + 12 * n <= instrument.highest + 1)
    return next(fitting, None)


def _substitute(part: Array, random: Random) -> tuple[int, int]:
    """A program whose range holds this part, and by how many octaves it moves. Only a melody may drop one."""
    low, middle, high = np.percentile(part["pitch"], [4, 50, 96])
    chordal = len(part) > 1.2 * len(np.unique(part["start"]))
    bass_line = middle < 52 and not chordal

    options, odds = [], []
    for instrument in INSTRUMENTS:
        if instrument.role in ("drums", "effect") or (chordal and instrument.role != "chords"):
            continue
        if instrument.role == "bass" and not bass_line:
            continue

        octaves = _octaves_to_fit(instrument, low, high, (0, -1) if bass_line or not chordal else (0, 1))
        if octaves == 0 or (octaves is not None and (middle >= 62 or instrument.role == "bass" or chordal)):
            options.append((instrument.program, octaves))
            odds.append(_ODDS.get(instrument.program, 1) * (0.25 if instrument.role == "chords" and not chordal else 1))
    return random.choices(options, odds)[0] if options else (0, 0)


def rescored(piece: Piece, random: Random) -> Piece:
    """Give parts to other instruments that can play them, or all the pitched parts of a small ensemble to one."""
    pitched = [track for track in np.unique(piece.notes["track"]).tolist() if piece.programs[track] != DRUMS]
    if 2 <= len(pitched) <= 5 and DRUMS not in piece.programs and random.random() < 0.25:
        return replace(piece.regrouped([pitched]).without_overlaps(), programs=(random.choice(_KEYBOARDS),))

    notes, programs = piece.notes.copy(), list(piece.programs)
    for track in pitched:
        # A piano that accompanies someone is usually still a piano.
        if len(pitched) == 1 or random.random() < (0.3 if programs[track] == 0 else 0.75):
            own = notes["track"] == track
            programs[track], octaves = _substitute(notes[own], random)
            notes["pitch"][own] = np.clip(notes["pitch"][own].astype(int) + 12 * octaves, 0, 127)
    return replace(piece, notes=notes, programs=tuple(programs))


def with_melody_apart(piece: Piece) -> Piece:
    """Move the top line of a piece for one instrument to a second track, so that a solo becomes a duet."""
    notes = piece.notes.copy()
    floor, held_until, held_pitch = np.percentile(notes["pitch"], 55), 0, 0

    # Notes are sorted by pitch within an onset, so the last at each onset is its highest.
    tops = {start: index for index, start in enumerate(notes["start"].tolist())}
    for start, index in tops.items():
        pitch = notes["pitch"][index]
        if pitch >= floor and (start >= held_until or pitch >= held_pitch):
            notes["track"][index] = 1
            held_until, held_pitch = start + notes["duration"][index], pitch

    return replace(piece, notes=in_order(notes), programs=(piece.programs[0], PROGRAM_NAMED["violin"]))


def in_another_meter(piece: Piece, random: Random) -> Piece | None:
    """Cut the last beats of every bar, or play them twice. None unless the bars are full and alike."""
    old = piece.meter_at(0)
    options = [
        meter for meter in _ODD_METERS if old.steps / 2 < meter.steps <= 2 * old.steps and meter.steps != old.steps
    ]
    if not options or (piece.bars["length"] != old.steps).any():
        return None

    meter = random.choice(options)
    bar, offset, added = piece.note_bars, piece.notes["start"] % old.steps, meter.steps - old.steps
    notes = piece.notes.copy()
    notes["start"] = bar * meter.steps + offset
    notes["duration"] = np.minimum(notes["duration"], min(old.steps, meter.steps) - offset)

    repeated = notes[offset >= old.steps - added]
    repeated["start"] += added
    notes = in_order(np.concatenate([notes[offset < meter.steps], repeated]))

    bars = np.array([(meter.steps, *meter, key) for key in piece.bars["key"]], BAR)
    return Piece(notes, bars, piece.tempos[:1], piece.programs) if len(notes) else None
