"""Notes to tokens. Times are rounded from the start of the piece, never from the last event, so nothing drifts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsmr.notes import PEDAL, Notes, keys_of
from dsmr.tokens import vocabulary
from dsmr.tokens.vocabulary import OFF, ON, PLAYER_OFF, PLAYER_ON, PROGRAM, VELOCITY, WAIT

Tokens = NDArray[np.int64]

# An event is one token at one step. A velocity or a program of -1 means that it has none.
EVENT = np.dtype([("step", "<i8"), ("token", "<i2"), ("velocity", "<i2"), ("program", "<i2")])
Events = NDArray[Any]


def to_steps(seconds: Any) -> Any:
    return np.rint(seconds * vocabulary.STEPS_PER_SECOND).astype(np.int64)


def events_of(notes: Notes, players: NDArray[np.bool_] | None = None, cues: bool = False) -> Events:
    """The presses and releases of `notes`, in order from step 0. `players` marks those of a duet's other half.

    Within a step, the model's part comes before the player's; in each, releases come before presses, from low to high.
    """
    keys, is_key = notes["key"].astype(np.int64), notes["key"] != PEDAL
    theirs = np.zeros(len(notes), bool) if players is None else players
    first = notes["start"].min()
    starts, ends = to_steps(notes["start"] - first), to_steps(notes["end"] - first)

    events: Events = np.empty((2, len(notes)), EVENT)
    events["step"] = starts, ends
    events["token"][0] = keys + np.where(theirs & is_key, PLAYER_ON.start, ON.start)
    events["token"][1] = keys + np.where(theirs & is_key, PLAYER_OFF.start, OFF.start)
    events["velocity"][0], events["velocity"][1] = np.where(is_key, notes["velocity"].astype(np.int16), -1), -1
    events["program"] = np.where(is_key, notes["program"].astype(np.int16), -1)

    # A note shorter than a step is released after the presses, its own among them.
    turns = np.stack([np.ones_like(keys), 2 * (starts == ends)]) + 3 * theirs
    order = ((events["step"] * 8 + turns) * 256 + keys).ravel().argsort(kind="stable")
    events = events.ravel()[order]

    for token, seconds in vocabulary.CUES.items() if cues else ():
        if (step := to_steps(keys_of(notes)["end"].max() - first - seconds)) > 0:
            place = events["step"].searchsorted(step)
            events = np.insert(events, place, (events["step"][max(0, place - 1)], token, -1, -1))
    return events


def encode_events(events: Events, step: int = 0, programs: bool = False) -> Tokens:
    """The tokens that lead from `step` through these events. With `programs`, each change of instrument is named."""
    full_waits, last_wait = np.divmod(np.diff(events["step"], prepend=step), len(WAIT))

    columns = np.full((len(events), 5), -1)
    columns[:, 0] = WAIT[-1]
    columns[:, 1] = np.where(last_wait, WAIT.start + last_wait - 1, -1)
    columns[:, 3] = events["token"]
    struck = events["velocity"] >= 0
    columns[struck, 4] = VELOCITY.start + events["velocity"][struck] // vocabulary.VELOCITIES_PER_TOKEN

    if programs:
        named = np.flatnonzero(events["program"] >= 0)
        changes = named[np.diff(events["program"][named], prepend=0) != 0]
        columns[changes, 2] = PROGRAM.start + events["program"][changes]

    counts = (columns >= 0).astype(np.int64)
    counts[:, 0] = full_waits
    return columns.ravel().repeat(counts.ravel())


def encode(
    notes: Notes, players: NDArray[np.bool_] | None = None, cues: bool = False, programs: bool = False
) -> Tokens:
    """A whole performance, from BOS to EOS."""
    tokens = encode_events(events_of(notes, players, cues), programs=programs)
    return np.concatenate([[vocabulary.BOS], tokens, [vocabulary.EOS]])
