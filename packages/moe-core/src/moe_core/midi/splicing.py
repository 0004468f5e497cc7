"""Adding messages to a user's file, as mido messages, so that everything already there stays as it is."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Self

import numpy as np
from mido import Message, MidiFile, MidiTrack
from numpy.typing import ArrayLike, NDArray

from moe_core.errors import InputError
from moe_core.midi.controls import get_changes
from moe_core.midi.events import Array
from moe_core.midi.messages import ChunkedMidiFile, Event, create_event_table, get_foreign_chunks
from moe_core.midi.parts import Arrangement, read_parts
from moe_core.midi.pedal import PRESSED_FROM, SUSTAIN_CONTROL

# A message, with its moment in seconds.
Timed = tuple[float, Message]

_DEFAULT_MICROSECONDS_PER_BEAT = 500_000
_AFTER_THE_END = 2**40


def with_ticks(track: MidiTrack) -> Iterator[tuple[int, Message]]:
    """Each message, with its tick from the start."""
    return zip(accumulate(message.time for message in track), track, strict=True)


def track_of(events: Iterable[tuple[int, Message]]) -> MidiTrack:
    """The opposite of `with_ticks`, for events in order. The messages are copied."""
    track, before = MidiTrack(), 0
    for tick, message in events:
        # mido's own copy with a new time checks every field again, which is slow.
        vars(twin := object.__new__(type(message))).update(vars(message), time=tick - before)
        track.append(twin)
        before = tick
    return track


def read_midi_parts(midi: MidiFile) -> Arrangement:
    """Return the parts of a mido file."""
    require_one_piece(midi.type, len(midi.tracks))
    return read_parts(create_event_table(map(with_ticks, midi.tracks), midi.ticks_per_beat))


def require_one_piece(file_type: int, track_count: int) -> None:
    if file_type == 2 and track_count > 1:
        raise InputError("it holds several separate pieces (MIDI type 2); export one of them as type 0 or 1")


def copied(midi: MidiFile) -> MidiFile:
    """A file to change or to play. One whose header names a type that its tracks belie becomes type 1."""
    require_one_piece(midi.type, len(midi.tracks))
    return ChunkedMidiFile(
        type=int(midi.type != 0 or len(midi.tracks) != 1),
        ticks_per_beat=midi.ticks_per_beat,
        tracks=[track_of(with_ticks(track)) for track in midi.tracks],
        foreign_chunks=get_foreign_chunks(midi),
    )


class TempoMap:
    """Between a file's ticks and seconds. The last tempo holds for ever."""

    def __init__(self, tempos: Iterable[tuple[int, int]], ticks_per_quarter: int) -> None:
        """`tempos` are ticks with microseconds to the quarter note. Of several at one tick, the last holds."""
        by_tick = {0: _DEFAULT_MICROSECONDS_PER_BEAT} | dict(tempos)
        ticks = sorted(by_tick)
        self._ticks = np.array([*ticks, ticks[-1] + _AFTER_THE_END])
        lengths = np.diff(self._ticks) * [by_tick[tick] / 1e6 / ticks_per_quarter for tick in ticks]
        self._seconds = np.append(0, lengths.cumsum())

    @classmethod
    def from_midi(cls, midi: MidiFile) -> Self:
        events = (event for track in midi.tracks for event in with_ticks(track) if event[1].type == "set_tempo")
        return cls(((tick, message.tempo) for tick, message in events if message.tempo), midi.ticks_per_beat)

    def seconds(self, ticks: ArrayLike) -> NDArray[np.float64]:
        return np.interp(np.asarray(ticks, float), self._ticks, self._seconds)

    def ticks(self, seconds: ArrayLike) -> NDArray[np.int64]:
        return np.rint(np.interp(np.asarray(seconds, float), self._seconds, self._ticks)).astype(np.int64)


def splice(midi: MidiFile, track: int, added: Sequence[Timed]) -> None:
    """Put messages, which are in order, into a track. At one tick they follow those that were there."""
    ticks = TempoMap.from_midi(midi).ticks([seconds for seconds, _ in added]).tolist()
    merge_events(midi, track, zip(ticks, (message for _, message in added), strict=True))


def merge_events(midi: MidiFile, track: int, added: Iterable[Event], precedes: bool = False) -> None:
    """Put events, which are in order, into a track. At one tick they follow the old ones, unless `precedes`."""
    old = list(with_ticks(midi.tracks[track]))
    end = old.pop() if old and old[-1][1].type == "end_of_track" else None

    sequences = (added, old) if precedes else (old, added)
    merged = list(heapq.merge(*sequences, key=lambda each: each[0]))
    if end:
        merged.append((max(end[0], merged[-1][0] if merged else 0), end[1]))

    midi.tracks[track] = track_of(merged)


def create_releases(notes: Array) -> list[tuple[int, Event]]:
    """Return a track and a note-off event for each note of a NOTE array that has none, to precede its tick's events."""
    is_unreleased = (notes["off"] < 0) & (notes["is_hanging"] | (notes["end"] > notes["start"]))
    return [
        (track, (max(end, start + 1), Message("note_off", channel=channel, note=key)))
        for track, start, end, channel, key in notes[is_unreleased][
            ["track", "start", "end", "channel", "key"]
        ].tolist()
    ]


def merge_track_events(midi: MidiFile, events: Iterable[tuple[int, Event]], precedes: bool = False) -> None:
    """Put each event into its track. Those of one tick keep their order."""
    track_events = defaultdict(list)
    for track, event in events:
        track_events[track].append(event)
    for track, added in track_events.items():
        merge_events(midi, track, sorted(added, key=lambda event: event[0]), precedes)


def move_controls(midi: MidiFile, arrangement: Arrangement, controls: Array, track: int, tick: int) -> None:
    """Move `controls`, of the `arrangement` of `midi`, to `tick` in `track`."""
    moved = []
    for old_track in np.unique(controls["track"]).tolist():
        indices = {arrangement.get_index(old_track, row) for row in controls["row"][controls["track"] == old_track]}
        events = list(with_ticks(midi.tracks[old_track]))
        moved += [(tick, events[index][1]) for index in sorted(indices)]
        midi.tracks[old_track] = track_of(event for index, event in enumerate(events) if index not in indices)
    if moved:
        merge_events(midi, track, moved)


def release_hanging(midi: MidiFile) -> None:
    """Release each key and sustain pedal that a file leaves down, with its last note or the pedal's last move."""
    arrangement = read_midi_parts(midi)
    last_tick = max((int(part.notes["end"].max()) for part in arrangement.parts), default=0)
    releases = [event for part in arrangement.parts for event in create_releases(part.notes)]
    merge_track_events(midi, releases, precedes=True)

    events = []
    for (_, channel), controls in arrangement.controls.items():
        for tick, _, track, _, value in get_changes(controls, SUSTAIN_CONTROL)[-1:].tolist():
            if value >= PRESSED_FROM:
                release = Message("control_change", channel=channel, control=SUSTAIN_CONTROL, value=0)
                events.append((track, (max(tick, last_tick), release)))
    merge_track_events(midi, events)
