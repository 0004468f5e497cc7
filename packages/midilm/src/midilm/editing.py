"""The three edits, each as the gaps to write and the change that puts them into the file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from midilm.composing.gaps import NEARBY, Gaps, playing_in
from midilm.composing.voices import voice_for
from midilm.files.changing import Change, notes_within
from midilm.files.channels import create_new_parts
from midilm.files.document import Document
from midilm.files.naming import find_parts
from midilm.music.piece import DRUMS, Piece
from midilm.text.controls import MAX_WRITTEN_BARS, Controls
from midilm.text.stated_instruments import ensemble_named
from midilm.tokens.encoding import meter_tokens
from moe_core import InputError

Edit = tuple[Gaps, Change]

# "5-8", "5", 5, (5, 8) or range(5, 9). Bars count from 1.
Bars = str | int | Sequence[int]
Tracks = str | int | Sequence[str | int]

_LAST_BARS = 4


def read_bars(given: Bars, count: int) -> range:
    """The bars of a piece that has `count`, from 0."""
    if isinstance(given, str | int | Real):
        match = re.fullmatch(r"(\d{1,9})(?:\s*(?:[-–—:]|\.\.|to)\s*(\d{1,9}|end))?", str(given).strip().lower())
        ends = [count if each == "end" else int(each) for each in (match[1], match[2] or match[1])] if match else []
    else:
        ends = [*given[:1], *given[-1:]] if isinstance(given, range) else [*given]

    if len(ends) != 2 or not all(isinstance(each, Integral) for each in ends) or ends[0] > ends[1]:
        raise InputError(f"{given!r} is not a run of bars. Write it like 5-8, or 5 for one.")
    if not 1 <= ends[0] <= ends[1] <= count:
        raise InputError(f"The piece has bars 1 to {count}, so it has no {given}. Choose among those.")
    return range(ends[0] - 1, ends[1])


def _edit(change: Change, cells: dict[int, dict[int, bool]], controls: Controls, ending: bool = False) -> Edit:
    piece, bars, document = change.piece, change.bars, change.document
    if len(bars) > MAX_WRITTEN_BARS:
        raise InputError(f"That is {len(bars):,} bars to write, over the limit of {MAX_WRITTEN_BARS:,}. Give fewer.")
    for bar in range(max(0, bars.start - NEARBY), min(len(piece.bars), bars.stop + 2)):
        try:
            meter_tokens(piece.meter_at(bar))
        except InputError as reason:
            raise InputError(f"Bar {bar + 1} cannot be read: {reason}. Change its time signature.") from None

    staying = replace(piece, notes=document.on_grid(document.notes[~change.removed]))
    gaps = Gaps(staying, piece, cells, controls, ending)
    controls.texture.require(tuple(piece.programs[track] for track in gaps.tracks))
    return gaps, change


def _nearest_tracks(piece: Piece, bars: range) -> list[int]:
    """Those that play in the last few bars with notes before these, or else in the first few after."""
    before = np.unique(piece.note_bars[piece.note_bars < bars.start])[-_LAST_BARS:]
    return playing_in(piece, (before if len(before) else np.unique(piece.note_bars)[:_LAST_BARS]).tolist())


def _select_sibling(document: Document, track: int, start_tick: int, end_tick: int) -> int:
    """Return the part, of those on the track and channel of `track`, whose program holds between these ticks."""
    siblings = document.find_siblings(track)
    if len(siblings) == 1:
        return track
    notes = np.sort(document.notes[np.isin(document.notes["part"], siblings)], order="start")
    first_index, end_index = notes["start"].searchsorted([start_tick, end_tick])
    if first_index < end_index:
        return int(np.bincount(notes["part"][first_index:end_index]).argmax())

    # In a rest, the program is that of the previous note until it is changed for the next.
    changes = document.arrangement.find_program_changes(document.parts[track].source[1:])
    programs = changes["value"][changes["tick"] <= (start_tick + end_tick) // 2][-1:].clip(max=DRUMS).tolist()
    neighbors = notes["part"][max(0, first_index - 1) : first_index + 1].tolist()
    return int(next((part for part in neighbors if [document.parts[part].program] == programs), neighbors[0]))


def continuation(document: Document, count: int, ending: bool, controls: Controls) -> Edit:
    """`count` more bars, for the tracks that play in the last few."""
    if not isinstance(count, Integral) or not 1 <= count <= MAX_WRITTEN_BARS:
        raise InputError(f"A piece is continued by 1 to {MAX_WRITTEN_BARS:,} bars, not {count!r}.")

    piece = document.extended(count)
    bars = range(len(piece.bars) - count, len(piece.bars))
    start_tick, end_tick = document.bar_ticks(piece)[[bars.start, bars.stop]]
    tracks = [_select_sibling(document, track, start_tick, end_tick) for track in _nearest_tracks(piece, bars)]
    is_steady = {track: voice_for(piece.programs[track]).keeps_time for track in tracks}
    cells = {bar: {track: is_steady[track] or bar == bars.start for track in tracks} for bar in bars}
    return _edit(
        Change(document, piece, bars, np.zeros(len(document.notes), bool)), cells, controls, ending and count >= 3
    )


def accompaniment(document: Document, add: str | Sequence[str], given: Bars | None, controls: Controls) -> Edit:
    """New tracks, in the bars where anything sounds, or else in all the `given` ones."""
    added, piece = create_new_parts(document, ensemble_named(add).programs), document.piece
    tracks = range(len(piece.programs), len(piece.programs) + len(added))
    piece = replace(piece, programs=(*piece.programs, *(part.program for part in added)))

    chosen = sorted(set(piece.note_bars.tolist())) if given is None else list(read_bars(given, len(piece.bars)))
    is_steady = {track: voice_for(piece.programs[track]).keeps_time for track in tracks}
    cells = {bar: {track: is_steady[track] or bar == chosen[0] for track in tracks} for bar in chosen}
    change = Change(document, piece, range(chosen[0], chosen[-1] + 1), np.zeros(len(document.notes), bool), added)
    return _edit(change, cells, controls)


def infilling(document: Document, given: Bars, wanted: Tracks | None, controls: Controls) -> Edit:
    """Other notes for some tracks, or for all that play there. Those keep the bars in which they rest."""
    piece = document.piece
    bars = read_bars(given, len(piece.bars))
    names = [] if wanted is None else [wanted] if isinstance(wanted, str | int) else wanted
    matches = {index for name in names for index in find_parts(document.parts, name)}
    named = sorted({sibling for index in matches for sibling in document.find_siblings(index)})

    removed = notes_within(document, piece, bars, named or range(len(document.parts)))
    old = replace(piece, notes=document.on_grid(document.notes[removed]))
    played = set(zip(old.note_bars.tolist(), old.notes["track"].tolist(), strict=True))

    cells: dict[int, dict[int, bool]] = {}
    bar_ticks = document.bar_ticks(piece)
    for bar in bars:
        playing = [track for track in range(len(piece.programs)) if (bar, track) in played]
        cells[bar] = {}
        for track in named or playing or _nearest_tracks(piece, bars):
            sibling = _select_sibling(document, track, bar_ticks[bar], bar_ticks[bar + 1])
            is_required = not named or track in playing or bar == bars.start
            cells[bar][sibling] = cells[bar].get(sibling, False) or is_required
    return _edit(Change(document, piece, bars, removed), cells, controls)
