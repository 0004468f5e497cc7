"""Pieces with a shape: sections that return, and loops."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from midilm.composing.bars_writer import BarsWriter
from midilm.composing.filling import Filler
from midilm.composing.gaps import Gaps, playing_in
from midilm.composing.passes import Job, write_piece
from midilm.composing.plan import Plan
from midilm.music.piece import Piece, in_order
from midilm.text.controls import Controls
from midilm.text.progressions import Progression
from midilm.text.sections import Section
from moe_core.decoding import Sampler


def _following(controls: Controls, first: Plan, first_controls: Controls) -> Controls:
    """What a section leaves open, or asks for just as the first did, is what the first came to have."""
    ensemble = controls.ensemble
    if ensemble.open:
        added = [each for each in ensemble.programs if each not in first.programs]
        programs = tuple(each for each in (*first.programs, *added) if each not in ensemble.without)
        ensemble = replace(ensemble, programs=programs or first.programs, open=False)

    key = controls.key or first.key
    if not controls.key and controls.mode not in (None, key.mode):
        key = key._replace(minor=not key.minor)

    tempo = (first.bpm, first.bpm) if controls.tempo in (None, first_controls.tempo) else controls.tempo
    return replace(controls, key=key, mode=None, tempo=tempo, meter=controls.meter or first.meter, ensemble=ensemble)


def join(pieces: Sequence[Piece]) -> Piece:
    """One after another. The n-th track of a program is the same track in all of them."""
    tracks: dict[tuple[int, int], int] = {}
    notes, tempos, start = [], [], 0
    for piece in pieces:
        names = [(program, piece.programs[:index].count(program)) for index, program in enumerate(piece.programs)]
        notes.append(piece.notes.copy())
        notes[-1]["track"] = np.array([tracks.setdefault(name, len(tracks)) for name in names])[piece.notes["track"]]
        tempos.append(piece.tempos.copy())
        notes[-1]["start"] += start
        tempos[-1]["start"] += start
        start += int(piece.bar_lines[-1])

    changes, bars = np.concatenate(tempos), np.concatenate([piece.bars for piece in pieces])
    changes = changes[np.diff(changes["bpm"], prepend=0) != 0]
    return Piece(in_order(np.concatenate(notes)), bars, changes, tuple(program for program, _ in tracks))


def _levelled(piece: Piece) -> Piece:
    """Each track at the velocity of its first note."""
    notes = piece.notes.copy()
    _, firsts, tracks = np.unique(notes["track"], return_index=True, return_inverse=True)
    notes["velocity"] = notes["velocity"][firsts][tracks]
    return replace(piece, notes=notes)


def _rewritten(
    piece: Piece, own: range, count: int, section: Section, sampler: Sampler, window: int, ending: bool
) -> Job[Piece]:
    """The last `count` bars of a section, written again now that what follows them is known."""
    bars, controls = own[-count:], section.controls
    if controls.chords:
        shifted = (controls.chords.bars[(bar - own.start) % len(controls.chords.bars)] for bar in bars)
        controls = replace(controls, chords=Progression(tuple(shifted)))

    tracks = playing_in(piece, own)
    controls = replace(controls, key=piece.key_at(bars.start))

    # Notes that ring into those bars end there, because the harmony may change.
    notes, line = piece.notes.copy(), piece.bar_lines[bars.start]
    notes["duration"] = np.where(
        notes["start"] < line, np.minimum(notes["duration"], line - notes["start"]), notes["duration"]
    )
    stays = replace(piece, notes=notes[(piece.note_bars < bars.start) | (piece.note_bars >= bars.stop)])

    gaps = Gaps(stays, piece, {bar: dict.fromkeys(tracks, True) for bar in bars}, controls, ending)
    written = yield from Filler(gaps, section.caption, sampler, window).fill()
    return replace(piece, notes=in_order(np.concatenate([stays.notes, written])))


def write_form(
    order: Sequence[str], sections: dict[str, Section], sampler: Sampler, window: int, loop: bool
) -> Job[tuple[Piece, list[int]]]:
    """The piece, and the bar from 0 at which each section starts.

    A section is written once and copied where it returns. Then the last bar of each is written again to lead into the
    next, or for a `loop`, into the first. The piece's last two become its ending.
    """
    written: dict[str, Piece] = {}
    first: BarsWriter | None = None
    for name, section in ((name, sections[name]) for name in dict.fromkeys(order)):
        controls = _following(section.controls, first.plan, first.controls) if first else section.controls
        writer = BarsWriter(controls, sampler, window, False, ending=False, after=first.plan if first else None)
        written[name] = yield from write_piece(writer, section.caption)
        first = first or writer

    starts = [0, *accumulate(len(written[name].bars) for name in order)]
    piece = join([written[name] for name in [*order, *[order[0]] * loop]])
    piece = _levelled(piece) if first and first.plan.flat else piece
    for index, name in enumerate(order):
        own, ending = range(*starts[index : index + 2]), index == len(order) - 1 and not loop
        if len(own) >= (2 if ending or loop else 4):
            count = 2 if ending and len(own) >= 8 else 1
            piece = yield from _rewritten(piece, own, count, sections[name], sampler, window, ending)
    return piece.excerpt(0, starts[-1]), starts[:-1]
