"""Bringing a new piece to the loudness that its prompt asks for."""

from dataclasses import replace

from midilm.music.piece import Piece
from midilm.text.stated_loudness import VELOCITIES


def at_loudness(piece: Piece, loudness: str | None) -> Piece:
    """All velocities in proportion, unless the piece is at least that soft or loud already."""
    if loudness is None:
        return piece

    notes = piece.notes.copy()
    factor = VELOCITIES[loudness] / notes["velocity"].mean()
    factor = min(factor, 1) if loudness.endswith("soft") else max(factor, 1)
    notes["velocity"] = (notes["velocity"] * float(factor)).round().clip(1, 127)
    return replace(piece, notes=notes)
