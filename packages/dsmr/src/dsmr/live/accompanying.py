"""Playing at the same time as the player, in the register that they leave free.

The model has learned both halves of a duet. It plans its own notes up to the next that it expects from the player. If
the player does anything first, it hears that and plans again. If they are later than it expected, it plans again
knowing that nothing has happened yet, which is how it waits for them.
"""

import math
from collections import deque
from statistics import median

from dsmr.live.part import Part, Touch
from dsmr.notes import PEDAL
from dsmr.playing.keyboard import PIANO_KEYS, Mask, only
from dsmr.tokens.vocabulary import OFF, ON, PLAYER_OFF, PLAYER_ON, STEPS_PER_SECOND, WAIT

# The player's register is that of this many of their latest notes. Above this key, it is the upper one.
_REGISTER_NOTES = 16
_MIDDLE_KEY = 57

# It stops when the player has had no key down for this long, or has done nothing for several times as long.
_RESTING_SECONDS = 2.5
_STILL_SECONDS = 10.0

# A model that has rested a while takes that for the style. Each second of silence makes a note likelier, up to this.
_MOST_URGE = 3.0


class Accompanist:
    """The pedal is the player's, and the model's notes follow it."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.latencies: list[float] = []
        self.is_idle = True

        self._latest: deque[int] = deque(maxlen=_REGISTER_NOTES)
        self._down: set[int] = set()
        self._pedal_is_down = False
        self._last_touch = 0.0

        # Nothing happens before the one step, and the plan waits for the player at the other.
        self._not_before = 0
        self._expected: float | None = None

    def hear(self, touch: Touch) -> list[Touch]:
        """Take in one of the player's touches, and return what the model must do at once."""
        is_press = touch.velocity is not None
        if touch.key == PEDAL:
            self._pedal_is_down = is_press
            if not self.is_idle:
                self.part.hear(touch, ON, OFF)
            return [touch]

        if self.is_idle and is_press:
            self.is_idle, self._expected = False, math.inf
            self.part.resume(touch.second, 2 * STEPS_PER_SECOND)
            if self._pedal_is_down:
                self.part.hear(Touch(touch.second, PEDAL, 127), ON, OFF)
        elif not is_press and touch.key not in self._down:
            return []

        self._latest.extend([touch.key] * is_press)
        self._down = self._down | {touch.key} if is_press else self._down - {touch.key}
        self._last_touch = touch.second
        self.part.hear(touch, PLAYER_ON, PLAYER_OFF)
        return []

    def end_turn(self, second: float) -> None:
        """There are no turns."""

    def play(self, now: float) -> list[Touch]:
        """What the model plays by now."""
        if self.is_idle:
            return []

        part = self.part
        if now > self._last_touch + (_STILL_SECONDS if self._down else _RESTING_SECONDS):
            return self._rest(now)

        has_heard = part.settle(now)
        touches = list(part.due(now))
        if has_heard or (self._expected is not None and self._expected < part.step_at(now)):
            part.drop_plan()
            self._not_before, self._expected = part.step_at(now), None
        return touches

    def think(self, now: float) -> bool:
        """Do one short piece of work, and say if there was any."""
        part = self.part
        if self._expected is None and part.context.is_behind:
            part.context.read_on()
            return True
        if self.is_idle or self._expected is not None or not part.has_room(now):
            return False

        silent_seconds = (part.ahead.step - part.ahead.last_press) / STEPS_PER_SECOND
        token = part.extend(self._allowed(), pedal=False, urge_to_play=min(max(0, silent_seconds - 0.5), _MOST_URGE))
        if token in PLAYER_ON or token in PLAYER_OFF or token in (ON[PEDAL], OFF[PEDAL]):
            self._expected = part.ahead.step
        return True

    def _free_keys(self) -> range:
        if median(self._latest) >= _MIDDLE_KEY:
            return range(PIANO_KEYS.start, min(*self._latest, *self._down, PIANO_KEYS.stop))
        return range(max(*self._latest, *self._down, PIANO_KEYS.start) + 1, PIANO_KEYS.stop)

    def _allowed(self) -> Mask:
        ahead = self.part.ahead
        if ahead.step < self._not_before:
            return only(WAIT[min(self._not_before - ahead.step, len(WAIT)) - 1 :])

        mask = ahead.allowed(self._free_keys(), pedal=False)
        if ahead.forced(pedal=False) is None:
            mask[WAIT.start : WAIT.stop] &= ahead.is_between_events
            mask[PLAYER_ON.start : PLAYER_ON.stop] = True
            mask[[PLAYER_OFF[key] for key in ahead.players]] = True
            mask[(OFF if (0, PEDAL) in ahead.held else ON)[PEDAL]] = True
        return mask

    def _rest(self, now: float) -> list[Touch]:
        for key in self._down:
            self.part.hear(Touch(self._last_touch, key, None), PLAYER_ON, PLAYER_OFF)
        self.part.settle()
        self.is_idle, self._down, self._expected = True, set(), None
        return [touch for touch in self.part.release(now) if touch.key != PEDAL]
