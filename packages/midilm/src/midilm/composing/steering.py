"""Nudges on the logits that keep a piece in its key, its instruments in range and its parts moving."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from midilm.composing import first_bars
from midilm.composing.harmony import Harmony
from midilm.composing.monotony import Monotony
from midilm.composing.plan import DEFAULT_BARS, Plan
from midilm.composing.ruts import Rut
from midilm.composing.voices import Voice, voice_for
from midilm.music.chords import MEMBERS, QUALITIES, Chord
from midilm.music.keys import KEY_PROFILES, Key
from midilm.music.piece import DRUMS, Array

# In logits. None of these forbids a note, so chromatic notes stay possible.
_FOREIGN_PITCH = 1.0
_FOREIGN_CHORD_TONE = 1.5
_CADENCE = 6.0
_STALE = 1.5
_BASS_NOTE = 4.0
_KICK = 4.0  # on a downbeat, beside a bass, after a bar without one
_STRUCK_TOGETHER = 1.5  # for a pitch that another part strikes at that moment

# At the end of a gap, for each semitone more than a step away from what follows.
_APPROACH, _STEP = 0.45, 2

# After so many bars that are each one held note or interval, the last pitched part must move.
_BARREN_BARS, _BARREN_PITCHES, _MOVING_ONSETS = 2, 2, 3

# So must any part in every eighth bar, if it has had no more notes than these since. Such a line is a stock one.
_PERIOD_BARS, _STOCK_NOTES = 8, 10

# For a chord's root, each time past these that it is among the latest chords.
_DWELLING, _FREE_DWELLING, _LATEST_CHORDS = 1.5, 4, 8

# While the notes so far favour the key by less than this correlation, pitches and chords lean back towards it.
_SAFE_MARGIN = 0.12
_LEAN = 6.0

_PITCHES = np.arange(128)
_KICKS = {35, 36}
_USUAL_KICK = _PITCHES == 36

# [roots, qualities, pitch classes]
_CHORD_TONES = MEMBERS.reshape(-1, 12, 12).swapaxes(0, 1).astype(float)
_CHORD_SIZES = _CHORD_TONES.sum(-1)
_TRIADS = [0, 1, 5]


@dataclass(frozen=True)
class Sequel:
    """What follows a bar already: the root of its chord, and the lowest and highest pitch that each track goes to."""

    root: int | None
    pitches: dict[int, tuple[int, int]]


@dataclass
class _Part:
    """What one track has done so far."""

    in_range: Array
    monotony: Monotony
    rests: int = 0
    last_bar: int = -1
    notes: int = 0  # in this period; of a tune with its chords, the tune's


class Steering:
    """One piece's state. When `free`, nothing is nudged, and the first note is all that is required.

    Without `leans`, key and repeats are left to given chords or notes, and only foreign pitches are discouraged.
    """

    def __init__(
        self, plan: Plan, free: bool, has_key: bool = True, voices: Sequence[Voice] = (), leans: bool = True
    ) -> None:
        self.plan, self.free, self.has_key, self.leans = plan, free, has_key, leans
        self.voices = voices or [voice_for(program) for program in plan.programs]
        self.grooves = any(voice.keeps_time for voice in self.voices) or not (plan.opening and plan.ending)
        has_the_tune = len(self.voices) == 1 and not self.grooves
        self.parts = [_Part(voice.range_bias, Monotony(voice.role == "bass", has_the_tune)) for voice in self.voices]

        self.time_per_class = np.zeros(12)
        self.lean = np.zeros(12)
        self.roots: list[int] = []
        self.rut = Rut(plan.meter.seconds_at(plan.bpm), self.grooves)
        self.struck: set[tuple[int, int]] = set()  # this bar's offsets and pitches
        self.barren_bars, self.kick_bar = 0, -2
        self.change_key(plan.key)

        # The bar that is being written.
        self.bar, self.length, self.harmony = -1, plan.meter.steps, Harmony(0)
        self.sequel: Sequel | None = None

    def change_key(self, key: Key) -> None:
        self.plan = replace(self.plan, key=key)
        self._bar_biases: dict[tuple[int, Chord | None], Array] = {}
        self.foreign = ~np.isin(np.arange(12), key.scale)
        self.tonic_chord = Chord(0, key.tonic, int(key.minor), key.tonic)

    @property
    def is_final(self) -> bool:
        """Whether this bar holds the closing chord. A piece of a bar or two has no room for one."""
        return not self.free and self.plan.ending and self.bar == self.plan.bars - 1 >= 2 * self.plan.opening

    def start_bar(
        self, length: int | None = None, harmony: Harmony | None = None, sequel: Sequel | None = None
    ) -> None:
        for part in self.parts:
            part.rests += part.last_bar < self.bar
        self.bar += 1
        self._bar_biases.clear()

        # A short piece may well be one riff.
        if self.leans and (self.plan.bars > DEFAULT_BARS or not self.grooves):
            self.rut.start_bar()

        self.length, self.harmony, self.sequel = length or self.length, harmony or Harmony(0), sequel
        limits = (voice.onsets_in(self.length) for voice in self.voices)
        self._onsets = [(0 if self.is_final else fewest, most) for fewest, most in limits]
        self._keep_moving()

        centred = self.time_per_class - self.time_per_class.mean()
        if self.leans and self.bar >= 2 and centred.any():
            own = self.plan.key.tonic + 12 * self.plan.key.minor
            fits = KEY_PROFILES @ centred / np.linalg.norm(centred)
            shortfalls = np.clip(_SAFE_MARGIN - (fits[own] - fits), 0, 2 * _SAFE_MARGIN)
            self.lean = _LEAN * shortfalls @ (KEY_PROFILES[own] - KEY_PROFILES) / max(1, shortfalls.sum() / 0.4)

    def _keep_moving(self) -> None:
        """A drone is what a small model makes of "hushed", and it never finds its own way out of one."""
        is_barren = len(self.struck) <= _BARREN_PITCHES and len({offset for offset, _ in self.struck}) == 1
        self.barren_bars, self.struck = (self.barren_bars + 1) * is_barren, set()

        pitched = [track for track, voice in enumerate(self.voices) if voice.program != DRUMS]
        due = pitched[-1:] if self.barren_bars >= _BARREN_BARS else []
        if self.bar % _PERIOD_BARS == _PERIOD_BARS - 1:
            due += [track for track in pitched if self.parts[track].notes <= _STOCK_NOTES]
        elif self.bar % _PERIOD_BARS == 0:
            for part in self.parts:
                part.notes = 0

        may_ask = self.leans and self.plan.opening and not (self.free or self.is_final)
        if may_ask and not any(self.voices[track].density for track in pitched):
            for track in due:
                most = self._onsets[track][1]
                self._onsets[track] = min(_MOVING_ONSETS, most), most

    def has_rested(self, track: int) -> bool:
        """A part may rest for two bars running and a quarter of the piece."""
        part = self.parts[track]
        return self.bar - part.last_bar > 2 or part.rests + 1 > self.plan.bars / 4

    def must_play(self, track: int) -> bool:
        """No bar is empty, and drums are never left alone for two."""
        if self.free:
            return self.bar == 0 and track == 0

        nobody_else = track == len(self.parts) - 1 and all(other.last_bar < self.bar for other in self.parts)
        pitched = [other for other, voice in enumerate(self.voices) if voice.program != DRUMS]
        nobody_else |= pitched[-1:] == [track] and all(self.parts[each].last_bar < self.bar - 1 for each in pitched)

        # In a loop or a section, the rhythm never drops out, and a short one has no time for any rest.
        is_steady = not self.plan.ending and (self.plan.bars <= 4 or self.voices[track].keeps_time)
        return nobody_else or is_steady or self.has_rested(track) or self.is_final or (self.bar == 0 and track == 0)

    def latest_onset(self) -> int:
        """The closing chord comes by the middle of its bar, so that it rings."""
        return self.length // 2 if self.is_final else self.length - 1

    def onsets(self, track: int) -> tuple[int, int]:
        """The fewest and the most that the track has in this bar."""
        return self._onsets[track]

    def spacing(self, track: int) -> int:
        """The room that is kept for each onset that is still due: half of an even share."""
        grid = self.voices[track].grid
        return grid * max(1, self.length // grid // max(1, 2 * self.onsets(track)[0]))

    def most_at_once(self, track: int) -> int:
        return 16 if self.free else self.voices[track].at_once

    @property
    def _sets_the_texture(self) -> bool:
        return not self.free and self.plan.opening and self.bar < first_bars.BARS and not self.is_final

    def duration_bias(self, track: int, offset: int, durations: Array, current: int) -> Array | None:
        """For each of these lengths, in place of the `current` one, which is 0 at the start of a part."""
        harmony = self.harmony
        bias = harmony.length_bias(self.voices[track].role, offset, durations) if harmony.has_chords else None
        if not self._sets_the_texture:
            return bias
        leaning = first_bars.duration_bias(self.voices, durations, current)
        return leaning if bias is None else bias + leaning

    def chord_bias(self, track: int, size: int) -> float:
        """For another note in an onset that has `size` of them."""
        return first_bars.chord_bias(self.voices, track, size) if self._sets_the_texture else 0.0

    def lowest_bias(self, track: int) -> Array | float:
        """For each pitch, as the lowest of the track's next onset."""
        starts_the_bar = self.parts[track].last_bar < self.bar
        return first_bars.lowest_bias(self.voices, track) if self._sets_the_texture and starts_the_bar else 0.0

    def root_bias(self, offset: int) -> Array:
        """Start on the tonic, end with dominant and tonic, and do not dwell."""
        if self.free:
            return np.zeros(12)

        tonic = self.plan.key.tonic
        bias = self._chord_biases()[:, _TRIADS].max(1)

        if self.is_final or (self.plan.opening and self.bar == 0 and offset == 0):
            bias[tonic] += 3 * _CADENCE
        elif self.plan.ending and self.bar == self.plan.bars - 2:
            bias[(tonic + 7) % 12] += _CADENCE / 2
        elif self.sequel and self.sequel.root is not None:
            bias[(self.sequel.root + 7) % 12] += _CADENCE / 3
        else:
            bias[self.roots[-2:]] -= self.rut.cost
            bias -= _DWELLING * (np.bincount(self.roots[-_LATEST_CHORDS:], minlength=12) - _FREE_DWELLING).clip(0)
        if not self.is_final and len(self.roots) >= 3 and len(set(self.roots[-3:])) == 1:
            bias[self.roots[-1]] -= _STALE * (1 + (len(set(self.roots[-5:])) == 1))
        return bias

    def quality_bias(self, root: int) -> Array:
        if self.free:
            return np.zeros(len(QUALITIES))

        bias = self._chord_biases()[root]
        if root == self.plan.key.tonic and (self.is_final or (self.plan.opening and not self.roots)):
            bias[self.tonic_chord.quality] += _CADENCE
        return bias

    def _chord_biases(self) -> Array:
        """[roots, qualities]"""
        return 2 * (_CHORD_TONES @ self.lean) / _CHORD_SIZES - _FOREIGN_CHORD_TONE * (_CHORD_TONES @ self.foreign)

    def pitch_bias(self, track: int, chord: Chord | None, offset: int | None) -> Array:
        """For each of the 128 pitches, at the track's next onset. Without its `offset`, unisons are free."""
        part = self.parts[track]
        if self.free:
            return np.zeros(128)
        if self.plan.programs[track] == DRUMS:
            return part.in_range + _KICK * (offset == 0 and self._wants_a_kick) * _USUAL_KICK
        if not self.has_key:
            return part.in_range

        if (track, chord) not in self._bar_biases:
            self._bar_biases[track, chord] = part.in_range + self._class_bias(chord)[_PITCHES % 12]
        bias = self._bar_biases[track, chord]
        bias = bias.copy() if self.is_final else bias - self.rut.pitch_costs - part.monotony.costs()
        bias[[pitch for at, pitch in self.struck if at == offset]] -= _STRUCK_TOGETHER
        return bias

    @property
    def _wants_a_kick(self) -> bool:
        has_bass = any(voice.role == "bass" for voice in self.voices)
        return self.leans and self.plan.opening and has_bass and self.kick_bar < self.bar - 1

    def _class_bias(self, chord: Chord | None) -> Array:
        foreign = self.foreign.copy()
        if chord:
            foreign[chord.pitch_classes] = False
        by_class = self.lean - _FOREIGN_PITCH * foreign
        if self.is_final:
            by_class = np.full(12, -2 * _CADENCE)
            closing = chord if chord and self.harmony.has_chords else self.tonic_chord
            by_class[closing.pitch_classes] = 0
            by_class[closing.root] = 1.5
        return by_class

    def fit(self, track: int, chord: Chord | None, offset: int, duration: int, is_lowest: bool) -> Array | float:
        """For each pitch, how a note this long suits given chords, the notes around it, and those after it."""
        voice, harmony = self.voices[track], self.harmony
        if voice.program == DRUMS or not len(harmony.off_chord):
            return 0.0

        by_class = harmony.bias(voice.role, offset, duration)
        if chord and harmony.has_chords and is_lowest and offset == chord.offset and track == self._lowest_track:
            by_class[chord.bass] += _BASS_NOTE
        bias = by_class[_PITCHES % 12] + harmony.doubling(voice.role, offset)
        if not self.sequel or track not in self.sequel.pitches:
            return bias

        low, high = self.sequel.pitches[track]
        distances = np.maximum(0, np.maximum(low - _PITCHES, _PITCHES - high) - _STEP)
        return bias - _APPROACH * min(1, (offset + duration) / self.length) ** 3 * distances

    @cached_property
    def _lowest_track(self) -> int:
        pitched = [track for track, voice in enumerate(self.voices) if voice.program != DRUMS]
        return min(pitched, key=lambda track: self.voices[track].lowest + self.voices[track].highest)

    def heard(self, track: int, notes: list[tuple[int, int]], offset: int = 0) -> None:
        """Take note of one onset's pitches and durations."""
        part, pitches = self.parts[track], tuple(pitch for pitch, _ in notes)
        part.last_bar = self.bar
        part.notes += 1 if part.monotony.has_the_tune else len(notes)
        part.monotony.heard(pitches)

        if self.plan.programs[track] != DRUMS:
            self.harmony.heard(offset, notes)
            self.rut.heard(pitches)
            self.struck.update((offset, pitch) for pitch in pitches)
            for pitch, duration in notes:
                self.time_per_class[pitch % 12] += duration
        elif _KICKS.intersection(pitches):
            self.kick_bar = self.bar
