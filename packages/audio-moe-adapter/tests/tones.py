"""Made-up recordings."""

import wave

import av
import numpy as np

RATE = 16_000


def sound(kind, seed=0, seconds=0.6, rate=RATE):
    """A tone or hiss whose loudness and pitch wander in a way that is the seed's own."""
    rng = np.random.default_rng(seed)
    time = np.arange(int(seconds * rate)) / rate
    knots = np.arange(0, seconds + 0.2, 0.1)
    loudness = np.interp(time, knots, rng.uniform(0.05, 0.6, len(knots)))
    if kind == "hiss":
        return (loudness * rng.uniform(-1, 1, len(time))).astype(np.float32)

    hertz = {"low": 200, "high": 2500}[kind] * np.interp(time, knots, rng.uniform(0.8, 1.25, len(knots)))
    return (loudness * np.sin(2 * np.pi * hertz.cumsum() / rate)).astype(np.float32)


def write_wav(path, samples, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    return path


def write_encoded(path, samples, rate, codec, layout="mono"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, layout=layout)
        channels = np.repeat(samples, len(av.AudioLayout(layout).channels))
        frame = av.AudioFrame.from_ndarray(channels[None], "flt", layout)
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def write_classes(folder, count=8, first_seed=0):
    for number, kind in enumerate(["low", "high", "hiss"]):
        for index in range(count):
            seed = first_seed + 100 * number + index
            write_wav(folder / kind / f"{index}.wav", sound(kind, seed, 0.8 + 0.1 * (index % 4)))
    return folder
