"""Taking turns: the model hears a phrase as its own playing, and goes on from it."""

import math

from dsmr.live.part import Part, Touch
from dsmr.notes import PEDAL
from dsmr.playing.keyboard import LONGEST_GAP_STEPS, PIANO_KEYS
from dsmr.tokens.vocabulary import OFF, ON, STEPS_PER_SECOND, VELOCITY

# Without a set length, a reply is as long as the player's phrase, within these seconds.
_SHORTEST_REPLY, _LONGEST_REPLY = 3.0, 12.0

# The model is not told how long a change of turns takes, because it would take a long silence for an ending.
_TURN_STEPS = 50

# The last notes of a reply may ring this much longer.
_RINGING_STEPS = 80


class Responder:
    """A turn ends after `pause` seconds with no key down, or by `end_turn`. A note from the player ends the reply."""

    def __init__(self, part: Part, pause: float, reply: float | None) -> None:
        self.part, self.pause, self.reply = part, pause or math.inf, reply
        self.latencies: list[float] = []

        self._down: set[int] = set()
        self._pedal_is_down = False
        self._phrase_began: float | None = None
        self._last_touch = 0.0

        self._reply_end: int | None = None
        self._asked_at: float | None = None
        self._turn_step = 0

    @property
    def is_idle(self) -> bool:
        return self._reply_end is None and self._phrase_began is None

    def hear(self, touch: Touch) -> list[Touch]:
        """Take in one of the player's touches, and return what the model must do at once."""
        stopped, is_press = [], touch.velocity is not None
        if touch.key == PEDAL:
            self._pedal_is_down = is_press
        elif is_press and self._phrase_began is None:
            stopped = self._stop(touch.second)
            self._phrase_began = touch.second
            self.part.resume(touch.second, _TURN_STEPS)
            if self._pedal_is_down:
                self.part.hear(Touch(touch.second, PEDAL, 127), ON, OFF)

        # A key that was still down when the last turn ended is up already, as far as the model knows.
        if self._phrase_began is None or not (is_press or touch.key == PEDAL or touch.key in self._down):
            return stopped
        if touch.key != PEDAL:
            self._down = self._down | {touch.key} if is_press else self._down - {touch.key}
            self._last_touch = touch.second
        self.part.hear(touch, ON, OFF)
        return stopped

    def end_turn(self, second: float) -> None:
        """Answer the phrase so far, if there is one."""
        if self._phrase_began is None:
            return
        part, phrase = self.part, self._last_touch - self._phrase_began
        part.settle()
        part.release(self._last_touch if not self._down else second)

        seconds = self.reply or min(max(phrase, _SHORTEST_REPLY), _LONGEST_REPLY)
        self._turn_step = part.keyboard.step
        self._reply_end = self._turn_step + _TURN_STEPS + round(seconds * STEPS_PER_SECOND)
        self._asked_at, self._phrase_began, self._down = second, None, set()

    def play(self, now: float) -> list[Touch]:
        """What the model plays by now."""
        part = self.part
        if self._phrase_began is not None:
            part.settle(now)
            if not self._down and now >= self._last_touch + self.pause:
                self.end_turn(self._last_touch + self.pause)
        if self._reply_end is None:
            return []

        # The reply's clock starts when its first note is ready.
        if self._asked_at is not None:
            if not part.plan or part.ahead.last not in VELOCITY:
                return []
            self.latencies.append(now - self._asked_at)
            self._reply_end += part.ahead.step - self._turn_step - _TURN_STEPS
            self._asked_at = None
            part.align(part.ahead.step, now)

        touches, step = list(part.due(now)), part.step_at(now)
        is_silent = not part.plan and all(key == PEDAL for _, key in part.keyboard.held)
        if step >= self._reply_end + (0 if is_silent else _RINGING_STEPS):
            touches += self._stop(now)
        return touches

    def think(self, now: float) -> bool:
        """Do one short piece of work, and say if there was any."""
        part, ahead = self.part, self.part.ahead
        if part.context.is_behind:
            part.context.read_on()
            return True
        if self._reply_end is None or ahead.step > self._reply_end + _RINGING_STEPS:
            return False

        is_opening = self._asked_at is not None
        if not (is_opening or part.has_room(now)):
            return False

        press_by = self._turn_step + _TURN_STEPS if is_opening else ahead.last_press + LONGEST_GAP_STEPS
        part.extend(ahead.allowed(PIANO_KEYS if ahead.step < self._reply_end else range(0), press_by))
        return True

    def _stop(self, now: float) -> list[Touch]:
        was_playing = self._reply_end is not None
        self._reply_end = self._asked_at = None
        return self.part.release(now) if was_playing else []
