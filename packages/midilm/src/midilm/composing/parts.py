"""The grammar within a bar of the `bars` format: its chords, and one track's notes."""

from bisect import bisect_left

import numpy as np

from midilm.composing.scribe import Scribe, Writing
from midilm.composing.silences import Silence
from midilm.composing.steering import Steering
from midilm.music.chords import Chord
from midilm.music.piece import DRUMS, Meter
from midilm.tokens import vocabulary as v
from midilm.tokens.encoding import position_tokens

_MOST_TIES = 3
_QUIETEST_LEVEL = 3
_TRIAD, _TRIAD_SPAN = 3, 12
_DURATIONS = np.arange(v.DURATION.count) + 1

# A note's offset in its bar, its duration, its pitch, and its velocity level or None.
Written = tuple[int, int, int, int | None]


class PartWriter:
    """Writes into the bar that `steering` is at. Only an `expressive` sequence has velocities in its parts."""

    def __init__(self, scribe: Scribe, steering: Steering, expressive: bool, silence: Silence | None = None) -> None:
        self.scribe, self.steering, self.expressive, self.silence = scribe, steering, expressive, silence

        # What holds within the part that is being written. A duration of 0 is none yet.
        self.notes: list[Written] = []
        self.duration, self.onsets = 0, 0
        self.level: int | None = None

    def _allow_next_part(self) -> None:
        """Any of these ends a part. The writer then puts the one that is due."""
        self.scribe.allow(slice(v.TWIN.first, v.PROGRAM.ids.stop))
        self.scribe.allow(slice(v.EOS, v.BAR + 1))

    def write_chords(self, meter: Meter) -> Writing[list[Chord]]:
        scribe, half = self.scribe, meter.steps // 2
        chords = [(yield from self._write_chord(0))]

        if half % meter.beat_steps == 0 and half < self.steering.length and not self.steering.is_final:
            self._allow_next_part()
            scribe.allow(position_tokens(half)[0])
            if scribe.draw() == position_tokens(half)[0]:
                yield from scribe.put(*position_tokens(half))
                chords.append((yield from self._write_chord(half)))
        return chords

    def _write_chord(self, offset: int) -> Writing[Chord]:
        scribe, steering = self.scribe, self.steering
        root = (yield from scribe.choose(v.ROOT.ids, steering.root_bias(offset))) - v.ROOT.first
        quality = (yield from scribe.choose(v.QUALITY.ids, steering.quality_bias(root))) - v.QUALITY.first
        chord = Chord(offset, root, quality, root)
        steering.roots.append(root)

        if not steering.is_final:
            self._allow_next_part()
            scribe.allow(v.POSITION.ids)
            scribe.allow([v.BASS(pitch_class) for pitch_class in chord.pitch_classes[1:]])
            if (token := scribe.draw()) in v.BASS:
                yield from scribe.put(token)
                chord = chord._replace(bass=token - v.BASS.first)
        return chord

    def _allow_positions(self, track: int, after: int, advances: int = 0, latest: int | None = None) -> bool:
        """Those on the track's grid that leave room for the onsets that are still due, and none once it has enough.

        Returns whether the part may end instead.
        """
        grid, (fewest, most) = self.steering.voices[track].grid, self.steering.onsets(track)
        if self.onsets >= most:
            return True
        if latest is None:
            latest = self.steering.latest_onset() // grid * grid
            latest -= max(0, fewest - self.onsets - 1) * self.steering.spacing(track)

        start, earliest = advances * v.POSITION.count, (after // grid + 1) * grid
        deadline = self.silence.deadline(track) if self.silence else self.steering.length
        is_urgent = earliest <= latest and deadline <= self.steering.latest_onset()
        if is_urgent:
            latest = min(latest, max(earliest, deadline // grid * grid))

        first = max(earliest - start, -start % grid)
        if first <= (last := min(latest - start, v.POSITION.count - 1)):
            self.scribe.allow(slice(v.POSITION(first), v.POSITION(last) + 1, grid))
        if latest >= max(earliest, start + v.POSITION.count):
            self.scribe.allow(v.ADVANCE)
        return self.onsets >= fewest and not is_urgent

    def _allow_lengths(self, track: int, offset: int, ties: int) -> None:
        """Those on the track's grid, and a tie if it keeps to that. A tie costs what the longest of them does."""
        grid = self.steering.voices[track].grid
        lengths = ties * v.DURATION.count + _DURATIONS[grid - 1 :: grid]
        bias = self.steering.duration_bias(track, offset, lengths, self.duration)
        self.scribe.allow(slice(v.DURATION(grid - 1), v.DURATION.ids.stop, grid), bias)
        if ties < _MOST_TIES and v.DURATION.count % grid == 0:
            self.scribe.allow(v.TIE, None if bias is None else bias[-1])

    def write_part(self, track: int, chords: list[Chord], must_play: bool, on_downbeat: bool) -> Writing[list[Written]]:
        """One track's notes in this bar, onset by onset."""
        scribe, offset = self.scribe, -1
        self.notes, self.duration, self.level, self.onsets = [], 0, None, 0

        fewest, most = self.steering.onsets(track)
        if fewest:
            yield from scribe.put(v.DENSITY(bisect_left(v.DENSITY_LIMITS, min(most, round(1.25 * fewest + 0.4)))))

        if self._allow_positions(track, offset, latest=0 if on_downbeat else None) and not must_play:
            self._allow_next_part()
        token = scribe.draw()

        while token in v.POSITION or token == v.ADVANCE:
            advances = 0
            while token == v.ADVANCE:
                yield from scribe.put(token)
                advances += 1
                self._allow_positions(track, offset, advances)
                token = scribe.draw()

            yield from scribe.put(token)
            offset = advances * v.POSITION.count + token - v.POSITION.first
            self.onsets += 1
            chord = next((chord for chord in reversed(chords) if chord.offset <= offset), None)
            token = yield from self._write_onset(track, chord, offset)
        return self.notes

    def _write_onset(self, track: int, chord: Chord | None, offset: int) -> Writing[int]:
        """The notes at one position, from low to high. Returns the token drawn after them, which is not yet put."""
        scribe, steering, voice = self.scribe, self.steering, self.steering.voices[track]
        drums = voice.program == DRUMS
        kind, bias = v.DRUM if drums else v.PITCH, steering.pitch_bias(track, chord, offset)
        highest = 127 if steering.free else voice.highest

        # The chord's lowest note leaves room for the others.
        strums = voice.strums and self.onsets == 1
        room = np.where(np.arange(128) > highest - _TRIAD_SPAN, -np.inf, 0) if strums else 0.0
        room += steering.lowest_bias(track)

        notes: list[tuple[int, int]] = []
        lowest, ties, previous = 0, 0, v.POSITION
        while True:
            between_notes = previous is v.POSITION or previous is kind
            has_velocity = self.level is not None or not self.expressive
            is_whole = previous is kind and not (strums and len(notes) < _TRIAD and lowest <= highest - 2)
            if is_whole and self._allow_positions(track, offset):
                self._allow_next_part()

            if lowest <= highest and len(notes) < steering.most_at_once(track):
                if between_notes and self.expressive:
                    scribe.allow(slice(v.VELOCITY(0 if steering.free else _QUIETEST_LEVEL), v.VELOCITY.ids.stop))
                if has_velocity and not drums and previous is not v.DURATION:
                    self._allow_lengths(track, offset, ties)
                if has_velocity and (drums or self.duration) and not ties:
                    fit = steering.fit(track, chord, offset, self.duration, is_lowest=not notes)
                    place = steering.chord_bias(track, len(notes)) if notes else room
                    scribe.allow(slice(kind(lowest), kind.ids.stop), (bias + fit + place)[lowest:])

            token = scribe.draw()
            previous = v.KIND_OF[token]
            if previous is kind:
                notes.append((token - kind.first, self.duration))
                self.notes.append((offset, v.DRUM_STEPS if drums else self.duration, token - kind.first, self.level))
                lowest = token - kind.first + 1
                if self.silence and not drums:
                    self.silence.heard(track, offset, self.duration, token - kind.first)
            elif previous is v.DURATION:
                self.duration, ties = ties * v.DURATION.count + token - v.DURATION.first + 1, 0
            elif previous is v.VELOCITY:
                self.level = token - v.VELOCITY.first
            elif token == v.TIE:
                ties += 1
            else:
                steering.heard(track, notes, offset)
                return token
            yield from scribe.put(token)
