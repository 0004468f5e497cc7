"""Pairing of note-on and note-off events into notes."""

from collections import defaultdict, deque
from itertools import pairwise

import numpy as np

from moe_core.midi.events import NOTE_OFF, NOTE_ON, Array, EventTable

# `pitch` is the pitch that sounds, and `key` the number in the message. `on` and `off` are rows of the event table;
# `off` is -1 without a note-off in the note's track. `is_hanging` marks a note that no event ends.
NOTE = np.dtype(
    [
        *((name, np.int32) for name in ("start", "end", "on", "off", "track")),
        *((name, np.uint8) for name in ("pitch", "key", "velocity", "channel")),
        ("is_hanging", bool),
    ],
    align=True,
)

MAX_TICK = 2**30


def _pair_irregular_key(rows: list[int], is_on: list[bool]) -> tuple[list[tuple[int, int, int]], list[int]]:
    """Return one key's notes as (on row, off row, row that ends it), with -1 for none, and the unmatched off rows.

    If a note is never released, each note-off goes to the latest note and each note-on ends the one before.
    Otherwise every later note would be ended by the note-off of its successor.
    """
    depth = 0
    for is_note_on in is_on:
        depth = depth + 1 if is_note_on else max(0, depth - 1)

    off_rows = {}
    unmatched_rows = []
    held: deque[int] = deque()
    for row, is_note_on in zip(rows, is_on, strict=True):
        if is_note_on:
            off_rows[row] = -1
            held.append(row)
        elif held:
            off_rows[held.pop() if depth else held.popleft()] = row
        else:
            unmatched_rows.append(row)

    notes = []
    for on_row, next_row in pairwise([*off_rows, -1]):
        off_row = off_rows[on_row]
        is_restruck = depth and next_row >= 0 and not 0 <= off_row < next_row
        notes.append((on_row, off_row, next_row if is_restruck else off_row))
    return notes, unmatched_rows


def pair_notes(table: EventTable, channel_ids: Array) -> Array:
    """Return the notes in order of their rows. Overlapping notes of one key end in the order in which they start.

    `channel_ids` has 16 * port + channel for each row. Ticks are limited to MAX_TICK.
    """
    rows = (table.statuses < NOTE_ON + 16).nonzero()[0]
    keys = (table.statuses[rows] - NOTE_OFF & 15).astype(np.uint16) << 7 | table.first_data[rows]
    order = keys.argsort(kind="stable")
    rows = rows[order]
    groups = table.tracks[rows] << 11 | keys[order]
    is_on = (table.statuses[rows] >= NOTE_ON) & (table.second_data[rows] > 0)
    on_rows = np.sort(rows[is_on])

    # Where each note-on of a key has a later note-off, the n-th of the one belongs to the n-th of the other.
    bounds = np.concatenate([[0], (groups[1:] != groups[:-1]).nonzero()[0] + 1, [len(rows)]])
    depths = np.concatenate([[0], (2 * is_on - 1).cumsum()])
    off_rows = np.full(len(table.ticks), -1)
    end_rows = off_rows.copy()
    unmatched_ticks: dict[tuple[int, int], list[int]] = defaultdict(list)
    is_regular = np.ones(len(rows), bool)
    if depths[bounds].any() or depths.min() < 0:
        start_depths = depths[bounds[:-1]]
        is_irregular = (depths[bounds[1:]] != start_depths) | (np.minimum.reduceat(depths, bounds[:-1]) < start_depths)
        for start, end in zip(bounds[:-1][is_irregular].tolist(), bounds[1:][is_irregular].tolist(), strict=True):
            is_regular[start:end] = False
            paired, unmatched_rows = _pair_irregular_key(rows[start:end].tolist(), is_on[start:end].tolist())
            for on_row, off_row, end_row in paired:
                off_rows[on_row] = off_row
                end_rows[on_row] = end_row
            channel_key = channel_ids[rows[start]], table.first_data[rows[start]]
            unmatched_ticks[channel_key] += table.ticks[unmatched_rows].tolist()
    regular_rows = rows[is_regular & is_on]
    off_rows[regular_rows] = end_rows[regular_rows] = rows[is_regular & ~is_on]

    ticks = np.minimum(table.ticks, MAX_TICK)
    notes = np.zeros(len(on_rows), NOTE)
    notes["on"] = on_rows
    notes["off"] = off_rows[on_rows]
    notes["track"] = table.tracks[on_rows]
    notes["start"] = ticks[on_rows]
    notes["pitch"] = notes["key"] = table.first_data[on_rows]
    notes["velocity"] = table.second_data[on_rows]
    notes["channel"] = table.statuses[on_rows] & 15
    end_rows = end_rows[on_rows]
    notes["is_hanging"] = end_rows < 0
    notes["end"] = ticks[np.maximum(end_rows, on_rows)]

    # A note-off in another track reaches the same channel.
    for index in notes["is_hanging"].nonzero()[0].tolist():
        off_ticks = unmatched_ticks[channel_ids[on_rows[index]], notes["key"][index]]
        if later_ticks := [tick for tick in off_ticks if notes["start"][index] < tick < MAX_TICK]:
            notes["end"][index] = min(later_ticks)
            notes["is_hanging"][index] = False
    return notes
