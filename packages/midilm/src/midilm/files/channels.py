"""New tracks: a free channel for each, and the messages that reset it."""

from collections.abc import Sequence
from itertools import chain, count

import numpy as np
from mido import Message

from midilm.files.document import Document
from midilm.files.naming import Part
from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS
from moe_core import InputError
from moe_core.midi import controls as cc
from moe_core.midi.messages import DRUM_CHANNEL, MELODIC_CHANNELS
from moe_core.midi.parts import Channel
from moe_core.midi.restoring import create_control_messages

_RESET_CONTROLS = (cc.BANK, cc.FINE_BANK, cc.COARSE_TUNING, *cc.RESET_BY_CONTROLLER_RESET)


def get_setup_ticks(document: Document, channel: Channel) -> list[int]:
    """Return the ticks of the events that address `channel` alone."""
    controls = document.arrangement.get_controls(channel)
    ticks: list[int] = controls["tick"][~np.isin(controls["number"], cc.GLOBAL_CONTROLS)].tolist()
    return ticks


def _is_drum_kit(document: Document, channel: Channel) -> bool:
    """Return whether `channel` is a drum kit when the first note starts."""
    changes = document.arrangement.find_program_changes(channel)
    programs = changes["value"][changes["tick"] <= document.notes["start"].min()]
    return bool(programs[-1] >= DRUMS) if len(programs) else channel[1] == DRUM_CHANNEL


def _find_free_channels(document: Document, ports: Sequence[int]) -> list[Channel]:
    """Return the melodic channels of `ports` without notes, best first.

    Many files set up all sixteen channels at their start, reset them at their end, and use a few. A player without
    ports merges them, so a channel number that no port uses comes first.
    """
    used_channels = {(part.port, part.channel) for part in document.parts} | document.arrangement.managers.keys()
    used_numbers = {number for _, number in used_channels}
    first_tick = document.notes["start"].min()
    last_tick = document.notes["start"].max()
    ranks = {}
    for channel in ((port, number) for port in ports for number in MELODIC_CHANNELS):
        setup_ticks = get_setup_ticks(document, channel)
        is_idle = channel not in used_channels and not any(first_tick < tick <= last_tick for tick in setup_ticks)
        if is_idle and not _is_drum_kit(document, channel):
            ranks[channel] = channel[1] in used_numbers, max(setup_ticks, default=0) > last_tick, bool(setup_ticks)
    return sorted(ranks, key=ranks.__getitem__)


def _find_drum_channel(document: Document, ports: Sequence[int]) -> Channel:
    """Return channel 10 of the first port on which it is for drums, or else the channel of one of the file's kits."""
    pitched = {(part.port, part.channel): part for part in document.parts if part.program != DRUMS}
    kits = [(part.port, part.channel) for part in document.parts if part.program == DRUMS]
    for channel in (*((port, DRUM_CHANNEL) for port in ports), *kits):
        if channel not in pitched and channel not in document.arrangement.managers and _is_drum_kit(document, channel):
            return channel

    occupant = pitched.get((ports[0], DRUM_CHANNEL))
    cause = f"'{occupant.name}' plays on it" if occupant else "the file sets it up for a pitched instrument"
    raise InputError(f"Channel 10 is not free for drums: {cause}. Move that first.")


def create_new_parts(document: Document, programs: Sequence[int]) -> list[Part]:
    """Return parts on new tracks, each with a channel that nothing else plays on. Drums may share a kit's channel."""
    ports = sorted({part.port for part in document.parts})
    free_channels = _find_free_channels(document, ports)
    pitched_count = sum(program != DRUMS for program in programs)
    if pitched_count > len(free_channels):
        amount = f"only {len(free_channels)}" if free_channels else "no"
        noun = "channels" if len(free_channels) > 1 else "channel"
        raise InputError(f"The file has {amount} free MIDI {noun} for {pitched_count} more. Remove a track first.")

    parts = []
    used_names = {part.name.casefold() for part in document.parts}
    for index, program in enumerate(programs):
        title = INSTRUMENTS[program].name.title()
        candidates = chain([title], map(f"{title} {{}}".format, count(2)))
        name = next(candidate for candidate in candidates if candidate.casefold() not in used_names)
        used_names.add(name.casefold())
        channel = _find_drum_channel(document, ports) if program == DRUMS else free_channels.pop(0)
        parts.append(Part(len(document.tracks) + index, *channel, program, name, name, False))
    return parts


def create_reset_messages(document: Document, part: Part) -> list[Message]:
    """Return the messages that undo what the file has set on the channel of the new `part`."""
    used_numbers = set(document.arrangement.get_controls((part.port, part.channel))["number"].tolist())
    values = {number: cc.get_default_value(number) for number in _RESET_CONTROLS if number in used_numbers}
    if cc.MONO_MODE in used_numbers:
        values[cc.POLY_MODE] = 0
    return [message for item in values.items() for message in create_control_messages(part.channel, *item)]
