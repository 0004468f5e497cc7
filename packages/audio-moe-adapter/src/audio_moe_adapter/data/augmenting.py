"""Other takes of a clip: as another performer, microphone or room might have given it."""

import numpy as np

from audio_moe_adapter.sound import SAMPLE_RATE, Samples, resample

# Read at these rates, a clip moves by up to two semitones.
_RATES = range(14_400, 18_001, 400)
_LONGEST_PAUSE_SECONDS = 0.4


def _filtered(samples: Samples, gains: np.ndarray, rng: np.random.Generator, cutoff_chance: float = 0.0) -> Samples:
    """Through a smooth curve of `gains` in dB, over octaves from 60 Hz up, and sometimes through a telephone's band."""
    hertz = np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE)
    curve = 10 ** (np.interp(np.log2(hertz + 1), np.linspace(6, 13, len(gains)), gains) / 20)
    if rng.random() < cutoff_chance:
        curve[hertz > 3900] = 0
    return np.fft.irfft(np.fft.rfft(samples) * curve, len(samples)).astype(np.float32)


def augment(samples: Samples, rng: np.random.Generator) -> Samples:
    """The clip at another speed and colour, often between short pauses, and often with noise."""
    loudness = float(np.sqrt(np.mean(samples**2)))
    pauses = rng.integers(int(_LONGEST_PAUSE_SECONDS * SAMPLE_RATE), size=2) * (rng.random() < 0.5)
    samples = np.pad(resample(samples, int(rng.choice(_RATES))), pauses + np.array([0, 1]))
    samples = _filtered(samples, rng.normal(0, 3, 5), rng, cutoff_chance=0.15)

    if rng.random() < 0.6:
        slope = np.linspace(0, -rng.uniform(0, 35), 5)
        noise = _filtered(rng.standard_normal(len(samples), np.float32), slope, rng)
        samples = samples + noise * float(loudness / (noise.std() + 1e-9) * 10 ** (-rng.uniform(12, 40) / 20))
    return samples
