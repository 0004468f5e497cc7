"""What the tokens so far have left down, and so which tokens may come next."""

from collections.abc import Collection, Iterable
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dsmr.notes import DRUMS, HIGHEST_KEY, LOWEST_KEY, PEDAL
from dsmr.tokens import vocabulary
from dsmr.tokens.vocabulary import OFF, ON, PLAYER_OFF, PLAYER_ON, PROGRAM, STEPS_PER_SECOND, VELOCITY, WAIT
from moe_core.decoding import Logits

Mask = NDArray[np.bool_]

PIANO_KEYS = range(LOWEST_KEY, HIGHEST_KEY + 1)

# Limits that a pianist keeps anyway. They stop a model that has lost its way from piling up notes or falling silent.
MOST_KEYS_DOWN = 14
LONGEST_KEY_STEPS = 6 * STEPS_PER_SECOND
LONGEST_PEDAL_STEPS = 15 * STEPS_PER_SECOND
LONGEST_GAP_STEPS = 3 * STEPS_PER_SECOND

# A small model loses track of a key now and then. Past this many later notes, each one makes its release likelier.
_NOTES_OVER_A_KEY = 4
_URGE_PER_NOTE = 0.6

# It can also get stuck on a few keys. Past this many of its latest notes on one key, each makes that key less likely.
_LATEST_NOTES, _NOTES_ON_A_KEY = 200, 22
_COST_PER_NOTE = 0.2


class Press(NamedTuple):
    """When a key went down: the step, and how many notes the piece had by then."""

    step: int
    notes: int


def only(tokens: range | list[int]) -> Mask:
    mask = np.zeros(vocabulary.SIZE, bool)
    mask[slice(tokens.start, tokens.stop) if isinstance(tokens, range) else tokens] = True
    return mask


class Keyboard:
    """`held` maps each (program, key) that is down to its presses. The pedal has program 0."""

    def __init__(self, tokens: Iterable[int] = ()) -> None:
        self.step = self.last_press = self.notes = self.program = 0
        self.last, self.latest_keys = vocabulary.BOS, b""
        self.held: dict[tuple[int, int], tuple[Press, ...]] = {}
        self.players: frozenset[int] = frozenset()
        for token in tokens:
            self.read(token)

    def copy(self) -> Self:
        twin = copy(self)
        twin.held = dict(self.held)
        return twin

    @property
    def is_between_events(self) -> bool:
        """Whether the last token completes an event, so that time may pass."""
        struck = self.last in ON[:PEDAL] or self.last in PLAYER_ON
        return not (struck or self.last in WAIT[:-1] or self.last in PROGRAM)

    def read(self, token: int) -> None:
        self.last = token
        if token in WAIT:
            self.step += WAIT.index(token) + 1
        elif token in ON:
            name = self._name(ON.index(token))
            if token != ON[PEDAL]:
                self.last_press, self.notes = self.step, self.notes + 1
                self.latest_keys = self.latest_keys[1 - _LATEST_NOTES :] + bytes([name[1]])
            self.held[name] = (*self.held.get(name, ()), Press(self.step, self.notes))
        elif token in OFF:
            name = self._name(OFF.index(token))
            if presses := self.held.pop(name, ())[1:]:
                self.held[name] = presses
        elif token in PLAYER_ON:
            self.players, self.notes = self.players | {PLAYER_ON.index(token)}, self.notes + 1
        elif token in PLAYER_OFF:
            self.players -= {PLAYER_OFF.index(token)}
        elif token in PROGRAM:
            self.program = PROGRAM.index(token)

    def _name(self, key: int) -> tuple[int, int]:
        return (0 if key == PEDAL else self.program), key

    def steer(self, logits: Logits, allowed: Mask) -> Logits:
        """The scores to draw the next token from."""
        scores = np.where(allowed, logits, -np.inf)
        if self.program != DRUMS:
            counts = np.bincount(np.frombuffer(self.latest_keys, np.uint8), minlength=PEDAL)
            scores[ON.start : ON[PEDAL]] -= _COST_PER_NOTE * np.maximum(counts - _NOTES_ON_A_KEY, 0)

        for (program, key), presses in self.held.items():
            if key != PEDAL and program == self.program:
                scores[OFF[key]] += _URGE_PER_NOTE * max(0, self.notes - presses[0].notes - _NOTES_OVER_A_KEY)
        return scores

    def forced(self, pedal: bool = True) -> Mask | None:
        """What must come next, if anything must: a velocity, or the release of what has been down too long."""
        if self.last in ON[:PEDAL]:
            return only(VELOCITY)

        for (program, key), presses in self.held.items():
            longest = LONGEST_PEDAL_STEPS if key == PEDAL else LONGEST_KEY_STEPS
            if self.step - presses[0].step >= longest and (pedal or key != PEDAL):
                return only([OFF[key] if self._name(key) == (program, key) else PROGRAM[program]])
        return None

    def allowed(
        self, keys: range = PIANO_KEYS, press_by: int | None = None, programs: Collection[int] = (), pedal: bool = True
    ) -> Mask:
        """The model's own next tokens. It strikes only `keys`, and one of them by the step `press_by`.

        It may change to any of `programs`, and works the pedal only if `pedal`.
        """
        if (forced := self.forced(pedal)) is not None:
            return forced

        down = {name: presses[0].step for name, presses in self.held.items() if pedal or name[1] != PEDAL}
        has_room = len(down) < MOST_KEYS_DOWN * max(1, min(len(programs), 3))
        mask = only(ON[keys.start : keys.stop] if has_room else [])
        mask[ON[PEDAL]] = pedal and self.last not in PROGRAM

        # Nothing is released in the step of its press, so every step has an end.
        for (program, key), pressed in down.items():
            if self._name(key) == (program, key):
                mask[ON[key]], mask[OFF[key]] = False, pressed < self.step

        if self.last not in PROGRAM:
            mask[[PROGRAM[program] for program in programs if program != self.program]] = True
        if self.is_between_events or not mask.any():
            longest = len(WAIT) if press_by is None or not (keys and has_room) else press_by - self.step
            mask[WAIT.start : WAIT.start + min(len(WAIT), max(0, longest))] = True
        return mask
