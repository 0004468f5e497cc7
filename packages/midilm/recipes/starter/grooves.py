"""Laying real drummers' grooves under pieces that have no drums."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

from midilm.data.repairs import quantize_tracks
from midilm.files.reading import read_piece
from midilm.music.piece import DRUMS, Piece, in_order
from moe_core.corpus.sources import open_source

_PHRASE_BARS = 4
_NEAREST_IN_TEMPO = 20


@cache
def _grooves(corpus: Path) -> list[Piece]:
    """The whole phrases of the train split's beats. Fills are left out."""
    with open_source(corpus) as entries:
        drummed = [each for each in entries if each.metadata["source"] == "groove" and each.split == "train"]
    beats = [quantize_tracks(read_piece(each.path)) for each in drummed if "_beat_" in each.name]
    return [
        each.excerpt(0, len(each.bars) // _PHRASE_BARS * _PHRASE_BARS)
        for each in beats
        if len(each.bars) >= _PHRASE_BARS
    ]


def with_groove(piece: Piece, corpus: Path, random: Random) -> Piece:
    """One in the piece's metre and near its tempo, from its first full bar. Where there is none, the piece as it is."""
    meter, bpm = piece.meter_at(len(piece.bars) // 2), piece.tempos["bpm"][0]
    fitting = [each for each in _grooves(corpus) if each.meter_at(0) == meter]
    if DRUMS in piece.programs or not fitting:
        return piece

    fitting.sort(key=lambda each: abs(math.log(each.tempos["bpm"][0] / bpm)))
    groove, parts = random.choice(fitting[:_NEAREST_IN_TEMPO]), [piece.notes]
    for number, bar in enumerate(
        bar for bar, each in enumerate(piece.bars.tolist()) if each[:3] == (meter.steps, *meter)
    ):
        hits = groove.excerpt(number % len(groove.bars), number % len(groove.bars) + 1).notes
        hits["start"] += piece.bar_lines[bar]
        hits["track"] = len(piece.programs)
        parts.append(hits)
    return replace(piece, notes=in_order(np.concatenate(parts)), programs=(*piece.programs, DRUMS)).without_overlaps()
