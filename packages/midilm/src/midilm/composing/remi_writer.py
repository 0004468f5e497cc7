"""The grammar of the paper's `remi+` format, as a writer for the decode loop."""

from dataclasses import replace

import numpy as np

from midilm.composing.plan import Plan, finished, fit_length
from midilm.composing.scribe import Scribe, Writing
from midilm.composing.steering import Steering
from midilm.music.keys import Key, find_key
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, STEPS_PER_WHOLE, Meter, Piece
from midilm.text.controls import Controls
from midilm.text.stated_meter import meter_named
from midilm.tokens.remi import decode_remi, remi_values
from midilm.tokens.vocabulary import BOS, EOS
from moe_core import InputError
from moe_core.decoding import Sampler
from moe_core.midi.messages import MELODIC_CHANNELS

_POSITIONS_PER_BEAT = 8
_MOST_NOTES_AT_A_POSITION = 32


class RemiWriter:
    """Writes one piece in one pass. Past the model's window, its memory slides and keeps the prompt.

    The format has no header, so the model's own instruments and key show only as it goes. When `free` and without
    a length, it stops where the paper does: at the end token, or with the bar that fills the window.
    """

    # Set once the metre and tempo are written.
    plan: Plan
    steering: Steering

    def __init__(self, controls: Controls, sampler: Sampler, window: int, free: bool) -> None:
        self.controls, self.window, self.free = controls, window, free
        self.scribe = Scribe(sampler)
        self.done = False
        self.last_played: dict[int, int] = {}  # the bar, by program

        self.meters = {token: meter_named(name) for name, token in remi_values("TimeSig").items()}
        if controls.meter and controls.meter not in self.meters.values():
            known = ", ".join(map(str, sorted(self.meters.values())))
            raise InputError(f"This model's remi+ tokens have no {controls.meter}. Choose from: {known}.")

        self.bar_token = remi_values("Bar")["None"]
        self.positions = list(remi_values("Position").values())
        self.programs = {int(name) % (DRUMS + 1): token for name, token in remi_values("Program").items()}

    def context(self) -> list[int]:
        return [BOS]

    def write(self) -> Writing[None]:
        scribe, controls = self.scribe, self.controls
        yield from scribe.resume(BOS)
        yield from scribe.put(self.bar_token)
        signature = yield from scribe.choose(
            each for each, meter in self.meters.items() if controls.meter in (None, meter)
        )

        tempos = {token: float(name) for name, token in remi_values("Tempo").items()}
        low, high = controls.tempo or (0, 1000)
        distances = {token: max(low - bpm, bpm - high, 0) for token, bpm in tempos.items()}
        yield from scribe.put(self.positions[0])
        tempo = yield from scribe.choose(token for token in tempos if distances[token] == min(distances.values()))

        meter = self.meters[signature]
        bpm, bars = fit_length(controls, meter, tempos[tempo])
        key = controls.key or Key.on(9 * (controls.mode == "minor"), controls.mode == "minor")
        self.plan = Plan(key, meter, bpm, tuple(self.programs), bars)
        self.steering = Steering(self.plan, self.free, has_key=bool(controls.key or controls.mode))

        open_ended = self.free and controls.bars is None and controls.seconds is None
        while True:
            self.steering.start_bar()
            ended = yield from self._write_bar(meter, may_end=open_ended)
            count = self.steering.bar + 1
            if (ended or len(scribe.tokens) >= self.window) if open_ended else count == bars:
                break
            yield from scribe.put(self.bar_token, signature)

        self.plan, self.done = replace(self.plan, bars=count), True

    def piece(self) -> Piece:
        piece, plan = decode_remi(self.scribe.tokens), self.plan
        if not (self.controls.key or self.controls.mode):
            plan = replace(plan, key=find_key(piece.notes[piece.pitched]))

        # The format merges tracks of one program, so an instrument asked for twice shares out its notes.
        notes, programs = piece.notes.copy(), list(piece.programs)
        for track, program in enumerate(piece.programs):
            own, copies = np.flatnonzero(piece.notes["track"] == track), self.controls.ensemble.programs.count(program)
            for copy in range(1, copies):
                notes["track"][own[copy::copies]] = len(programs)
                programs.append(program)
        return finished(replace(piece, notes=notes, programs=tuple(programs)), plan, self.controls, self.free)

    def _playable(self) -> list[int]:
        ensemble = self.controls.ensemble
        if not ensemble.open:
            return list(ensemble.programs)
        if len(self.last_played) >= len(MELODIC_CHANNELS):
            return [*self.last_played, *ensemble.programs]
        return [program for program in self.programs if program not in ensemble.without]

    def _write_bar(self, meter: Meter, may_end: bool) -> Writing[bool]:
        """Returns whether the model ended the piece. The first bar comes with its first position already put."""
        scribe, bar = self.scribe, self.steering.bar
        step = STEPS_PER_WHOLE / meter.denominator / _POSITIONS_PER_BEAT
        positions = self.positions[: int(self.steering.latest_onset() / step) + 1]

        def due() -> list[int]:
            asked = self.controls.ensemble.programs
            return [program for program in asked if bar - self.last_played.get(program, -3) > 2]

        position = 0 if bar == 0 else positions.index((yield from scribe.choose(positions)))
        notes_here = 0
        while True:
            # An instrument that has been silent too long plays before the bar may end.
            if notes_here < _MOST_NOTES_AT_A_POSITION:
                scribe.allow([self.programs[program] for program in self._playable()])
            if notes_here:
                scribe.allow(positions[position + 1 :])
                scribe.allow([self.bar_token, EOS] if may_end else self.bar_token)

            token = scribe.draw()
            if token in (self.bar_token, EOS):
                for program in due():
                    yield from self._write_note(program)
                return token == EOS

            if token in positions:
                position, notes_here = positions.index(token), 0
                yield from scribe.put(token)
            else:
                yield from self._write_note(next(program for program, each in self.programs.items() if each == token))
                notes_here += 1

    def _write_note(self, program: int) -> Writing[None]:
        scribe, track = self.scribe, self.plan.programs.index(program)
        pitches = {
            token: int(name) for name, token in remi_values("PitchDrum" if program == DRUMS else "Pitch").items()
        }
        durations = {token: name for name, token in remi_values("Duration").items()}

        yield from scribe.put(self.programs[program])
        pitch = yield from scribe.choose(pitches, self.steering.pitch_bias(track, None, None)[list(pitches.values())])
        yield from scribe.choose(remi_values("Velocity").values())
        beats, rest, per_beat = map(int, durations[(yield from scribe.choose(durations))].split("."))

        self.steering.heard(track, [(pitches[pitch], round(STEPS_PER_QUARTER * (beats + rest / per_beat)))])
        self.last_played[program] = self.steering.bar
