"""From a user's options to a running session, and to its recording."""

import logging
import math
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from dsmr.live.accompanying import Accompanist
from dsmr.live.context import Context
from dsmr.live.part import Part
from dsmr.live.ports import PORT_NAME, VIRTUAL, Arrivals, Direction, Nowhere, Replay, choose_port, open_port
from dsmr.live.responding import Responder
from dsmr.live.session import Input, Output, Session, Wiring
from dsmr.performance import Performance
from moe_core import InputError
from moe_core.decoding import Sampler
from moe_core.files import PathLike, fresh_path, require_free, require_writable, user_path
from moe_core.midi.messages import DRUM_CHANNEL
from moe_core.midi.music import midi_path
from moe_core.midi.pedal import SUSTAIN_CONTROL
from moe_core.midi.reading import naming_file, read_messages
from moe_core.midi.speaker import Speaker
from moe_core.signals import catching_stop_signals

_TURN_PEDALS = {"soft": 67, "left": 67, "sostenuto": 66, "middle": 66, "sustain": 64, "right": 64, "none": None}

log = logging.getLogger("dsmr")


@dataclass(frozen=True)
class LiveOptions:
    """How a duet is played.

    `input` and `output` are parts of a port's name, or "virtual". `replay` is a file that stands in for the keyboard,
    and `synth` sounds both halves through the computer. In `respond`, a turn ends after `pause` seconds (0 is never) or
    on `turn_pedal`: soft, sostenuto, none or a controller's number. `reply` is in seconds. `channel` counts from 1.
    """

    mode: str = "respond"
    input: str | None = None
    replay: PathLike | None = None
    output: str | None = None
    synth: bool = False
    soundfont: PathLike | None = None
    record: PathLike | None = None
    force: bool = False
    pause: float = 1.0
    reply: float | None = None
    turn_pedal: str | int = "soft"
    channel: int = 1

    def __post_init__(self) -> None:
        if self.mode.lower() not in ("respond", "accompany"):
            raise InputError(f"The mode is respond or accompany, not '{self.mode}'.")
        if self.input and self.replay:
            raise InputError("--replay stands in for a keyboard. Give either that or --input.")
        if self.output and self.synth:
            raise InputError("--synth stands in for an instrument. Give either that or --output.")

        if not 1 <= self.channel <= 16 or self.channel == DRUM_CHANNEL + 1:
            raise InputError(f"The channel is from 1 to 16, but not the drums' 10. It cannot be {self.channel}.")
        if not 0 <= self.pause < math.inf or not (self.reply is None or 0.1 <= self.reply < math.inf):
            raise InputError("--pause is from 0 seconds up, and --reply from 0.1.")
        if self.turn_control is None and self.takes_turns and not self.pause:
            raise InputError("With no pause and no turn pedal, your turn would never end. Give one of them.")
        if self.record:
            require_free(midi_path(self.record), self.force)
            require_writable(midi_path(self.record))

    @property
    def takes_turns(self) -> bool:
        return self.mode.lower() == "respond"

    @property
    def turn_control(self) -> int | None:
        name = str(self.turn_pedal).strip().lower()
        if name not in _TURN_PEDALS and not (name.isdecimal() and int(name) < 120):
            raise InputError(f"The turn pedal is soft, sostenuto, none or a controller below 120, not '{name}'.")

        control = _TURN_PEDALS[name] if name in _TURN_PEDALS else int(name)
        if control == SUSTAIN_CONTROL:
            raise InputError(
                "The sustain pedal is part of your playing, so it cannot end a turn. Use soft or sostenuto."
            )
        return control if self.takes_turns else None


def _port(direction: Direction, wanted: str | None, stack: ExitStack, **options: Any) -> Any:
    name = choose_port(direction, wanted)
    log.info(f"MIDI {direction}: " + (f"a virtual port called '{PORT_NAME}'" if name == VIRTUAL else name))
    return stack.enter_context(open_port(direction, name, **options))


def wire(options: LiveOptions, stack: ExitStack) -> Wiring:
    """Open both ends, which `stack` closes. A replay with no output named is silent."""
    source: Input
    if options.replay:
        with naming_file(options.replay):
            source = Replay(read_messages(user_path(options.replay)))
    else:
        source = arrivals = Arrivals()
        _port("input", options.input, stack, callback=arrivals.note)

    sink: Output = Nowhere()
    if options.synth:
        sink = stack.enter_context(Speaker(options.soundfont))
    elif options.output or not options.replay:
        sink = _port("output", options.output, stack)
    return Wiring(source, sink, time, options.channel - 1, options.turn_control, bool(options.synth or options.replay))


def play_live(context: Context, sampler: Sampler, options: LiveOptions, facts: dict[str, Any]) -> Performance:
    """Play until Ctrl-C, a signal or the end of a replay. The recording is saved even if an error ends it."""
    part = Part(context, sampler)
    partner = Responder(part, options.pause, options.reply) if options.takes_turns else Accompanist(part)

    with ExitStack() as stack:
        session = Session(partner, wire(options, stack))
        asked_to_stop = stack.enter_context(catching_stop_signals())
        log.info("Playing the file. Stop with Ctrl-C." if options.replay else "Play something. Stop with Ctrl-C.")
        try:
            session.run(asked_to_stop.is_set)
        finally:
            recording = session.recording(**facts)
            if options.record and session.heard:
                # A file of that name may have appeared meanwhile, and a duet cannot be played again.
                path = midi_path(options.record)
                recording.facts["file"] = str(
                    recording.save(path if options.force else fresh_path(path), options.force)
                )
    return recording
