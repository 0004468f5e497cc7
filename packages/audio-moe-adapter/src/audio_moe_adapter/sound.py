"""Any recording as mono samples at Whisper's rate."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import av
import numpy as np

from audio_moe_adapter.containers import Frame, Warn, decode_file
from audio_moe_adapter.containers import Samples as Samples
from audio_moe_adapter.conversion import SAMPLE_RATE as SAMPLE_RATE
from audio_moe_adapter.conversion import BandMeter, Resampler, convert_frames, estimate_dc_offset
from moe_core import InputError
from moe_core.files import find_files, user_path

logger = logging.getLogger("audio_moe_adapter")

SUFFIXES = tuple(
    ".wav .flac .mp3 .m4a .mp4 .aac .ogg .oga .opus .webm .mka .aiff .aif .aifc .au .caf .wma .amr".split()
)

# A path, an http address, an open file or its bytes, samples at 16 kHz, or {"array": samples, "sampling_rate": rate}.
Audio = Any

_MOST_CHANNELS = 64

# Manifests round their durations.
_DURATION_TOLERANCE_SECONDS = 0.1


@dataclass(frozen=True)
class Segment:
    """The part of the file `path` that starts at `offset_seconds` and lasts `duration_seconds`."""

    path: Path
    offset_seconds: float = 0.0
    duration_seconds: float = math.inf

    @property
    def end_seconds(self) -> float:
        return self.offset_seconds + self.duration_seconds


class UnusableAudioError(InputError):
    """The fault is in one recording, and not in what was asked about it."""


def is_named(audio: Audio) -> bool:
    return isinstance(audio, str | os.PathLike)


def _get_display_name(audio: Audio) -> str:
    if isinstance(audio, Segment):
        return str(audio.path)
    return str(audio) if is_named(audio) else "The audio"


def log_warning(audio: Audio, reason: str) -> None:
    """Log `reason`, such as "it is truncated", under the name of `audio`."""
    logger.warning("%s: %s.", _get_display_name(audio), reason)


def attach_sampling_rate(audio: Audio, sampling_rate: int | None) -> Audio:
    """Pair an array with `sampling_rate`. A file, or an array that already has a rate, keeps its own."""
    if sampling_rate is None:
        return audio
    if isinstance(audio, Mapping):
        return {"sampling_rate": sampling_rate, **audio}
    is_array = hasattr(audio, "ndim") or isinstance(audio, list | tuple)
    return {"array": audio, "sampling_rate": sampling_rate} if is_array else audio


@contextmanager
def naming(audio: Audio) -> Iterator[None]:
    """Turn a reason such as "it is empty" into a whole message."""
    try:
        yield
    except InputError as reason:
        raise UnusableAudioError(f"{_get_display_name(audio)} cannot be used: {reason}.") from None


@contextmanager
def explaining_files() -> Iterator[None]:
    """Turn the system's and FFmpeg's errors into reasons."""
    try:
        yield
    except av.FFmpegError:
        raise InputError("it is damaged, or not audio in a known format") from None
    except FileNotFoundError:
        raise InputError("it does not exist") from None
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror or error})") from None


def recordings_in(names: Iterable[str]) -> list[str]:
    """The names, with each folder replaced by the recordings in it."""
    found: list[str] = []
    for name in names:
        if name.endswith("?") and not os.path.exists(name):
            raise InputError(f"'{name}' is no recording. Give the question with -q.")
        inside = find_files(Path(name), SUFFIXES) if os.path.isdir(name) else [name]
        if not inside:
            raise InputError(f"There are no recordings in {name}. Check its name.")
        found += map(str, inside)
    return found


def resample(samples: Samples, rate: int) -> Samples:
    """Mono samples at `rate`, brought to 16 kHz."""
    if rate == SAMPLE_RATE:
        return samples
    resampler = Resampler(rate)
    return np.concatenate([resampler.convert(samples), resampler.convert(None)])


def _split_array(array: Any, rate: int) -> Iterator[Frame]:
    samples = np.asarray(array)
    if samples.dtype.kind not in "fi" or samples.ndim not in (1, 2) or rate < 1:
        raise InputError("it is neither a file nor an array of signed samples with a rate")

    if samples.dtype.kind == "i":
        samples = samples / np.iinfo(samples.dtype).max
    channels = np.atleast_2d(samples)
    if channels.shape[0] > channels.shape[1]:
        channels = channels.T
    if len(channels) > _MOST_CHANNELS:
        raise InputError(f"an array of shape {samples.shape} is not channels of samples")
    for index in range(0, channels.shape[1] if channels.size else 0, rate):
        yield Frame(channels[:, index : index + rate].astype(np.float32), rate, index / rate)


def _crop_frames(frames: Iterable[Frame], segment: Segment, warn: Warn) -> Iterator[Frame]:
    end_seconds = 0.0
    for frame in frames:
        end_seconds = frame.end_seconds
        if frame.start_seconds >= segment.end_seconds:
            # The segment ends in a gap. One silent sample at its end makes `convert_frames` fill that.
            yield Frame(np.zeros((1, 1), np.float32), SAMPLE_RATE, segment.end_seconds - 1 / SAMPLE_RATE)
            return

        start = max(0, round((segment.offset_seconds - frame.start_seconds) * frame.sample_rate))
        stop = round((min(end_seconds, segment.end_seconds) - frame.start_seconds) * frame.sample_rate)
        if start < stop:
            yield Frame(
                frame.channels[:, start:stop], frame.sample_rate, frame.start_seconds + start / frame.sample_rate
            )
        if end_seconds >= segment.end_seconds - 0.5 / frame.sample_rate:
            return

    if end_seconds <= segment.offset_seconds:
        raise InputError(f"offset={segment.offset_seconds:g} s is past the end of the file")
    if end_seconds + _DURATION_TOLERANCE_SECONDS < segment.end_seconds < math.inf:
        warn(f"it ends at {end_seconds:,.2f} s, before offset + duration = {segment.end_seconds:,.2f} s")


def _read_frames(audio: Audio, warn: Warn) -> Iterator[Frame]:
    if isinstance(audio, str) and audio.startswith(("http://", "https://")):
        with urlopen(audio, timeout=30) as response:
            audio = response.read()

    if hasattr(audio, "read"):
        audio = audio.read()

    if isinstance(audio, bytes):
        yield from decode_file(BytesIO(audio), 0.0, warn)
    elif isinstance(audio, Segment):
        with audio.path.open("rb") as file:
            yield from _crop_frames(decode_file(file, audio.offset_seconds, warn), audio, warn)
    elif is_named(audio):
        with user_path(audio).open("rb") as file:
            yield from decode_file(file, 0.0, warn)
    elif isinstance(audio, Mapping):
        yield from _split_array(audio.get("array", audio.get("raw")), int(audio.get("sampling_rate", 0)))
    else:
        yield from _split_array(audio, SAMPLE_RATE)


def _read_blocks(audio: Audio, warn: Warn | None) -> Iterator[Samples]:
    meter = BandMeter()
    report = warn or partial(log_warning, audio)
    start_seconds = audio.offset_seconds if isinstance(audio, Segment) else 0.0
    yield from convert_frames(_read_frames(audio, report), start_seconds, meter)

    if spans := meter.out_of_band_spans:
        limit = f"lies above {SAMPLE_RATE // 2000} kHz, the highest frequency that the encoder hears"
        if warn is None and not meter.has_in_band_signal:
            raise InputError(f"its sound {limit}")
        report(f"sound between {spans[0][0]:,.1f} and {spans[-1][1]:,.1f} s {limit}")


def read_windows(audio: Audio, size: int, warn: Warn | None = None) -> Iterator[Samples]:
    """The recording in pieces of `size` samples, and what is left. It is read only as far as it is used.

    `warn` receives each defect: truncation, or sound above 8 kHz. Without it defects are logged, and a recording
    with no sound below 8 kHz is rejected.
    """
    held: list[Samples] = []
    count, total = 0, 0
    with explaining_files():
        for block in _read_blocks(audio, warn):
            held.append(block)
            count, total = count + len(block), total + len(block)

            if count >= size:
                *whole, rest = np.split(np.concatenate(held), range(size, count + 1, size))
                held, count = [rest], len(rest)
                yield from whole

    if not total:
        raise InputError("it holds no sound")
    if count:
        yield np.concatenate(held)


def read_audio(audio: Audio, longest: int, limit: str, warn: Warn | None = None) -> Samples:
    """The whole recording without its DC offset. One of over `longest` samples is refused, with `limit` to say why."""
    samples = next(read_windows(audio, longest + 1, warn))
    if len(samples) > longest:
        raise InputError(f"it is longer than {longest / SAMPLE_RATE:,.0f} s, {limit}")
    return samples - np.float32(estimate_dc_offset(samples))
