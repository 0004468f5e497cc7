"""Writing the gaps of a piece of any size, a few tracks and a few bars at a time.

The model reads the bars before. Then, bar by bar, it is given the tracks that matter most and writes its own after
them. What it is not shown, it is steered by: all other tracks, and the notes that follow the gap.
"""

from dataclasses import replace

import numpy as np

from midilm.composing.gaps import NEARBY, Gaps
from midilm.composing.harmony import Around, Harmony
from midilm.composing.header import ROLE_ORDER
from midilm.composing.parts import PartWriter, Written
from midilm.composing.passes import Job, Pass
from midilm.composing.plan import Plan, closed, one_after_another
from midilm.composing.scribe import Scribe, Writing
from midilm.composing.steering import Steering
from midilm.music.piece import DRUMS, NOTE, Array, Piece, in_order
from midilm.tokens import vocabulary as v
from midilm.tokens.encoding import Encoder, Layout, chord_tokens
from moe_core.decoding import Sampler

_TOKENS_PER_NOTE = 2.6
_MOST_WRITTEN_TRACKS, _MOST_GIVEN_TRACKS = 6, 3
_MOST_BARS_IN_A_PASS = 16

# Shares of the model's window: for one bar of the tracks being written, for one bar of all that are shown, and for
# the bars before. Reading more of those takes longer and helps little.
_WRITTEN_SHARE, _BAR_SHARE, _PAST_SHARE = 0.17, 0.22, 0.4

# Which roles tell a part the most about what to play.
_TELLING = {"drums": ("drums", "bass", "chords"), "bass": ("chords", "drums", "bass")}
_TELLING_OTHERS = ("bass", "chords", "line", "wind")


class Filler:
    """One take. `written` has each bar's new notes, and `steering` is that of the tracks being written."""

    steering: Steering

    def __init__(self, gaps: Gaps, caption: str, sampler: Sampler, window: int) -> None:
        self.gaps, self.piece, self.caption, self.window = gaps, gaps.piece, caption, window
        self.scribe, self.chords = Scribe(sampler), dict(gaps.chords)
        self.written = {bar: np.zeros(0, NOTE) for bar in gaps.bars}
        self.costs = 2 + _TOKENS_PER_NOTE * gaps.notes_per_bar

    def fill(self) -> Job[Array]:
        """The new notes. They end by the end of the gaps."""
        gaps, bars, groups = self.gaps, self.gaps.bars, self._groups()
        plan = Plan(
            gaps.keys[bars.start],
            self.piece.meter_at(bars.start),
            float(self.piece.excerpt(bars.start, bars.start + 1).tempos["bpm"][0]),
            self.piece.programs,
            len(bars),
            False,
            gaps.ending,
        )

        for group in groups:
            is_alone = len(bars) > 8 and not any(bar in self.chords for bar in bars)
            self.steering = Steering(plan, False, voices=gaps.voices, leans=is_alone)
            while (bar := bars.start + self.steering.bar + 1) < bars.stop:
                if gaps.cells.get(bar, {}).keys().isdisjoint(group):
                    self.steering.start_bar()
                else:
                    yield self._pass(bar, group, is_last=group is groups[-1])
        return self._finished()

    def _excerpt(self, first: int, end: int) -> Piece:
        """These bars as they now stand."""
        excerpt = self.piece.excerpt(first, end)
        new = np.concatenate(
            [excerpt.notes[:0], *(self.written[bar] for bar in range(first, end) if bar in self.written)]
        )
        new["start"] -= self.piece.bar_lines[first]
        return replace(excerpt, notes=in_order(np.concatenate([excerpt.notes, new])))

    def _groups(self) -> list[list[int]]:
        """The tracks to write, harmony first, in groups that leave room for several bars of context."""
        groups: list[list[int]] = []
        for track in sorted(self.gaps.tracks, key=lambda each: ROLE_ORDER.index(self.gaps.voices[each].role)):
            fits = groups and self.costs[[*groups[-1], track]].sum() <= _WRITTEN_SHARE * self.window
            if fits and len(groups[-1]) < _MOST_WRITTEN_TRACKS:
                groups[-1].append(track)
            else:
                groups.append([track])
        return groups

    def _given_tracks(self, bar: int, group: list[int]) -> list[int]:
        """The most telling of the other tracks that play in the next bars, one of each role before a second of any."""
        voices = self.gaps.voices
        telling = _TELLING.get(self.gaps.voices[group[0]].role, _TELLING_OTHERS)
        counts = np.bincount(
            self._excerpt(bar, min(bar + 4, self.gaps.bars.stop)).notes["track"], minlength=len(voices)
        )
        counts[group] = 0

        # A track that is still to be written may have an early note or two here.
        counts[[track for track in self.gaps.cells[bar] if track not in self.written[bar]["track"]]] = 0

        ranks, roles = {}, list[str]()
        for track in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
            role = voices[track].role
            ranks[track] = roles.count(role), telling.index(role) if role in telling else len(telling)
            roles.append(role)

        given: list[int] = []
        for track in sorted(ranks, key=ranks.__getitem__):
            fits = self.costs[[*group, *given, track]].sum() <= _BAR_SHARE * self.window
            if not given or (fits and len(given) < _MOST_GIVEN_TRACKS):
                given.append(track)
        return given

    def _pass(self, bar: int, group: list[int], is_last: bool) -> Pass:
        """From `bar` until the window is full, or the key changes."""
        gaps, tracks = self.gaps, [*self._given_tracks(bar, group), *group]
        first, end = max(0, bar - NEARBY), min(bar + _MOST_BARS_IN_A_PASS, gaps.bars.stop)
        end = next((each for each in range(bar, end) if gaps.keys[each] != gaps.keys[bar]), end)
        shown = self._excerpt(first, end).regrouped([[track] for track in tracks])

        # Empty bars before the first note would only teach the model to rest.
        notes = np.bincount(shown.note_bars, minlength=bar - first)[: bar - first]
        costs = (4 + len(tracks) + _TOKENS_PER_NOTE * np.trim_zeros(notes, "f"))[::-1].cumsum()
        past = min(len(costs), max(1, int(costs.searchsorted(_PAST_SHARE * self.window))))
        shown, first = shown.excerpt(bar - first - past, end - first), bar - past
        shown.bars["key"] = gaps.keys[bar].transposed(0).number

        chords = [self.chords.get(each, []) for each in range(first, bar)]
        layout = Layout(first <= gaps.original.note_bars[0], gaps.ending, chords, bars_after=gaps.bars.stop - end)
        encoder = Encoder(replace(shown, tempos=shown.tempos[:1]), layout)
        before = [token for each in range(past) for token in encoder.whole_bar(each)]
        context = encoder.header() + before[-self.window // 2 :]

        def write() -> Writing[None]:
            yield from self.scribe.resume(context[-1])
            used = len(context)
            for each in range(bar, end):
                self.scribe.tokens = []
                yield from self._write_bar(each, encoder, each - first, tracks, group, is_last)
                used += len(self.scribe.tokens)
                if used + len(self.scribe.tokens) > self.window:
                    return

        return Pass(self.caption, context, write())

    def _start_bar(self, bar: int) -> None:
        first, lengths = max(0, bar - 4), self.piece.bars["length"][bar : bar + 2].tolist()
        near = self._excerpt(first, bar + len(lengths))
        notes = near.notes[near.pitched]
        is_new = not any(len(self.gaps.played_by(each)) for each in self.gaps.tracks)
        around = Around.of(notes, int(near.bar_lines[bar - first]), sum(lengths), is_new)

        asked = bool(self.gaps.controls.chords)
        known = self.gaps.asked_chords if asked else lambda each: self.gaps.chords.get(each, [])
        harmony = Harmony(
            sum(lengths), [(length, known(each)) for each, length in enumerate(lengths, bar)], around, asked
        )

        self.steering.change_key(self.gaps.keys[bar])
        sequel = self.gaps.sequel if bar == self.gaps.bars[-1] else None
        self.steering.start_bar(lengths[0], harmony, sequel)

    def _write_bar(
        self, bar: int, encoder: Encoder, place: int, tracks: list[int], group: list[int], is_last: bool
    ) -> Writing[None]:
        """`place` is the bar's in the encoder's piece, whose tracks are `tracks`."""
        scribe, steering, cells = self.scribe, self.steering, self.gaps.cells.get(bar, {})
        self._start_bar(bar)
        parts = PartWriter(scribe, steering, encoder.expressive)
        yield from scribe.put(*encoder.bar_head(place))

        if bar in self.chords:
            yield from scribe.put(*(token for chord in self.chords[bar] for token in chord_tokens(chord)))
        elif any(track in cells and self.piece.programs[track] != DRUMS for track in group):
            self.chords[bar] = yield from parts.write_chords(self.piece.meter_at(bar))

        for index, track in enumerate(tracks):
            if track not in group or track not in cells:
                yield from scribe.put(*encoder.part(place, index))
                continue

            is_empty = is_last and track == group[-1] and not len(self._excerpt(bar, bar + 1).notes)
            must_play = cells[track] or is_empty or steering.has_rested(track) or steering.is_final
            yield from scribe.put(*encoder.names[index])
            notes = yield from parts.write_part(track, self.chords.get(bar, []), must_play, steering.is_final)
            self._keep(bar, track, notes)

    def _keep(self, bar: int, track: int, notes: list[Written]) -> None:
        usual, is_flat = self.gaps.velocities[track]
        start = int(self.piece.bar_lines[bar])
        rows = [
            (start + offset, duration, pitch, usual if is_flat or level is None else v.velocity_of(level), track)
            for offset, duration, pitch, level in notes
        ]
        self.written[bar] = np.concatenate([self.written[bar], np.array(rows, NOTE)])

    def _finished(self) -> Array:
        notes = in_order(np.concatenate(list(self.written.values())))
        last_bar, end = self.piece.bar_lines[[self.gaps.bars[-1], self.gaps.bars.stop]]
        for track in self.gaps.tracks:
            own, voice = np.flatnonzero(notes["track"] == track), self.gaps.voices[track]
            if voice.program != DRUMS and len(own):
                if voice.at_once <= 2:
                    notes["duration"][own] = one_after_another(notes[own])
                if self.gaps.ending:
                    notes["duration"][own] = closed(notes[own], last_bar, end)

        notes["duration"] = np.minimum(notes["duration"], end - notes["start"])
        return replace(self.piece, notes=notes).without_overlaps().notes
