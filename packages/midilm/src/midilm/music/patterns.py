"""Detection of rhythm and accompaniment patterns in the bars of a piece that last four quarter notes."""

import numpy as np

from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, STEPS_PER_WHOLE, Array, Piece

# A drum pattern must hold in this fraction of the bars with drums, and in more than half of all bars.
_MIN_BAR_FRACTION = 0.6

_QUARTER = STEPS_PER_QUARTER
_EIGHTH = STEPS_PER_QUARTER // 2
_BEAT_3 = 2 * _QUARTER
_BEATS_2_AND_4 = [_QUARTER, 3 * _QUARTER]

# General MIDI percussion keys.
_DRUM_PITCHES = {
    "kick": (35, 36),
    "snare": (38, 39, 40),
    "hi_hat": (42, 44, 46),
    "open_hat": (46,),
    "ride": (51, 53, 59),
    "cross_stick": (37,),
    "clap": (39,),
    "tambourine": (54,),
    "latin": (*range(60, 69), 73, 74, 75),
}
_DISTORTED_GUITARS = (29, 30)
_CLEAN_GUITARS = range(24, 28)


def _find_drum_patterns(notes: Array, bar_count: int) -> set[str]:
    bar_indices, offsets = np.divmod(notes["start"], STEPS_PER_WHOLE)
    grids = {}  # [bar_count, STEPS_PER_WHOLE]
    for drum, pitches in _DRUM_PITCHES.items():
        is_drum = np.equal.outer(notes["pitch"], pitches).any(1)
        grids[drum] = np.zeros((bar_count, STEPS_PER_WHOLE), bool)
        grids[drum][bar_indices[is_drum], offsets[is_drum]] = True

    kick = grids["kick"]
    snare = grids["snare"]
    matching_bars = {
        "four on the floor": kick[:, ::_QUARTER].all(1) & (kick.sum(1) <= 6),
        "backbeat": snare[:, _BEATS_2_AND_4].all(1),
        "half time": snare[:, _BEAT_3] & ~snare[:, _BEATS_2_AND_4].any(1),
        "one drop": (kick[:, _BEAT_3] | kick[:, _BEATS_2_AND_4].all(1)) & ~kick[:, 0],
        "double kick": kick.sum(1) >= 8,
        "sixteenth hats": grids["hi_hat"].sum(1) >= 13,
        "open hats": grids["open_hat"][:, _EIGHTH::_QUARTER].sum(1) >= 3,
        "ride": grids["ride"].sum(1) >= 4,
        "cross stick": grids["cross_stick"].any(1),
        "claps": grids["clap"].any(1),
        "tambourine": grids["tambourine"].sum(1) >= 2,
        "latin percussion": grids["latin"].sum(1) >= 4,
    }
    min_bar_count = max(_MIN_BAR_FRACTION * len(np.unique(bar_indices)), bar_count // 2 + 1)
    return {pattern for pattern, matches in matching_bars.items() if matches.sum() >= min_bar_count}


def _find_pitched_patterns(notes: Array, program: int, bar_count: int) -> set[str]:
    """Return the patterns of one track, whose `notes` are sorted by start and pitch."""
    onsets, first_indices, chord_sizes = np.unique(notes["start"], return_index=True, return_counts=True)
    if len(onsets) < max(3, bar_count / 2):
        return set()

    role = INSTRUMENTS[program].role
    lowest_pitches = notes["pitch"][first_indices].astype(int)
    intervals = np.abs(np.diff(lowest_pitches))
    onsets_per_bar = len(onsets) / bar_count

    if role == "bass":
        is_on_beats = 3.5 <= onsets_per_bar <= 5.5 and (onsets % _QUARTER == 0).mean() > 0.72
        matches = {
            "walking bass": is_on_beats and (intervals > 0).mean() > 0.72,
            "eighth-note bass": onsets_per_bar >= 6.5 and (intervals == 0).mean() > 0.6,
        }
        return {pattern for pattern, is_match in matches.items() if is_match}

    is_chordal = (chord_sizes >= 2).mean() > 0.75
    median_duration = np.median(notes["duration"])
    is_between_beats = (onsets % _QUARTER >= _EIGHTH).mean() > 0.85
    is_on_weak_beats = (onsets % _BEAT_3 >= _QUARTER).mean() > 0.9 and median_duration <= _EIGHTH
    has_fifth = notes["pitch"][(first_indices + 1).clip(max=len(notes) - 1)] - lowest_pitches == 7
    is_running_line = chord_sizes.mean() < 1.4 and onsets_per_bar >= 6
    matches = {
        "offbeat chords": is_chordal and (is_between_beats or is_on_weak_beats) and onsets_per_bar >= 1.5,
        "sustained chords": is_chordal and median_duration >= 3 * _QUARTER,
        "arpeggios": role == "chords" and is_running_line and np.median(intervals) >= 4,
        "power chords": program in _DISTORTED_GUITARS and (has_fifth & (chord_sizes >= 2)).mean() > 0.5,
        "strumming": program in _CLEAN_GUITARS and chord_sizes.mean() >= 3.5 and onsets_per_bar >= 4,
    }
    return {pattern for pattern, is_match in matches.items() if is_match}


def _is_swung(notes: Array) -> bool:
    """Return True if onsets two thirds into a beat outnumber both straight eighths and even triplets."""
    counts = np.bincount(notes["start"] % _QUARTER, minlength=_QUARTER)
    return bool(counts[15:18].sum() > max(3 * counts[11:14].sum(), 2 * counts[7:10].sum(), 0.1 * len(notes)))


def find_patterns(piece: Piece) -> list[str]:
    """Return the sorted names of the patterns in `piece`, or none unless most of its bars are in 4/4 or 2/2."""
    is_common_time = (piece.bars["length"] == STEPS_PER_WHOLE) & (piece.bars["numerator"] == piece.bars["denominator"])
    bar_count = int(is_common_time.sum())
    if 2 * bar_count <= len(piece.bars):
        return []

    # Bars of other lengths, such as a pickup, are removed, and the rest moved together.
    shifts = (is_common_time.cumsum() - 1) * STEPS_PER_WHOLE - piece.bar_lines[:-1]
    notes = piece.notes.copy()
    notes["start"] += shifts[piece.note_bars]
    notes = notes[is_common_time[piece.note_bars]]

    patterns = {"swing"} if _is_swung(notes) else set()
    is_drum = np.array(piece.programs, int)[notes["track"]] == DRUMS
    if is_drum.any():
        patterns |= _find_drum_patterns(notes[is_drum], bar_count)
    for track in np.unique(notes["track"][~is_drum]).tolist():
        patterns |= _find_pitched_patterns(notes[notes["track"] == track], piece.programs[track], bar_count)
    return sorted(patterns)
