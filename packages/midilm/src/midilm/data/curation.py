"""The three levels of curation with which `prepare` reads a file. docs/training-midilm.md has their table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from midilm.data import repairs
from midilm.data.controllers import apply_controllers
from midilm.files.reading import read_named_score
from midilm.music.piece import Piece
from midilm.music.reading import piece_from_score
from moe_core import InputError
from moe_core.corpus.prepared import Record

Curation = Literal["none", "safe", "strict"]
DEFAULT_CURATION: Curation = "safe"

_MIN_DRUM_PITCH = 27
_MAX_DRUM_PITCH = 87
_MIN_TRACK_NOTE_COUNT = 12
_MIN_NOTE_COUNT = 100

# Of random onsets, two thirds are within one step of a grid.
_MIN_GRID_FRACTION = 0.84
_MIN_DOWNBEAT_FRACTION = 0.8

_GENRE_WEIGHT_EXPONENT = 0.4
_MAX_GENRE_WEIGHT = 2.5


def _select_tracks(piece: Piece, tracks: list[int], keeps_instruments: bool) -> Piece:
    """Return `piece` with only `tracks`. With `keeps_instruments`, every other program keeps its tracks too."""
    if keeps_instruments:
        kept_programs = {piece.programs[track] for track in tracks}
        tracks = tracks + [track for track, program in enumerate(piece.programs) if program not in kept_programs]
    return piece.regrouped([[track] for track in sorted(tracks)])


def _require_pitched_notes(piece: Piece) -> None:
    if not piece.pitched.any():
        raise InputError("it has only drums, sound effects or nearly empty tracks, which strict curation skips")


def _curate_strictly(piece: Piece, has_caption: bool) -> Piece:
    pitches = piece.notes["pitch"]
    is_general_midi = piece.pitched | ((pitches >= _MIN_DRUM_PITCH) & (pitches <= _MAX_DRUM_PITCH))
    piece = replace(piece, notes=piece.notes[is_general_midi]).without_silent_tracks()
    note_counts = np.bincount(piece.notes["track"])
    piece = _select_tracks(piece, np.flatnonzero(note_counts >= _MIN_TRACK_NOTE_COUNT).tolist(), has_caption)
    if len(piece.notes) < _MIN_NOTE_COUNT:
        raise InputError(
            f"it has too few notes: strict curation needs {_MIN_NOTE_COUNT}, "
            f"in tracks of at least {_MIN_TRACK_NOTE_COUNT}"
        )

    starts = piece.notes["start"]
    grid_fraction = np.any([(starts + 1) % grid <= 2 for grid in repairs.GRIDS], axis=0).mean()
    if grid_fraction < _MIN_GRID_FRACTION:
        raise InputError(
            f"it was played without a metronome: {grid_fraction:.1%} of its notes are near the grid, "
            f"and strict curation needs {_MIN_GRID_FRACTION:.0%}"
        )

    piece = repairs.round_durations(repairs.quantize_tracks(piece))
    downbeat_fraction = repairs.compute_downbeat_fraction(piece)
    if downbeat_fraction < _MIN_DOWNBEAT_FRACTION:
        raise InputError(
            f"its notes do not line up with its bars: {downbeat_fraction:.1%} of its bars have a downbeat, "
            f"and strict curation needs {_MIN_DOWNBEAT_FRACTION:.0%}"
        )

    piece = _select_tracks(piece, repairs.find_distinct_tracks(piece), has_caption)
    _require_pitched_notes(piece)
    piece = repairs.merge_split_tracks(piece).without_overlaps()
    trimmed = repairs.trim_count_in(piece)
    if not has_caption:
        return repairs.smooth_tempo(trimmed)

    # A caption may name the tempo, and drums that play only the count-in.
    return trimmed if len(np.unique(trimmed.notes["track"])) == len(piece.programs) else piece


def read_curated_piece(path: Path, curation: Curation, has_caption: bool = False) -> Piece:
    """Return the curated piece in a file, or raise an InputError with the reason to skip it.

    With `has_caption`, every instrument and the tempo stay, so that a caption of the file stays true.
    """
    score = read_named_score(path)
    if curation == "none":
        return piece_from_score(score)

    has_held_notes = apply_controllers(score, relative_gain=curation == "safe")
    piece = piece_from_score(score)
    if curation == "strict":
        return _curate_strictly(piece, has_caption)
    return piece.without_overlaps() if has_held_notes else piece


def _get_main_genre(record: Record) -> str:
    return record.metadata.get("genre", "").split(";")[0].strip().lower()


def weight_by_genre(records: Sequence[Record], reference_count: int | None = None) -> list[Record]:
    """Return `records` with the weights of rare genres raised. Records without a genre keep theirs.

    The factor is (`reference_count` / pieces of the genre) ** 0.4, and at most 2.5. `reference_count` defaults to
    the size of the largest genre.
    """
    genre_counts = Counter(filter(None, map(_get_main_genre, records)))
    reference_count = reference_count or max(genre_counts.values(), default=1)
    factors = {
        genre: min(_MAX_GENRE_WEIGHT, (reference_count / count) ** _GENRE_WEIGHT_EXPONENT)
        for genre, count in genre_counts.items()
    }
    return [replace(record, weight=record.weight * factors.get(_get_main_genre(record), 1)) for record in records]
