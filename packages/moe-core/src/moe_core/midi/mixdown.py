"""Parts as files for a synthesizer that has one port, with drums only on channel 10 and no SysEx."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from mido.midifiles.meta import encode_variable_int

from moe_core.midi import controls as cc
from moe_core.midi.events import CONTROL_CHANGE, END_OF_TRACK, NOTE_OFF, NOTE_ON, PITCH_WHEEL, PROGRAM_CHANGE, Array
from moe_core.midi.messages import DRUM_CHANNEL, MELODIC_CHANNELS
from moe_core.midi.parts import DRUMS, Arrangement
from moe_core.midi.scores import expand_resets

_FINE_VOLUME = 39
_FIRST_SPECIAL_BANK = 120
_MPE_BEND_SEMITONES = 48


@dataclass(frozen=True)
class Voice:
    """What one channel of the synthesizer plays: a NOTE array and a CONTROL array."""

    program: int
    notes: Array
    controls: Array
    is_mpe_member: bool


def assign_voices(arrangement: Arrangement) -> list[dict[int, Voice]]:
    """Return as few passes of the synthesizer as hold all parts, each with its voices by channel."""
    groups = defaultdict(list)
    for part in arrangement.parts:
        for channel in np.unique(part.notes["channel"]).tolist():
            groups[part.port, channel, part.program, part.control_tracks].append(part)

    voices = []
    for (port, channel, program, _), parts in groups.items():
        notes = np.concatenate([part.notes[part.notes["channel"] == channel] for part in parts])
        controls = parts[0].controls
        is_mpe_member = channel != parts[0].channel
        if is_mpe_member:
            controls = np.concatenate(
                [controls[controls["number"] != cc.BEND], arrangement.get_controls((port, channel))]
            )
            controls = np.sort(controls, order=["tick", "row"])
        voices.append(Voice(program, notes, expand_resets(controls), is_mpe_member))

    melodic = [voice for voice in voices if voice.program != DRUMS]
    size = len(MELODIC_CHANNELS)
    melodic_passes = [
        dict(zip(MELODIC_CHANNELS, melodic[start : start + size], strict=False))
        for start in range(0, len(melodic), size)
    ]
    drum_passes = [{DRUM_CHANNEL: voice} for voice in voices if voice.program == DRUMS]
    return [(first or {}) | (second or {}) for first, second in zip_longest(melodic_passes, drum_passes)] or [{}]


def _encode_volume(channel: int, volume: float, gain: float) -> list[bytes]:
    """The synthesizer's amplitude is the square of the 14-bit volume."""
    coarse, fine = divmod(round(volume * 128 * gain**0.5), 128)
    return [bytes([CONTROL_CHANGE | channel, cc.VOLUME, coarse]), bytes([CONTROL_CHANGE | channel, _FINE_VOLUME, fine])]


def _encode_voice(voice: Voice, channel: int, gain: float) -> list[tuple[int, int, bytes]]:
    """Return events as (tick, rank within the tick, bytes). Notes have their sounding pitch, without tunings."""
    is_drums = voice.program == DRUMS
    levels = {number: cc.get_default_value(number) for number in (cc.VOLUME, cc.MASTER_VOLUME)}
    setup = [
        bytes([PROGRAM_CHANGE | channel, voice.program % DRUMS]),
        *_encode_volume(channel, levels[cc.VOLUME], gain),
    ]
    if voice.is_mpe_member:
        bend_range = ((cc.RPN_MSB, 0), (cc.RPN_LSB, 0), (cc.DATA_ENTRY, _MPE_BEND_SEMITONES))
        setup += [bytes([CONTROL_CHANGE | channel, *pair]) for pair in bend_range]
    events = [(0, 0, message) for message in setup]

    for tick, _, _, number, value in voice.controls.tolist():
        if number in levels:
            levels[number] = min(value, 127)
            volume = levels[cc.VOLUME] * levels[cc.MASTER_VOLUME] / 127
            events += [(tick, 1, message) for message in _encode_volume(channel, volume, gain)]
        elif number == cc.BEND:
            events.append((tick, 1, bytes([PITCH_WHEEL | channel, *divmod(value + 8192, 128)[::-1]])))
        elif number == cc.PROGRAM and is_drums:
            events.append((tick, 1, bytes([PROGRAM_CHANGE | channel, value])))
        elif number == cc.BANK:
            if not is_drums and value < _FIRST_SPECIAL_BANK:
                events.append((tick, 1, bytes([CONTROL_CHANGE | channel, number, value])))
        elif number <= cc.ALL_SOUND_OFF and number != _FINE_VOLUME:
            events.append((tick, 1, bytes([CONTROL_CHANGE | channel, number, value])))

    for start, end, pitch, velocity in voice.notes[["start", "end", "pitch", "velocity"]].tolist():
        events.append((start, 2, bytes([NOTE_ON | channel, pitch, velocity])))
        events.append((end, 0 if end > start else 3, bytes([NOTE_OFF | channel, pitch, 0])))
    return events


def encode_pass(
    arrangement: Arrangement, voices: dict[int, Voice], gain: float, last_tick: int, end_tick: int
) -> bytes:
    """Return a MIDI file of `voices` with their amplitudes times `gain`: events up to `last_tick`, then silence."""
    events = [(tick, 0, b"\xff\x51\3" + tempo.to_bytes(3)) for tick, tempo in arrangement.system.tempos]
    for channel, voice in voices.items():
        events += _encode_voice(voice, channel, gain)
    events = sorted((event for event in events if event[0] <= last_tick), key=lambda event: event[:2])
    track = _encode_track([*events, (end_tick, 0, END_OF_TRACK)])
    header = b"MThd\0\0\0\6\0\0\0\1" + arrangement.table.ticks_per_quarter.to_bytes(2)
    return header + b"MTrk" + len(track).to_bytes(4) + track


def _encode_track(events: Sequence[tuple[int, int, bytes]]) -> bytes:
    content = bytearray()
    previous_tick = 0
    for tick, _, message in events:
        content.extend(encode_variable_int(tick - previous_tick))
        content += message
        previous_tick = tick
    return bytes(content)
