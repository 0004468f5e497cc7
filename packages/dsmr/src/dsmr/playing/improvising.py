"""Playing on from some tokens for a given time, and ending there."""

from collections.abc import Collection

from dsmr.notes import DRUMS, PEDAL, Notes, keys_of
from dsmr.playing.keyboard import LONGEST_GAP_STEPS, Keyboard
from dsmr.playing.pacing import Pace
from dsmr.playing.tonality import Tonality
from dsmr.tokens import vocabulary
from dsmr.tokens.decoding import decode
from dsmr.tokens.vocabulary import CUES, ON, PROGRAM, STEPS_PER_SECOND, WAIT
from moe_core.decoding import Sampler, Writer
from moe_core.midi.messages import MELODIC_CHANNELS

# The first note comes this soon, so a continuation joins without a gap.
_JOIN_STEPS = 8

# No note starts this near the end, and those that are released this near the last one ring until the end.
_LAST_NOTE_SECONDS = 0.4
_TOGETHER_SECONDS = 0.2


class Improviser:
    """One row's writer. With `programs`, those are the instruments that it may play.

    Without `use_cues`, the model is not told that the end is near, and plays until the time is up.
    """

    def __init__(
        self, prompt: list[int], seconds: float, sampler: Sampler, programs: Collection[int] = (), use_cues: bool = True
    ) -> None:
        self.use_cues = use_cues
        self.keyboard, self.seconds, self.sampler = Keyboard(prompt), seconds, sampler
        self.pace, self.tonality = Pace(prompt), Tonality(prompt)
        self.programs, self.used = programs, {self.keyboard.program}

        # What is written must decode on its own, so it starts by restating the instrument and any pedal.
        self.tokens = [PROGRAM[self.keyboard.program]] + [ON[PEDAL]] * ((0, PEDAL) in self.keyboard.held)

    def write(self) -> Writer:
        keyboard, has_played = self.keyboard, False
        start, end = keyboard.step, keyboard.step + round(self.seconds * STEPS_PER_SECOND)
        cues = [(end - round(seconds * STEPS_PER_SECOND), token) for token, seconds in CUES.items()]
        cues = [(step, token) for step, token in cues if self.use_cues and step > start]
        will_close = bool(cues)

        while keyboard.step < end:
            logits = yield keyboard.last
            is_closing = will_close and not cues
            press_by = keyboard.last_press + LONGEST_GAP_STEPS if has_played else start + _JOIN_STEPS

            allowed = keyboard.allowed(press_by=None if is_closing and has_played else press_by, programs=self.programs)
            allowed[vocabulary.EOS] = is_closing and has_played and keyboard.is_between_events
            scores = self.tonality.steer(keyboard.steer(logits, allowed))
            token = self.sampler.draw(scores if is_closing else self.pace.steer(scores))

            if token == vocabulary.EOS:
                return
            if cues and token in WAIT and keyboard.step + WAIT.index(token) + 1 >= cues[0][0]:
                token = cues.pop(0)[1]
            if token in PROGRAM:
                self._note_program(PROGRAM.index(token))

            has_played |= token in ON[:PEDAL]
            keyboard.read(token)
            self.pace.read(token)
            self.tonality.read(token)
            self.tokens.append(token)

    def _note_program(self, program: int) -> None:
        self.used.add(program)
        if len(self.used - {DRUMS}) >= len(MELODIC_CHANNELS):
            self.programs = self.used

    def notes(self) -> Notes:
        """What was written, from second 0. The last chord and its pedal are held until the time is exactly up."""
        notes = decode(self.tokens)
        latest = max(self.seconds - _LAST_NOTE_SECONDS, keys_of(notes)["start"][0])
        notes = notes[notes["start"] <= latest]

        last_release = min(self.seconds, keys_of(notes)["end"].max())
        later = notes["start"][:, None] < notes["start"][-64:]
        struck_again = (later & (notes["key"][:, None] == notes["key"][-64:])).any(1)
        notes["end"][(notes["end"] >= last_release - _TOGETHER_SECONDS) & ~struck_again] = self.seconds
        notes["end"] = notes["end"].clip(max=self.seconds)
        return notes
