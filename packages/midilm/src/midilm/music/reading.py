"""From notes in ticks to a piece."""

from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from midilm.music.keys import Key, find_key
from midilm.music.piece import BAR, DRUMS, NOTE, STEPS_PER_QUARTER, TEMPO, Array, Meter, Piece, in_order
from moe_core import InputError
from moe_core.midi.reading import MAX_TRACKS

MAX_BARS = 50_000

# A last note that rings this little past a bar line does not open another bar.
_OVERHANG_STEPS = 3

_TICK = itemgetter(0)

Value = TypeVar("Value")


class Conductor(NamedTuple):
    """A file's signatures and tempos in order, each with its tick. A tempo is in microseconds to the quarter note."""

    ticks_per_quarter: int
    meters: list[tuple[int, Meter]]
    tempos: list[tuple[int, int]]
    keys: list[tuple[int, Key]]


def steps_at(ticks: Any, ticks_per_quarter: int) -> Array:
    """The nearest steps."""
    steps = np.floor(np.asarray(ticks, dtype=np.float64) * STEPS_PER_QUARTER / ticks_per_quarter + 0.5)
    if steps.size and not 0 <= steps.min() <= steps.max() < 2**30:
        raise InputError(f"it is longer than the limit of {MAX_BARS:,} bars")
    return steps.astype(np.int64)


def notes_on_grid(
    starts: Array, ends: Array, pitches: Array, velocities: Array, tracks: Any, ticks_per_quarter: int
) -> Array:
    """Notes that are timed in ticks, as a piece keeps them. Each lasts at least one step."""
    notes = np.zeros(len(starts), NOTE)
    notes["start"] = steps_at(starts, ticks_per_quarter)
    notes["duration"] = np.maximum(1, steps_at(ends, ticks_per_quarter) - notes["start"])
    notes["pitch"], notes["velocity"], notes["track"] = pitches, velocities, tracks
    return in_order(notes)


def piece_from_score(score: Any) -> Piece:
    """Put a symusic score on the grid."""
    tracks = [track for track in score.tracks if track.note_num()]
    if not tracks:
        raise InputError("it has no notes")

    columns = [track.notes.numpy() for track in tracks]
    starts, durations, pitches, velocities = (
        np.concatenate([each[name] for each in columns]).astype(np.int64)
        for name in ("time", "duration", "pitch", "velocity")
    )
    numbers = np.repeat(np.arange(len(tracks)), [len(each["time"]) for each in columns])
    tempos = score.tempos.numpy()
    return piece_from_ticks(
        notes_on_grid(starts, starts + durations, pitches, velocities, numbers, score.ticks_per_quarter),
        tuple(DRUMS if track.is_drum else track.program for track in tracks),
        Conductor(
            score.ticks_per_quarter,
            sorted(((each.time, Meter(each.numerator, each.denominator)) for each in score.time_signatures), key=_TICK),
            list(zip(tempos["time"].tolist(), tempos["mspq"].tolist(), strict=True)),
            sorted(((each.time, Key(each.key, bool(each.tonality))) for each in score.key_signatures), key=_TICK),
        ),
    )


def piece_from_ticks(notes: Array, programs: tuple[int, ...], conductor: Conductor, more_bars: int = 0) -> Piece:
    """Lay bars over the notes, and `more_bars` after them. Without a key signature, the key is found from the notes."""
    if len(programs) > MAX_TRACKS:
        raise InputError(f"it has more than the limit of {MAX_TRACKS:,} tracks")

    def by_step(events: list[tuple[int, Value]]) -> dict[int, Value]:
        """Of several events at one step, the last holds."""
        steps = steps_at([tick for tick, _ in events], conductor.ticks_per_quarter).tolist()
        return dict(zip(steps, (value for _, value in events), strict=True))

    meters = {0: Meter(4, 4)} | by_step([each for each in conductor.meters if all(each[1]) and each[1][1] <= 128])
    end = int(max(notes["start"][-1] + 1, (notes["start"] + notes["duration"]).max() - _OVERHANG_STEPS))
    bars = _bars_until(end, meters)
    if more_bars:
        far_enough = end + (more_bars + 1) * max(meter.steps for meter in meters.values())
        bars = _bars_until(far_enough, meters)[: len(bars) + more_bars]
        end = int(bars["length"].sum())

    microseconds = {0: 500_000} | by_step([each for each in conductor.tempos if each[1] > 0])
    tempos = np.array(sorted((step, 6e7 / each) for step, each in microseconds.items() if step < end), TEMPO)
    piece = Piece(notes, bars, tempos[np.diff(tempos["bpm"], prepend=0) != 0], programs)

    keys = by_step([each for each in conductor.keys if abs(each[1].sharps) <= 7]) or {0: find_key(notes[piece.pitched])}
    in_force = np.searchsorted(list(keys), piece.bar_lines[:-1], "right") - 1
    bars["key"] = np.array([key.number for key in keys.values()])[np.maximum(in_force, 0)]
    return piece


def _bars_until(end: int, meters: dict[int, Meter]) -> Array:
    """A time signature starts a bar, so one that comes early cuts the bar before it short."""
    starts = sorted(start for start in meters if start < end)
    bars: list[tuple[int, int, int, int]] = []

    for start, stop in zip(starts, [*starts[1:], end], strict=True):
        meter = meters[start]
        full, rest = divmod(stop - start, meter.steps)
        if len(bars) + full > MAX_BARS:
            raise InputError(f"it is longer than the limit of {MAX_BARS:,} bars")

        bars += [(meter.steps, *meter, 0)] * full
        if rest:
            bars.append((meter.steps if stop == end else rest, *meter, 0))
    return np.array(bars, BAR)
