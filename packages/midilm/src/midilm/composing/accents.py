"""The accents that a player gives to evenly written notes.

A note's accent depends only on its place in the bar, its pitch and its chord. So an edit can take the accents off,
let the model go on as it began, and give the new notes theirs.
"""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, Array, Piece

# In velocity, about as in the pieces of piano-midi.de, and for drums as in those of bands. The metre has three levels:
# the bar, the beat and the eighth.
_METRICAL, _METRICAL_ON_DRUMS = (3, 3, 2), (0, 5, 6)
_PER_OCTAVE, _UNDER_THE_TOP = 4, 5

# A note on the beat at the middle of its instrument is as written, and no note is more than this above.
_MOST_FOR_PITCH = 6
_MOST = _METRICAL[0] + _MOST_FOR_PITCH

# Harpsichords and organs do not answer to touch.
_EVEN = [6, *range(16, 21)]
_MIDDLES = np.array([(each.lowest + each.highest) / 2 for each in INSTRUMENTS])


def accents_of(piece: Piece) -> Array:
    """What each note would gain or lose."""
    notes, programs = piece.notes, np.array(piece.programs, int)[piece.notes["track"]]
    offsets = notes["start"] - piece.bar_lines[piece.note_bars]
    beats = np.array([piece.meter_at(bar).beat_steps for bar in range(len(piece.bars))])[piece.note_bars]
    levels = np.stack([offsets == 0, offsets % beats == 0, offsets % (STEPS_PER_QUARTER // 2) == 0], 1) - (0, 1, 1)

    height = (_PER_OCTAVE * (notes["pitch"] - _MIDDLES[programs]) / 12).round().clip(-_MOST_FOR_PITCH, _MOST_FOR_PITCH)
    is_under = (np.diff(notes["start"], append=-1) == 0) & (np.diff(notes["track"].astype(int), append=-1) == 0)
    pitched = levels @ _METRICAL + height.astype(int) - _UNDER_THE_TOP * is_under
    return np.where(programs == DRUMS, levels @ _METRICAL_ON_DRUMS, pitched)


def _even_tracks(piece: Piece, velocities: Array) -> set[int]:
    """Those whose notes all have the same of these velocities."""
    tracks = piece.notes["track"]
    return {track for track in np.unique(tracks).tolist() if np.ptp(velocities[tracks == track]) == 0}


def _with_velocities(piece: Piece, velocities: Array, tracks: Set[int]) -> Piece:
    notes = piece.notes.copy()
    notes["velocity"] = np.where(np.isin(notes["track"], [*tracks]), velocities.clip(1, 127), notes["velocity"])
    return replace(piece, notes=notes)


def accented_tracks(piece: Piece) -> set[int]:
    """Those that have dynamics, and no others than these accents."""
    velocities = piece.notes["velocity"]
    return _even_tracks(piece, velocities - accents_of(piece)) - _even_tracks(piece, velocities)


def with_accents(piece: Piece, but: Set[int] = frozenset()) -> Piece:
    """On the tracks that have no dynamics of their own, `but` for some."""
    velocities = piece.notes["velocity"]
    due = {track for track in _even_tracks(piece, velocities) - but if piece.programs[track] not in _EVEN}
    return _with_velocities(piece, velocities.clip(max=127 - _MOST) + accents_of(piece), due)


def without_accents(piece: Piece, tracks: Set[int]) -> Piece:
    return _with_velocities(piece, piece.notes["velocity"] - accents_of(piece), tracks)
