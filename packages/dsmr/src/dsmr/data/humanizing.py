"""Playing a score as a person might: with rubato, uneven chords, voicing and pedal. Each call plays it differently.

Recorded performances that may be used freely are few, and scores are many. The amounts here are rough rules.
"""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dsmr.notes import PEDAL, Notes, chord_numbers, in_order, keys_of, make_notes

Reals = NDArray[np.float64]

# A sequencer starts more than this share of notes at the very moment of another. Hands do not.
_SEQUENCED_SHARE = 0.2
_EXPRESSIVE_VELOCITIES = 40

_SHORTEST_NOTE = 0.03
_KEY_RETURN = 0.02


def has_dynamics(notes: Notes) -> bool:
    return len(np.unique(notes["velocity"])) >= _EXPRESSIVE_VELOCITIES


def is_sequenced(notes: Notes) -> bool:
    """Whether these notes were written down rather than played."""
    keys = keys_of(notes)
    return len(np.unique(keys["velocity"])) < 10 or np.mean(np.diff(keys["start"]) == 0) > _SEQUENCED_SHARE


def _wander(seconds: Reals, period: float, random: Generator) -> Reals:
    """Smooth noise of about unit size, which takes `period` seconds to change."""
    knots = np.arange(0, seconds.max() + 2 * period, period)
    return np.interp(seconds + period * random.random(), knots, 1.2 * random.standard_normal(len(knots)))


def _around(values: Any, width: int) -> Reals:
    """The mean of each value's neighbourhood."""
    return np.convolve(np.pad(values, width, "edge"), np.ones(2 * width + 1) / (2 * width + 1), "valid")


def _velocities(notes: Notes, chords: Any, gaps: Reals, is_flat: bool, random: Generator) -> Reals:
    starts, keys, written = notes["start"], notes["key"].astype(float), notes["velocity"].astype(float)
    noise = random.uniform(3, 6) * random.standard_normal(len(notes))
    if not is_flat:
        return written + random.uniform(0, 14) + 0.7 * noise

    sizes = np.bincount(chords)[chords]
    is_top = np.append(np.diff(chords) > 0, True) & (keys > _around(keys, 8))
    phrasing = 5 * _wander(starts, 1.2, random) + 6 * _wander(starts, 5, random) + 6 * _wander(starts, 20, random)
    voicing = random.uniform(5, 14) * is_top + 0.3 * (keys - _around(keys, 12)) + 2 * np.minimum(_around(sizes, 6), 6)
    weight = 3 * np.log(np.clip((notes["end"] - starts) / _around(gaps[chords], 6), 0.3, 4))

    level = random.uniform(44, 62) + 0.6 * (written - written.mean())
    return level + random.uniform(0.6, 1.3) * phrasing + voicing + weight + noise


def _pedalling(notes: Notes, chords: Any, gaps: Reals, random: Generator) -> Notes:
    """Change the pedal just after each new bass note, and leave it up in some passages, mostly quick ones."""
    firsts = np.flatnonzero(np.diff(chords, prepend=-1))
    times, basses = notes["start"][firsts], np.minimum.reduceat(notes["key"], firsts).astype(int)
    is_bass = (basses <= _around(basses, 2) + 1) | (gaps > 0.4)
    is_wet = _wander(times, 6, random) + np.log(_around(gaps, 4) / 0.15) > random.uniform(-2, 0.6)

    spacing, changes = random.uniform(0.3, 0.9), [0]
    moments, classes = times.tolist(), (basses % 12).tolist()
    for chord in np.flatnonzero(is_bass).tolist():
        if moments[chord] - moments[changes[-1]] > spacing * (3 if classes[chord] == classes[changes[-1]] else 1):
            changes.append(chord)

    downs = times[changes] + random.lognormal(np.log(0.15), 0.3, len(changes))
    ups = np.append(times[changes[1:]], notes["end"].max()) + random.normal(0.02, 0.025, len(changes))
    presses = make_notes(downs, np.minimum(ups, np.append(downs[1:] - 0.04, np.inf)), PEDAL, 0)
    return presses[is_wet[changes] & (presses["end"] > presses["start"] + 0.08)]


def _rubato(notes: Notes, amount: float, random: Generator) -> None:
    grid = np.arange(0, notes["end"].max() + 1, 0.2)
    slowness = 0.07 * _wander(grid, 0.6, random) + 0.06 * _wander(grid, 3, random) + 0.04 * _wander(grid, 15, random)
    closing = random.uniform(0, 0.5) * np.clip(1 - (keys_of(notes)["start"].max() - grid) / 4, 0, 1) ** 2
    played = 0.2 * np.exp(amount * (slowness + closing)).cumsum()
    notes["start"], notes["end"] = np.interp(notes["start"], grid, played), np.interp(notes["end"], grid, played)


def _playable(notes: Notes) -> Notes:
    """A key comes up before it is struck again. Of two notes too close for that, the later is played."""
    notes = notes[np.lexsort((notes["start"], notes["key"], notes["program"]))]
    again = np.append((np.diff(notes["key"]) == 0) & (np.diff(notes["program"]) == 0), False)
    latest = np.where(again, np.roll(notes["start"], -1) - _KEY_RETURN, np.inf)

    notes["end"] = np.minimum(np.maximum(notes["end"], notes["start"] + _SHORTEST_NOTE), latest)
    return notes[notes["end"] > notes["start"] + _SHORTEST_NOTE / 2]


def humanize(score: Notes, random: Generator) -> Notes:
    """A performance of `score`. Dynamics and pedal are made up only where it has none of its own."""
    notes, pedal, is_flat = keys_of(score), score[score["key"] == PEDAL], not has_dynamics(score)
    chords = chord_numbers(notes)
    onsets = notes["start"][np.diff(chords, prepend=-1) > 0]
    gaps = np.diff(onsets, append=onsets[-1] + 1)

    if not len(pedal) and random.random() < 0.85:
        pedal = _pedalling(notes, chords, gaps, random)
    velocities = _velocities(notes, chords, gaps, is_flat, random)

    # Quick notes overlap their neighbours, and longer ones are let go early.
    lengths = notes["end"] - notes["start"]
    touch = np.log(random.uniform(0.6, 1)) + 0.2 * _wander(notes["start"], 3, random)
    lengths *= np.exp((touch - 0.12 * np.log(np.clip(lengths, 0.05, 0.6) / 0.2)) * (1 if is_flat else 0.4))
    lengths *= random.lognormal(0, 0.2, len(notes))

    # A key that is struck harder sounds sooner, so the melody leads its chord.
    louder = velocities - (np.bincount(chords, velocities) / np.bincount(chords))[chords]
    uneven = np.minimum(0.012, 0.1 * gaps) * random.standard_normal(len(gaps))
    notes["start"] += uneven[chords] - 0.0007 * louder + random.normal(0, random.uniform(0.003, 0.009), len(notes))
    notes["end"], notes["velocity"] = notes["start"] + lengths, velocities.clip(8, 120)

    played = np.concatenate([notes, pedal])
    played["start"] += 0.1
    played["end"] += 0.1
    _rubato(played, random.uniform(0.3, 1.5) if is_flat else 0.4, random)
    return in_order(_playable(played))
