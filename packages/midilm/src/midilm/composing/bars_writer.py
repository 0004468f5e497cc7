"""A new piece in the `bars` format, as a writer for the decode loop."""

import math
from dataclasses import replace

import numpy as np

from midilm.composing.harmony import Harmony
from midilm.composing.header import write_header
from midilm.composing.parts import PartWriter
from midilm.composing.phrases import Recall, recall_at
from midilm.composing.plan import Plan, finished
from midilm.composing.scribe import Scribe, Writing
from midilm.composing.silences import Silence
from midilm.composing.steering import Steering
from midilm.composing.voices import voice_for
from midilm.music.chords import Chord
from midilm.music.piece import DRUMS, Piece
from midilm.text.controls import Controls
from midilm.tokens import vocabulary as v
from midilm.tokens.decoding import decode_bars
from midilm.tokens.encoding import chord_tokens, countdown_tokens, track_tokens
from moe_core.decoding import Sampler

# A model that gives chords less than this at the first bar was not trained on them.
_CHORD_PROBABILITY = 0.02


class BarsWriter:
    """Writes one piece, in as many passes as it needs.

    A pass ends at a bar line before the model's window is full. The next starts from the header and the latest bars,
    just as a training example from the middle of a piece does. So a bar costs the same at any length.
    """

    # Set once the header is written.
    plan: Plan
    steering: Steering

    def __init__(
        self,
        controls: Controls,
        sampler: Sampler,
        window: int,
        free: bool,
        ending: bool = True,
        after: Plan | None = None,
    ) -> None:
        """A section has no `ending`, and all but the first come `after` another."""
        self.controls = controls
        self.window = window
        self.free = free
        self.ending = ending
        self.after = after
        self.scribe = Scribe(sampler)
        self.header: list[int] = []
        self.bars: list[list[int]] = []
        self.with_chords = False
        self.recalled: Recall | None = None
        self.silence: Silence | None = None

    @property
    def done(self) -> bool:
        return bool(self.header) and len(self.bars) == self.plan.bars

    def context(self) -> list[int]:
        """What the model reads before the next pass: the latest bars, up to half its window."""
        if not self.header:
            return [v.BOS]

        lengths = np.cumsum([len(bar) for bar in self.bars[: -self.window : -1]])
        kept = max(1, int(np.searchsorted(lengths, self.window // 2)))
        place = self.header[0] if kept == len(self.bars) else v.MIDWAY
        return [v.BOS, place, *self.header[1:], *(token for bar in self.bars[-kept:] for token in bar)]

    def write(self) -> Writing[None]:
        """One pass, after the model has read all of `context()` but its last token."""
        context = self.context()
        yield from self.scribe.resume(context[-1])

        if not self.header:
            plan = yield from write_header(self.scribe, self.controls, self.free, self.after)
            self.plan, self.header = replace(plan, ending=self.ending), self.scribe.tokens
            voices = [voice_for(program, self.controls.texture, grooves=not self.ending) for program in plan.programs]
            voices = [replace(voice, leads=voice.program in self.controls.ensemble.leads) for voice in voices]
            if self.controls.held:
                voices = [voice.holding(self._held_steps()) for voice in voices]
            self.steering = Steering(self.plan, self.free, voices=voices, leans=not self.controls.chords)
            self.silence = None if self.free else Silence(self.plan)
            context += self.header

        used = len(context)
        while not self.done:
            self.scribe.tokens = []
            yield from self._write_bar()
            self.bars.append(self.scribe.tokens)

            used += len(self.bars[-1])
            if used + 1.25 * len(self.bars[-1]) > self.window:
                return

    def piece(self) -> Piece:
        tokens = [*self.header, *(token for bar in self.bars for token in bar)]
        return finished(decode_bars(tokens), self.plan, self.controls, self.free)

    def _given_chords(self, bar: int) -> list[Chord]:
        given = self.controls.chords
        return given.chords_of(bar, self.plan.key, self.plan.meter) if given else []

    def _held_steps(self) -> int:
        """The longest note that has a token, fills bars evenly, and ends wherever a given chord does."""
        bars = range(len(self.controls.chords.bars) if self.controls.chords else 0)
        span = math.gcd(self.plan.meter.steps, *(chord.offset for bar in bars for chord in self._given_chords(bar)))
        return max(steps for steps in range(1, v.DURATION.count + 1) if span % steps == 0)

    def _recall(self, bar: int, followed: Recall | None) -> None:
        """Draw this bar towards an earlier one, if one is due. Under other given chords, that is the last round's."""
        due, given = None if self.free else recall_at(bar, self.plan.bars, followed), self.controls.chords
        if due and given and self._given_chords(bar) != self._given_chords(due.bar):
            due = Recall(bar - len(given.bars), due.pull) if bar >= len(given.bars) else None

        self.recalled = due
        if due:
            theme = [token for token in self.bars[due.bar][1:] if token not in v.COUNTDOWN]
            self.scribe.recall([*theme, v.BAR], due.pull)

    def _write_bar(self) -> Writing[None]:
        scribe, steering, plan, bar = self.scribe, self.steering, self.plan, len(self.bars)
        given = [(plan.meter.steps, self._given_chords(each)) for each in (bar, bar + 1)]
        steering.start_bar(harmony=Harmony(2 * plan.meter.steps, given) if self.controls.chords else None)
        followed = self.recalled if list(scribe.theme) == [v.BAR] else None
        yield from scribe.put(v.BAR, *(countdown_tokens(plan.bars - bar) if plan.ending else []))
        self._recall(bar, followed)

        # Naming the chord first gives the tracks one harmony to agree on.
        if bar == 0:
            odds = scribe.sampler.random.random() if self.free else _CHORD_PROBABILITY
            self.with_chords = set(plan.programs) != {DRUMS} and scribe.probability(v.ROOT.ids) > odds

        parts, chords = PartWriter(scribe, steering, not plan.flat, self.silence), given[0][1]
        if self.with_chords and self.controls.chords:
            yield from scribe.put(*(token for chord in chords for token in chord_tokens(chord)))
        elif self.with_chords:
            chords = yield from parts.write_chords(plan.meter)

        for track, name in enumerate(track_tokens(plan.programs)):
            # A piece starts on its first downbeat, and all its parts arrive on the last.
            on_downbeat = not self.free and (steering.is_final or (bar == 0 and track == 0))
            yield from scribe.put(*name)
            yield from parts.write_part(track, chords, steering.must_play(track), on_downbeat)
        if self.silence:
            self.silence.end_bar()
