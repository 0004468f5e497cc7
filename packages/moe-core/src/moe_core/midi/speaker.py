"""A piano that sounds through the computer as MIDI messages arrive."""

from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from mido import Message, MidiFile, MidiTrack
from numpy.typing import NDArray

from moe_core.errors import InputError, require_modules
from moe_core.files import PathLike
from moe_core.midi.pedal import PRESSED_FROM, SUSTAIN_CONTROL
from moe_core.midi.rendering import SAMPLE_RATE, render

_KEYS = range(21, 109)
_SAMPLE_SECONDS = 5
_DAMPING_SECONDS = 0.06
_INAUDIBLE = 1e-3
_BUFFER_MS = 10
_MOST_VOICES = 64
_LOUDEST_NOTE = 0.4


@dataclass
class _Voice:
    channel: int
    key: int
    gain: float
    played: int = 0
    is_held: bool = True
    is_damped: bool = False


def _sample_keys(soundfont: PathLike | None) -> dict[int, NDArray[np.float32]]:
    """Each key of the soundfont's piano, struck once. The renderer cannot play in real time, but it is quick."""
    messages, ticks = [], 1000 * _SAMPLE_SECONDS
    for key in _KEYS:
        # Without reverb, and with all sound cut off at the end, no key rings into the next.
        messages += [Message("control_change", control=91, value=0), Message("note_on", note=key, velocity=110)]
        messages += [Message("control_change", control=120, time=ticks)]

    length = _SAMPLE_SECONDS * SAMPLE_RATE
    stereo = render(MidiFile(ticks_per_beat=500, tracks=[MidiTrack(messages)]), soundfont)[: len(_KEYS) * length]
    samples = np.add(stereo[:, 0], stereo[:, 1], dtype=np.float32).reshape(len(_KEYS), length)

    fading = np.linspace(_SAMPLE_SECONDS - 0.05, -0.05, length, dtype=np.float32).clip(0, 1)
    samples *= fading * (_LOUDEST_NOTE / samples.max(initial=1))
    return dict(zip(_KEYS, samples, strict=True))


class Speaker:
    """An output port. It plays inside a `with` block; `mix` is what the sound card asks for."""

    def __init__(self, soundfont: PathLike | None = None) -> None:
        require_modules("Sounding through the computer", "midirenderer", "miniaudio", "pretty_midi")
        self._samples = _sample_keys(soundfont)
        self._waiting: deque[Message] = deque()
        self._voices: list[_Voice] = []
        self._pedals: set[int] = set()

    def send(self, message: Message) -> None:
        self._waiting.append(message)

    def _take(self, message: Message) -> None:
        if message.is_cc(SUSTAIN_CONTROL):
            (self._pedals.add if message.value >= PRESSED_FROM else self._pedals.discard)(message.channel)
        elif message.type in ("note_on", "note_off") and message.note in _KEYS:
            is_press = message.type == "note_on" and message.velocity > 0
            for voice in self._voices:
                if (voice.channel, voice.key) == (message.channel, message.note):
                    voice.is_held, voice.is_damped = False, voice.is_damped or is_press
            if is_press:
                self._voices.append(_Voice(message.channel, message.note, (message.velocity / 127) ** 2))

        for voice in self._voices:
            voice.is_damped |= not voice.is_held and voice.channel not in self._pedals

    def mix(self, frames: int) -> NDArray[np.float32]:
        """The next `frames` of mono sound."""
        while self._waiting:
            self._take(self._waiting.popleft())

        sound = np.zeros(frames, np.float32)
        damping = np.exp(-np.arange(1, frames + 1, dtype=np.float32) / (_DAMPING_SECONDS * SAMPLE_RATE))
        for voice in self._voices:
            part = voice.gain * self._samples[voice.key][voice.played : voice.played + frames]
            sound[: len(part)] += part * damping[: len(part)] if voice.is_damped else part
            voice.played += frames
            voice.gain *= (float(damping[-1]) if voice.is_damped else 1) * (len(part) == frames)

        self._voices = [voice for voice in self._voices if voice.gain > _INAUDIBLE][-_MOST_VOICES:]
        return np.tanh(sound)

    def _stream(self) -> Generator[bytes, int, None]:
        frames = yield b""
        while True:
            frames = yield self.mix(frames).tobytes()

    def __enter__(self) -> Self:
        import miniaudio

        # Left to itself, miniaudio would fall back to a device that plays nothing.
        backends = [backend for backend in miniaudio.Backend if backend.name != "NULL"]
        try:
            self._device = miniaudio.PlaybackDevice(
                miniaudio.SampleFormat.FLOAT32, 1, SAMPLE_RATE, _BUFFER_MS, backends=backends
            )
        except miniaudio.MiniaudioError:
            raise InputError("This computer has no sound output that can be opened. Use a MIDI port instead.") from None

        stream = self._stream()
        next(stream)
        self._device.start(stream)
        return self

    def __exit__(self, *_: Any) -> None:
        self._device.close()
