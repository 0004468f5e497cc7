"""Telling the model's own notes, sent back by the instrument, from the player's."""

from collections import deque

from dsmr.live.part import Touch
from dsmr.notes import PEDAL

_ECHO_SECONDS = 0.5


class Echoes:
    """A press is known by its key and its exact velocity. Releases and the pedal look the same whoever made them, so
    they count as echoes only once a press has come back.
    """

    def __init__(self) -> None:
        self._expected: deque[Touch] = deque()
        self._instrument_echoes = False

    def expect(self, touch: Touch) -> None:
        self._forget_before(touch.second)
        self._expected.append(touch)

    def is_echo(self, touch: Touch) -> bool:
        self._forget_before(touch.second)
        sent = next((each for each in self._expected if (each.key, each.velocity) == (touch.key, touch.velocity)), None)
        if not sent or not (self._instrument_echoes or (touch.velocity and touch.key != PEDAL)):
            return False

        # Echoes come in order. A press that was passed over shows that this match was the player's own, by chance.
        skipped = [self._expected.popleft() for _ in range(self._expected.index(sent) + 1)][:-1]
        self._instrument_echoes = not any(each.velocity and each.key != PEDAL for each in skipped)
        return True

    def _forget_before(self, second: float) -> None:
        while self._expected and self._expected[0].second < second - _ECHO_SECONDS:
            self._expected.popleft()
            self._instrument_echoes = False
