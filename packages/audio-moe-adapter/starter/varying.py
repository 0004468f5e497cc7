"""A clip at another pitch, of another length, in another room, or through a codec."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
import soundfile

from audio_moe_adapter.sound import SAMPLE_RATE, Samples, resample

_SEMITONES = [-3, -2, -1, -1, 1, 1, 2, 3]
_CUT_SHARE = 0.4
_ROOM_SHARE = 0.35
_COMPRESSED_SHARE = 0.6
_PHRASE_SECONDS = 3

# About 20 kbit/s.
_OPUS_LEVEL = 0.945


def in_some_room(samples: Samples, rng: np.random.Generator) -> Samples:
    """Often as it is. A room's echoes are noise that falls by 60 dB: in 0.2 s in a booth, and in 1.5 s in a hall."""
    if rng.random() >= _ROOM_SHARE:
        return samples

    length = int(rng.uniform(0.2, 1.5) * SAMPLE_RATE)
    response = rng.standard_normal(length) * np.logspace(0, -3, length)
    response *= 10 ** (rng.uniform(-15, 3) / 20) / np.linalg.norm(response)
    response[0] = 1

    size = 2 ** (len(samples) + length).bit_length()
    return np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))[: len(samples)].astype(np.float32)


def transposed(samples: Samples, rng: np.random.Generator) -> Samples:
    """Played faster or slower, as a sampler makes the notes between those that it has. It grows no longer."""
    rate = 50 * round(SAMPLE_RATE * 2 ** (rng.choice(_SEMITONES) / 12) / 50)
    return resample(samples, rate)[: len(samples)]


def _faded(samples: Samples, seconds: float, fade_seconds: float) -> Samples:
    kept = samples[: int(seconds * SAMPLE_RATE)]
    fade = np.arange(len(kept), 0, -1, dtype=np.float32) / (fade_seconds * SAMPLE_RATE)
    return kept * fade.clip(max=1)


def released(samples: Samples, rng: np.random.Generator) -> Samples:
    """A note, sometimes let go early: otherwise the length of its library's samples would give it away."""
    if rng.random() >= _CUT_SHARE:
        return samples

    return _faded(samples, rng.uniform(0.7, 2.5), rng.uniform(0.03, 0.3))


def phrase(notes: Sequence[Samples], rng: np.random.Generator) -> Samples:
    """Some of these notes one after another, each dying away under the next."""
    sound = np.zeros(_PHRASE_SECONDS * SAMPLE_RATE, np.float32)
    beat_seconds, fade_seconds, start = rng.uniform(0.15, 0.6), rng.uniform(0.04, 0.25), 0

    while start < len(sound):
        seconds = beat_seconds * rng.choice([1, 1, 2])
        note = transposed(notes[rng.integers(len(notes))], rng)
        note = _faded(note, seconds + fade_seconds, fade_seconds)[: len(sound) - start]
        sound[start : start + len(note)] += note * (rng.uniform(0.5, 1) / (np.abs(note).max() + 1e-9))
        start += int(seconds * SAMPLE_RATE)
    return sound


def compressed(samples: Samples, rng: np.random.Generator) -> Samples:
    """Often through Opus, as the corpus is: otherwise a clean sound would mark a clip as the soundfont's."""
    if rng.random() >= _COMPRESSED_SHARE:
        return samples

    file, quiet = BytesIO(), samples * (0.7 / (np.abs(samples).max() + 1e-9))
    soundfile.write(file, quiet, SAMPLE_RATE, "OPUS", format="OGG", compression_level=_OPUS_LEVEL)
    file.seek(0)
    return soundfile.read(file, dtype="float32")[0]
