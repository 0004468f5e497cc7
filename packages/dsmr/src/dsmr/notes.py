"""A performance as one array of notes in seconds. A press of the sustain pedal is a note of the key `PEDAL`."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moe_core import InputError
from moe_core.midi.pedal import pedal_presses
from moe_core.midi.reading import read_score

NOTE = np.dtype([("start", "<f8"), ("end", "<f8"), ("key", "u1"), ("velocity", "u1"), ("program", "u1")])
Notes = NDArray[Any]

PEDAL = 128
DRUMS = 128
LOWEST_KEY, HIGHEST_KEY = 21, 108


_CHORD_SECONDS = 0.03

# This long after the last key nothing rings any more, so a pedal means nothing.
_LATEST_PEDAL_SECONDS = 600


def make_notes(start: Any, end: Any, key: Any, velocity: Any, program: Any = 0) -> Notes:
    notes = np.empty(len(start), NOTE)
    notes["start"], notes["end"], notes["key"], notes["velocity"], notes["program"] = start, end, key, velocity, program
    return notes


def in_order(*parts: Notes) -> Notes:
    """These notes together, by start and then by key."""
    notes = np.concatenate(parts)
    return notes[np.lexsort((notes["key"], notes["start"]))]


def keys_of(notes: Notes) -> Notes:
    """The notes without the pedal."""
    return notes[notes["key"] != PEDAL]


def chord_numbers(keys: Notes) -> NDArray[np.int64]:
    """For notes in order, which chord each belongs to. Notes that are struck almost together are one."""
    return np.cumsum(np.diff(keys["start"], prepend=keys["start"][0]) > _CHORD_SECONDS)


def for_piano(notes: Notes) -> Notes:
    """All pitched instruments on one piano, without the drums."""
    notes = notes[notes["program"] != DRUMS]
    notes["program"] = 0
    return notes


def notes_of_score(score: Any, ensemble: bool = False) -> Notes:
    """The notes of a symusic score. Its tracks share one pedal, as a pianist's hands do."""

    tracks, parts = list(score.to("second").tracks), []
    for track in tracks:
        notes, program = track.notes.numpy(), DRUMS if track.is_drum else track.program
        starts = notes["time"].astype(np.float64)
        parts.append(make_notes(starts, starts + notes["duration"], notes["pitch"], notes["velocity"], program))

    if not any(map(len, parts)):
        raise InputError("it has no notes")
    end = max(part["end"].max(initial=0) for part in parts)
    presses = make_notes(*pedal_presses(tracks, end), PEDAL, 0)
    presses["end"] = presses["end"].clip(max=end + _LATEST_PEDAL_SECONDS)
    notes = in_order(*parts, presses[presses["start"] <= presses["end"]])

    if not ensemble and (keys_of(notes)["program"] == DRUMS).all():
        raise InputError("it has only drums")
    return notes if ensemble else for_piano(notes)


def read_notes(path: Path, ensemble: bool = False) -> Notes:
    """A file's performance. An InputError gives the reason if it cannot be used."""
    return notes_of_score(read_score(path), ensemble)
