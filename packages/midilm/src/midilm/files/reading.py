"""From a MIDI file to a piece, with the instruments that the editor reads."""

from pathlib import Path
from typing import Any

from midilm.files.naming import name_parts, parse_track_name
from midilm.music.piece import DRUMS, Piece
from midilm.music.reading import piece_from_score
from moe_core.midi.reading import read_arrangement
from moe_core.midi.scores import create_score


def read_named_score(path: Path) -> Any:
    """Return a symusic score whose programs also come from track names, and from the notices of earlier edits."""
    arrangement = read_arrangement(path, parse_track_name)
    score = create_score(arrangement)
    for track, part in zip(score.tracks, name_parts(arrangement, {}), strict=True):
        track.program = part.program % DRUMS
        track.is_drum = part.program == DRUMS
    return score


def read_piece(path: Path) -> Piece:
    """Read a file, or raise an InputError whose message completes "cannot be used, because …"."""
    return piece_from_score(read_named_score(path))
