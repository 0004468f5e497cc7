"""The core of live play. It takes a clock and two ports, so it runs alike on a keyboard, a file and a test."""

import gc
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from mido import Message

from dsmr.live.accompanying import Accompanist
from dsmr.live.echoes import Echoes
from dsmr.live.part import Touch
from dsmr.live.responding import Responder
from dsmr.notes import PEDAL
from dsmr.performance import Performance, empty_file, facts_message, key_message
from moe_core.midi.messages import DRUM_CHANNEL
from moe_core.midi.pedal import PRESSED_FROM, SUSTAIN_CONTROL
from moe_core.midi.splicing import Timed, release_hanging, splice

# A note that is sent more than this after its time counts as late.
LATE_SECONDS = 0.02

_POLL_SECONDS = 0.001
_PLAYED_TYPES = ("note_on", "note_off", "control_change")


class Clock(Protocol):
    """The `time` module is one."""

    def perf_counter(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


class Input(Protocol):
    """Where the player's messages come from. Only a replay is ever finished."""

    @property
    def is_finished(self) -> bool: ...
    def receive(self, now: float) -> Iterable[Timed]:
        """What has arrived since the last call, each with its moment on the clock."""


class Output(Protocol):
    def send(self, message: Message) -> None: ...


def touch_of(second: float, message: Message) -> Touch | None:
    if message.is_cc(SUSTAIN_CONTROL):
        return Touch(second, PEDAL, 127 if message.value >= PRESSED_FROM else None)
    if message.type == "control_change":
        return None
    return Touch(second, message.note, message.velocity if message.type == "note_on" and message.velocity else None)


@dataclass(frozen=True)
class Wiring:
    """`channel` counts from 0. With `passes_through`, the output sounds the player's notes too."""

    input: Input
    output: Output
    clock: Clock
    channel: int = 0
    turn_control: int | None = None
    passes_through: bool = False


class Session:
    """One duet. `run` plays it; `recording` is whole however that ended."""

    def __init__(self, partner: Responder | Accompanist, wiring: Wiring) -> None:
        self.partner, self.wiring = partner, wiring
        self.heard: list[Timed] = []
        self.played: list[Timed] = []
        self.delays: list[float] = []

        self._players: set[int] = set()
        self._sounding: set[int] = set()
        self._echoes = Echoes()
        self._waiting_pedal: list[Touch] = []
        self._turn_pedal_is_down = False

        # Each half has a channel of its own wherever both sound together, so neither releases the other's notes.
        self._players_channel = int(wiring.channel == 0)

    def run(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Play until a replay and its answer are over, or `should_stop`. Nothing is left sounding, even by an error."""
        clock, partner = self.wiring.clock, self.partner

        # Otherwise a collection would walk all of torch's objects, which takes as long as a quick note.
        gc.freeze()
        try:
            while not should_stop() and not (self.wiring.input.is_finished and partner.is_idle):
                now = clock.perf_counter()
                for second, message in self.wiring.input.receive(now):
                    self._hear(second, message)
                if self.wiring.input.is_finished:
                    partner.end_turn(now)

                self._play(partner.play(now))
                if not partner.think(now):
                    clock.sleep(_POLL_SECONDS)
        finally:
            gc.unfreeze()
            self._silence()

    def _hear(self, second: float, message: Message) -> None:
        if message.type not in _PLAYED_TYPES or message.channel == DRUM_CHANNEL:
            return
        if self.wiring.turn_control is not None and message.is_cc(self.wiring.turn_control):
            was_down, self._turn_pedal_is_down = self._turn_pedal_is_down, message.value >= PRESSED_FROM
            if self._turn_pedal_is_down and not was_down:
                self.partner.end_turn(second)
            return

        touch = touch_of(second, message)
        if touch and self._echoes.is_echo(touch):
            return
        self.heard.append((second, message.copy(channel=self._players_channel)))
        if self.wiring.passes_through:
            self.wiring.output.send(self.heard[-1][1])

        # Half-pedalling repeats a state, and a key may be struck again before its release arrives.
        if touch and touch.velocity and touch.key != PEDAL and touch.key in self._players:
            self._play(self.partner.hear(Touch(second, touch.key, None)))
            self._players.remove(touch.key)
        if touch and (touch.key in self._players) != bool(touch.velocity):
            self._players ^= {touch.key}
            self._play(self.partner.hear(touch))

    def _play(self, touches: Iterable[Touch]) -> None:
        for touch in touches:
            # Only a note's echo shows that the instrument echoes, so no pedal may go out before the first note.
            if touch.key == PEDAL and not self.played:
                self._waiting_pedal = [touch]
            elif (touch.key in self._sounding) != bool(touch.velocity):
                self._send(touch)
                waiting, self._waiting_pedal = self._waiting_pedal, []
                self._play(waiting)

    def _send(self, touch: Touch) -> None:
        now, message = self.wiring.clock.perf_counter(), key_message(touch.key, touch.velocity, self.wiring.channel)
        self._sounding ^= {touch.key}
        self.played.append((now, message))
        self.wiring.output.send(message)

        # Where the player's notes pass through, the output is not the player's instrument.
        if not self.wiring.passes_through:
            self._echoes.expect(Touch(now, touch.key, touch.velocity))
        if message.type == "note_on":
            self.delays.append(now - touch.second)

    def _silence(self) -> None:
        self._play([Touch(0, key, None) for key in sorted(self._sounding)])
        for key in sorted(self._players) if self.wiring.passes_through else ():
            self.wiring.output.send(key_message(key, None, self._players_channel))

    def recording(self, **facts: Any) -> Performance:
        """Both halves, each on its own track, from the first message on."""
        start = min((messages[0][0] for messages in (self.heard, self.played) if messages), default=0)
        midi = empty_file(["Player", "dsmr"])
        midi.tracks[1].append(facts_message(facts))
        for track, messages in enumerate([self.heard, self.played]):
            splice(midi, track, [(second - start, message.copy()) for second, message in messages])
        release_hanging(midi)

        timing = {
            "model_notes": len(self.delays),
            "late_notes": int((np.array(self.delays) > LATE_SECONDS).sum()),
            "answer_latencies_ms": [round(1000 * seconds, 1) for seconds in self.partner.latencies],
        }
        return Performance(midi, facts | timing)
