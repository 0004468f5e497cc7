"""Repairs of the pickups that converted scores misrepresent. Each returns a new piece."""

from dataclasses import replace

import numpy as np

from midilm.music.piece import BAR, DRUMS, Array, Piece


def shorten_pickup_bars(piece: Piece) -> Piece:
    """Some programs write a pickup, or the two halves of a bar at a repeat sign, as bars in a metre of their own."""
    bars = piece.bars.tolist()
    if len(bars) > 2 and bars[0][0] < bars[1][0] == bars[2][0]:
        bars[0] = (bars[0][0], *bars[1][1:])

    joined, index = bars[:1], 1
    while index < len(bars):
        halves = index + 1 < len(bars) and index > 1 and bars[index][0] + bars[index + 1][0] == joined[-1][0]
        split = halves and (index + 2 == len(bars) or bars[index + 2][0] == joined[-1][0])
        joined.append((*joined[-1][:3], bars[index][3]) if split else bars[index])
        index += 2 if split else 1
    return replace(piece, bars=np.array(joined, BAR))


def _downbeat_scores(piece: Piece, shifts: Array) -> Array:
    """How well a bar line at each shift explains the piece: long, low and last notes fall on strong beats."""
    notes, meter = piece.notes, piece.meter_at(0)
    weights = np.minimum(notes["duration"], 2 * meter.beat_steps) ** 1.3
    weights = weights * np.where(notes["pitch"] < np.percentile(notes["pitch"], 20), 1.5, 1)
    profile = np.bincount(notes["start"] % meter.steps, weights, meter.steps) / weights.sum()

    offsets = np.arange(meter.steps)
    strength = 1.0 * (offsets == 0) + 1.0 * (offsets % meter.beat_steps == 0)
    strength += 0.5 * (offsets == meter.steps // 2) * (meter.steps % (2 * meter.beat_steps) == 0)
    fit = np.array([profile @ np.roll(strength, shift) for shift in shifts])

    # A pickup is short, and none is likelier than any.
    last = notes["start"][-1] % meter.steps
    return fit * (1 + 0.1 * (shifts == 0) + 0.05 * (shifts <= meter.beat_steps)) + 0.04 * (shifts == last)


def align_bar_lines(piece: Piece) -> Piece:
    """ABC and LilyPond start a pickup at time 0 and do not mark it, which puts every later bar line off the beat."""
    meter = piece.meter_at(0)
    if DRUMS in piece.programs or piece.notes["start"][0] > 0 or (piece.bars["length"] != meter.steps).any():
        return piece

    shifts = np.arange(0, meter.steps // 2 + 1, 3)
    shift = int(shifts[_downbeat_scores(piece, shifts).argmax()])
    if shift == 0:
        return piece

    bars = np.concatenate([piece.bars[:1], piece.bars])
    bars["length"][0] = shift
    return replace(piece, bars=bars)
