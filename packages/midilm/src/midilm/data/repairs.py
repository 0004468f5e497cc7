"""Repairs of the flaws that sequenced and converted files often have. Each returns a new piece."""

from dataclasses import replace

import numpy as np

from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS, TEMPO, Piece, in_order

# In steps: sixteenth notes and eighth-note triplets.
GRIDS = (6, 8)

_MIN_QUANTIZED_FRACTION = 0.85
_WRITTEN_DURATIONS = np.array([1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 30, 32, 36, 42, *range(48, 385, 12)])
_DURATION_TOLERANCE = 0.15
_MIN_LOG_TEMPO_CHANGE = 0.15
_MIN_TEMPO_BAR_COUNT = 4
_SOUND_EFFECT_PROGRAMS = range(119, DRUMS)
_MIN_DOUBLED_FRACTION = 0.9
_MAX_COUNT_IN_BAR_COUNT = 2


def quantize_tracks(piece: Piece) -> Piece:
    """Quantize each track that was played in, to the grid that it is nearer. Tracks already on a grid are unchanged."""
    notes = piece.notes.copy()
    for track in np.unique(notes["track"]):
        is_in_track = notes["track"] == track
        starts = notes["start"][is_in_track]
        if np.mean((starts % 3 == 0) | (starts % 4 == 0)) > _MIN_QUANTIZED_FRACTION:
            continue

        grid = min(GRIDS, key=lambda grid: np.abs((starts + grid // 2) % grid - grid // 2).mean() / grid)
        last_start = (piece.bar_lines[-1] - 1) // grid * grid
        notes["start"][is_in_track] = np.minimum((starts + grid // 2) // grid * grid, last_start)
        notes["duration"][is_in_track] = np.maximum(1, np.round(notes["duration"][is_in_track] / grid)) * grid
    return replace(piece, notes=in_order(notes))


def round_durations(piece: Piece) -> Piece:
    """Round each duration up to a written value within 15%, or else down to one. The longest is four whole notes."""
    notes = piece.notes.copy()
    durations = np.minimum(notes["duration"], _WRITTEN_DURATIONS[-1])
    longer = _WRITTEN_DURATIONS[_WRITTEN_DURATIONS.searchsorted(durations)]
    shorter = _WRITTEN_DURATIONS[_WRITTEN_DURATIONS.searchsorted(durations, "right") - 1]
    notes["duration"] = np.where(longer - durations <= np.maximum(1, _DURATION_TOLERANCE * longer), longer, shorter)
    return replace(piece, notes=notes)


def smooth_tempo(piece: Piece) -> Piece:
    """Keep only the tempo changes of over 15% that last four bars."""
    bar_starts = piece.bar_lines[:-1]
    tempo_indices = piece.tempos["start"].searchsorted(bar_starts + piece.bars["length"] // 3, "right") - 1
    bar_bpms = piece.tempos["bpm"][tempo_indices]

    tempos = [(0, float(np.median(bar_bpms[: 2 * _MIN_TEMPO_BAR_COUNT])))]
    if len(piece.tempos) > 1:
        for bar in range(_MIN_TEMPO_BAR_COUNT, len(bar_starts) - _MIN_TEMPO_BAR_COUNT):
            bpms = bar_bpms[bar : bar + _MIN_TEMPO_BAR_COUNT]
            changes = np.log(bpms / tempos[-1][1])
            if changes.min() > _MIN_LOG_TEMPO_CHANGE or changes.max() < -_MIN_LOG_TEMPO_CHANGE:
                tempos.append((bar_starts[bar], float(np.median(bpms))))
    return replace(piece, tempos=np.array(tempos, TEMPO))


def find_distinct_tracks(piece: Piece) -> list[int]:
    """Return the tracks that are no sound effect, and have under 90% of their notes in common with any earlier one."""
    events = piece.notes["start"].astype(np.int64) * 128 + piece.notes["pitch"]
    kept_events: dict[int, set[int]] = {}
    for track, program in enumerate(piece.programs):
        track_events = set(events[piece.notes["track"] == track].tolist())
        limit = _MIN_DOUBLED_FRACTION * len(track_events)
        is_distinct = all(len(track_events & other) < limit for other in kept_events.values())
        if is_distinct and program not in _SOUND_EFFECT_PROGRAMS:
            kept_events[track] = track_events
    return list(kept_events)


def merge_split_tracks(piece: Piece) -> Piece:
    """Merge the tracks of the drum kit or, in a piece without drums, the staves of each keyboard or guitar."""
    if DRUMS in piece.programs:
        merged_programs = {DRUMS}
    else:
        merged_programs = {program for program in piece.programs if INSTRUMENTS[program].role == "chords"}

    groups: dict[tuple[int, int], list[int]] = {}
    for track, program in enumerate(piece.programs):
        groups.setdefault((program, -1 if program in merged_programs else track), []).append(track)
    return piece.regrouped(list(groups.values()))


def trim_count_in(piece: Piece) -> Piece:
    """Remove empty bars at both ends, and up to two opening bars of drums alone. `piece` must have pitched notes."""
    first_bar = piece.note_bars[0]
    first_pitched_bar = piece.note_bars[piece.pitched][0]
    if first_pitched_bar - first_bar <= _MAX_COUNT_IN_BAR_COUNT:
        first_bar = first_pitched_bar
    return piece.excerpt(first_bar, piece.note_bars[-1] + 1)


def compute_downbeat_fraction(piece: Piece) -> float:
    """Return the fraction of the bars with notes that have one on the downbeat. It is low if bar lines are wrong."""
    is_on_downbeat = piece.notes["start"] == piece.bar_lines[piece.note_bars]
    return len(np.unique(piece.note_bars[is_on_downbeat])) / len(np.unique(piece.note_bars))
