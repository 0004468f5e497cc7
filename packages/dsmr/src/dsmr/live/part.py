"""The model's part in a duet: what has happened, and a plan of what it will play, which it can drop at any moment."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dsmr.live.context import Context
from dsmr.notes import PEDAL
from dsmr.playing.keyboard import Keyboard, Mask
from dsmr.tokens.encoding import EVENT, encode_events
from dsmr.tokens.vocabulary import OFF, ON, STEPS_PER_SECOND, VELOCITY, key_of, velocity_of
from moe_core.decoding import Sampler

_PLAN_STEPS = STEPS_PER_SECOND

# A row of EVENT.
_Heard = tuple[int, int, int, int]


@dataclass(frozen=True)
class Touch:
    """A key or the pedal goes down, or with no velocity comes up. `second` is on the session's clock."""

    second: float
    key: int
    velocity: int | None


@dataclass(frozen=True)
class _Planned:
    step: int
    key: int
    velocity: int | None
    length: int


def _in_training_order(heard: list[_Heard]) -> list[_Heard]:
    """In each step, releases and then presses, from low to high. A key's own events stay in their order."""
    pressed, places = set(), []
    for step, token, _, _ in heard:
        key, is_press = key_of(token)
        if is_press:
            pressed.add((step, key))
        places.append((step, (step, key) in pressed, key))
    return [heard[index] for index in sorted(range(len(heard)), key=places.__getitem__)]


class Part:
    """`keyboard` follows the tokens that have happened, and `ahead` those of the plan too. Step 0 is at `origin`."""

    def __init__(self, context: Context, sampler: Sampler) -> None:
        self.context, self.sampler = context, sampler
        self.keyboard = Keyboard(context.tokens)
        self.ahead = self.keyboard.copy()
        self.plan: deque[_Planned] = deque()
        self.origin = 0.0

        self._happened = len(context.tokens)
        self._heard: list[_Heard] = []

    def step_at(self, second: float) -> int:
        return math.floor((second - self.origin) * STEPS_PER_SECOND + 1e-6)

    def align(self, step: int, second: float) -> None:
        """Move the model's time against the clock, so that `step` is at `second`."""
        self.origin = second - step / STEPS_PER_SECOND

    def resume(self, second: float, longest_gap: int) -> None:
        """Go on at `second` after a break, of which the model is told at most `longest_gap` steps."""
        gap = self.step_at(second) - self.keyboard.step
        self.align(self.keyboard.step + min(max(gap, 1), longest_gap), second)

    def hear(self, touch: Touch, on: range, off: range) -> None:
        """Note what the player did, as tokens of these ranges. `settle` passes it on to the model."""
        token = (off if touch.velocity is None else on)[touch.key]
        velocity = -1 if touch.velocity is None or touch.key == PEDAL else touch.velocity
        self._heard.append((max(self.step_at(touch.second), self.keyboard.step), token, velocity, -1))

    def settle(self, now: float = math.inf) -> bool:
        """Add what was heard in steps that are over, in the order that training had, and say if there was any."""
        over = [event for event in self._heard if now == math.inf or event[0] < self.step_at(now)]
        if not over:
            return False

        del self._heard[: len(over)]
        self.drop_plan()

        events = np.array(_in_training_order(over), EVENT)
        events["step"] = events["step"].clip(min=self.keyboard.step)
        self._append(encode_events(events, self.keyboard.step).tolist())
        return True

    def release(self, now: float) -> list[Touch]:
        """Drop the plan, and let go of all that the model takes to be its own."""
        self.drop_plan()
        keys = sorted(key for (_, key), presses in self.keyboard.held.items() for _ in presses)
        step = max(self.keyboard.step, min(self.step_at(now), self.keyboard.step + STEPS_PER_SECOND))
        self._append(
            encode_events(np.array([(step, OFF[key], -1, -1) for key in keys], EVENT), self.keyboard.step).tolist()
        )
        return [Touch(now, key, None) for key in keys]

    def drop_plan(self) -> None:
        self.context.truncate(self._happened)
        self.plan.clear()
        self.ahead = self.keyboard.copy()

    def _append(self, tokens: list[int]) -> None:
        self.context.tokens += tokens
        self._advance(len(self.context.tokens))
        self.ahead = self.keyboard.copy()

    def _advance(self, length: int) -> None:
        for token in self.context.tokens[self._happened : length]:
            self.keyboard.read(token)
        self._happened = length

    def has_room(self, now: float) -> bool:
        """Whether the plan may grow. It is kept short, because all of it may have to be taken back."""
        if len(self.context.tokens) - self._happened >= self.context.memory.max_rewind - 2:
            return False
        return not self.plan or self.plan[-1].step < self.step_at(now) + _PLAN_STEPS

    def extend(self, allowed: Mask, pedal: bool = True, urge_to_play: float = 0) -> int:
        """Plan one more of the `allowed` tokens, once the context has caught up. The `pedal` may not be its own."""
        scores = self.ahead.steer(self.context.logits, allowed)
        scores[ON.start : ON[PEDAL]] += urge_to_play
        token, before = self.sampler.draw(scores), self.ahead.last
        self.context.tokens.append(token)
        self.ahead.read(token)

        length = len(self.context.tokens)
        if token in VELOCITY:
            self.plan.append(_Planned(self.ahead.step, ON.index(before), velocity_of(token), length))
        elif token in OFF[:PEDAL] or (pedal and token in (ON[PEDAL], OFF[PEDAL])):
            self.plan.append(_Planned(self.ahead.step, key_of(token)[0], None if token in OFF else 127, length))
        return token

    def due(self, now: float) -> Iterator[Touch]:
        """The planned events whose time has come. They have then happened."""
        while self.plan and self.plan[0].step <= self.step_at(now):
            event = self.plan.popleft()
            self._advance(event.length)
            yield Touch(self.origin + event.step / STEPS_PER_SECOND, event.key, event.velocity)
