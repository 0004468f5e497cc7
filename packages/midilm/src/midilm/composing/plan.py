"""What a piece will be, once the model has chosen whatever the controls left open."""

from dataclasses import dataclass, replace

import numpy as np

from midilm.music.instruments import INSTRUMENTS
from midilm.music.keys import Key
from midilm.music.piece import BAR, DRUMS, TEMPO, Array, Meter, Piece
from midilm.text.controls import Controls

DEFAULT_BARS = 16

# The model's own choices stay among these. Anything else has to be asked for.
USUAL_METERS = [Meter(*each) for each in ((2, 2), (2, 4), (3, 4), (4, 4), (3, 8), (6, 8), (9, 8), (12, 8))]
USUAL_BPM = (50.0, 190.0)
MOST_CHOSEN_TRACKS = 6


@dataclass(frozen=True)
class Plan:
    """A section or a loop does not have the piece's `opening` or its `ending`. If `flat`, a track has one velocity."""

    key: Key
    meter: Meter
    bpm: float
    programs: tuple[int, ...]
    bars: int
    opening: bool = True
    ending: bool = True
    flat: bool = False


def fit_length(controls: Controls, meter: Meter, bpm: float) -> tuple[float, int]:
    """The tempo and the number of bars. A tempo that is not exact gives a little, so that whole bars fill the time."""
    low, high = controls.tempo or (0, np.inf)
    bpm = min(max(bpm, low), high)
    if controls.seconds is None:
        # A progression is played whole.
        cycle = len(controls.chords.bars) if controls.chords else 1
        return bpm, controls.bars or cycle * max(1, DEFAULT_BARS // cycle)

    bars = max(1, round(controls.seconds / meter.seconds_at(bpm)))
    filling_bpm = round(bpm * bars * meter.seconds_at(bpm) / controls.seconds, 2)

    # One long bar is not worth a far faster tempo.
    return min(max(filling_bpm, low), high, 1.5 * bpm), bars


def one_after_another(notes: Array) -> Array:
    """The durations of one player's notes, which are in order, if each ends when the next begins."""
    starts = notes["start"]
    following = np.append(starts, np.iinfo(starts.dtype).max)[np.searchsorted(starts, starts, "right")]
    return np.minimum(notes["duration"], following - starts)


def closed(notes: Array, last_bar: int, end: int) -> Array:
    """The durations of one part's notes, if nothing rings on into its closing chord, and that is held to the end."""
    starts = notes["start"]
    if starts[-1] < last_bar:
        return notes["duration"]
    durations = np.where(starts < last_bar, np.minimum(notes["duration"], last_bar - starts), notes["duration"])
    return np.where(starts == starts[-1], end - starts, durations)


def finished(piece: Piece, plan: Plan, controls: Controls, free: bool) -> Piece:
    """Write in the exact key and tempo, which tokens only approach, and end every note by the last bar line."""
    bars = np.array([(plan.meter.steps, *plan.meter, plan.key.number)] * plan.bars, BAR)
    end, notes = plan.bars * plan.meter.steps, piece.notes.copy()
    last_bar = end - plan.meter.steps

    for track, program in enumerate(piece.programs):
        own = np.flatnonzero(notes["track"] == track)
        if free or program == DRUMS or not len(own):
            continue

        if INSTRUMENTS[program].role != "chords":
            notes["duration"][own] = one_after_another(notes[own])

        if plan.ending:
            notes["duration"][own] = closed(notes[own], last_bar, end)

    notes["duration"] = np.minimum(notes["duration"], end - notes["start"])
    piece = replace(piece, notes=notes, bars=bars, tempos=np.array([(0, plan.bpm)], TEMPO)).without_overlaps()

    # Tracks stand in the order in which they were asked for, and a first violin is above the second.
    asked = [*controls.ensemble.programs, *piece.programs]
    heights = {track: notes["pitch"][notes["track"] == track].mean() for track in np.unique(notes["track"]).tolist()}
    order = sorted(heights, key=lambda track: (asked.index(piece.programs[track]), -heights[track]))
    return piece.regrouped([[track] for track in order])
