"""Augmentation that gives a score without dynamics the accents of a performance."""

from dataclasses import replace

import numpy as np

from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, Array, Piece

# Velocity gained on a downbeat, lost off the beat, and lost off the eighth. The pitched values follow the performances
# of piano-midi.de, and the drum values those of band songs.
_PITCHED_ACCENTS = (3, 3, 2)
_DRUM_ACCENTS = (0, 5, 6)
_VELOCITY_PER_OCTAVE = 4
_MAX_PITCH_ACCENT = 6
_INNER_VOICE_REDUCTION = 5

# Harpsichords and organs are not velocity-sensitive.
_FIXED_VELOCITY_PROGRAMS = [6, *range(16, 21)]
_CENTER_PITCHES = np.array([(instrument.lowest + instrument.highest) / 2 for instrument in INSTRUMENTS])


def _compute_accents(piece: Piece) -> Array:
    """Return the velocity change of each note, from its metrical position, its pitch and its position in a chord."""
    notes = piece.notes
    programs = np.array(piece.programs, int)[notes["track"]]
    offsets = notes["start"] - piece.bar_lines[piece.note_bars]
    beat_steps = np.array([piece.meter_at(bar).beat_steps for bar in range(len(piece.bars))])[piece.note_bars]
    is_on_level = np.stack([offsets == 0, offsets % beat_steps == 0, offsets % (STEPS_PER_QUARTER // 2) == 0], 1)
    levels = is_on_level - np.array([0, 1, 1])

    octaves = (notes["pitch"] - _CENTER_PITCHES[programs]) / 12
    pitch_accents = (_VELOCITY_PER_OCTAVE * octaves).round().clip(-_MAX_PITCH_ACCENT, _MAX_PITCH_ACCENT).astype(int)
    is_inner = (np.diff(notes["start"], append=-1) == 0) & (np.diff(notes["track"].astype(int), append=-1) == 0)
    pitched_accents = levels @ _PITCHED_ACCENTS + pitch_accents - _INNER_VOICE_REDUCTION * is_inner
    accents = np.where(programs == DRUMS, levels @ _DRUM_ACCENTS, pitched_accents)
    return np.where(np.isin(programs, _FIXED_VELOCITY_PROGRAMS), 0, accents)


def add_accents(piece: Piece) -> Piece:
    """Return `piece` with accents if each of its tracks has one velocity, and unchanged otherwise."""
    notes = piece.notes.copy()
    track_velocities = np.unique(notes["track"].astype(int) * 128 + notes["velocity"])
    if len(track_velocities) > len(np.unique(notes["track"])):
        return piece

    notes["velocity"] = (notes["velocity"] + _compute_accents(piece)).clip(1, 127)
    return replace(piece, notes=notes)
