"""Converting frames of any channel count and sample rate to 16 kHz mono."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import av
import numpy as np

from audio_moe_adapter.containers import Frame, Samples, create_resampler
from moe_core import InputError

SAMPLE_RATE = 16_000

_CROSSFADE_SAMPLES = 256

# A mean below this fraction of the standard deviation is part of the waveform, not a DC offset.
_MIN_OFFSET_RATIO = 0.01

# A block is out of band if resampling keeps under 1% of its power, and the remainder is below -46 dBFS.
_MAX_IN_BAND_FRACTION = 0.01
_MAX_RESIDUAL_POWER = 0.005**2
_MIN_SOURCE_POWER = 0.001**2


def estimate_dc_offset(samples: Samples) -> float:
    """Return the mean of `samples`, or 0 if it is negligible."""
    mean = float(samples.mean(dtype=np.float64))
    return mean if abs(mean) > _MIN_OFFSET_RATIO * samples.std() else 0.0


class Resampler:
    """Streaming conversion of mono samples from `sample_rate` to 16 kHz."""

    def __init__(self, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self._resampler = create_resampler("flt", "mono", SAMPLE_RATE)

    def convert(self, samples: Samples | None) -> Samples:
        """Return the output that is available after `samples`. None flushes the filter."""
        frame = None
        if samples is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
            frame.sample_rate = self.sample_rate
        blocks = [output.to_ndarray()[0] for output in self._resampler.resample(frame)]
        return np.concatenate([np.zeros(0, np.float32), *blocks], dtype=np.float32)


class Downmixer:
    """The mean of the channels, with the polarity of those reversed that would cancel over half of the power.

    FFmpeg's own downmix would make a stereo copy 3 dB louder than its mono original.
    """

    def __init__(self) -> None:
        self._polarities: Samples | None = None

    def mix(self, channels: Samples) -> Samples:
        """Convert the next block from [channel_count, sample_count] to [sample_count]."""
        if len(channels) == 1:
            return channels[0]

        offsets = channels.mean(1, keepdims=True)
        centered = channels - offsets
        covariance = centered @ centered.T
        aligned = np.where(covariance[covariance.diagonal().argmax()] < 0, np.float32(-1), np.float32(1))
        aligned *= aligned[0]

        previous = self._polarities
        polarities = np.ones_like(aligned) if previous is None else previous
        if 2 * (polarities @ covariance @ polarities) < aligned @ covariance @ aligned:
            polarities = aligned
        self._polarities = polarities

        mixed = polarities @ centered
        if previous is not None and previous is not polarities:
            fade = np.linspace(1, 0, min(_CROSSFADE_SAMPLES, len(mixed)), dtype=np.float32)
            mixed[: len(fade)] += fade * ((previous - polarities) @ centered[:, : len(fade)])
        return mixed / len(channels) + offsets.mean()


@dataclass
class BandMeter:
    """Finds the blocks whose signal is above 8 kHz, and so is removed by resampling."""

    out_of_band_spans: list[tuple[float, float]] = field(default_factory=list)
    _source_energy: float = 0.0
    _output_energy: float = 0.0
    _max_output_power: float = 0.0

    def update(self, block: Frame, source: Samples, output: Samples) -> None:
        """Record the mono `source` of `block`, and its resampled `output`."""
        source_power = float(source.var())
        output_power = float(output.var())
        self._source_energy += source_power * (block.end_seconds - block.start_seconds)
        self._output_energy += output_power * (block.end_seconds - block.start_seconds)
        self._max_output_power = max(self._max_output_power, output_power)

        max_power = min(_MAX_RESIDUAL_POWER, _MAX_IN_BAND_FRACTION * source_power)
        if source_power > _MIN_SOURCE_POWER and output_power < max_power:
            self.out_of_band_spans.append((block.start_seconds, block.end_seconds))

    @property
    def has_in_band_signal(self) -> bool:
        is_loud = self._max_output_power >= _MAX_RESIDUAL_POWER
        return is_loud or self._output_energy >= _MAX_IN_BAND_FRACTION * self._source_energy


def _is_continuation(previous: Frame, frame: Frame) -> bool:
    has_same_format = (previous.sample_rate, len(previous.channels)) == (frame.sample_rate, len(frame.channels))
    return has_same_format and frame.start_seconds - previous.end_seconds < 1e-3


def _merge_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Join contiguous frames into blocks of about one second, which is long enough to measure correlation."""
    pending: list[Frame] = []

    def flush_pending() -> Frame:
        channels = np.concatenate([frame.channels for frame in pending], axis=1)
        if not np.isfinite(channels).all():
            raise InputError("some of its samples are not numbers")
        block = Frame(np.ascontiguousarray(channels), pending[0].sample_rate, pending[0].start_seconds)
        pending.clear()
        return block

    for frame in frames:
        if pending and (
            frame.start_seconds - pending[0].start_seconds >= 1 or not _is_continuation(pending[-1], frame)
        ):
            yield flush_pending()
        pending.append(frame)
    if pending:
        yield flush_pending()


def convert_frames(frames: Iterable[Frame], start_seconds: float, meter: BandMeter) -> Iterator[Samples]:
    """Yield 16 kHz mono samples from `start_seconds`, with silence in the gaps between `frames`."""
    previous = None
    resampler, downmixer = Resampler(SAMPLE_RATE), Downmixer()
    for block in _merge_frames(frames):
        if previous is None or not _is_continuation(previous, block):
            if previous is not None:
                yield resampler.convert(None)
            resampler, downmixer = Resampler(block.sample_rate), Downmixer()
        mono = downmixer.mix(block.channels)

        # A gap is filled at the level of any DC offset, because a step would be a click.
        gap_size = round((block.start_seconds - (previous.end_seconds if previous else start_seconds)) * SAMPLE_RATE)
        for index in range(0, gap_size, SAMPLE_RATE):
            yield np.full(min(SAMPLE_RATE, gap_size - index), estimate_dc_offset(mono), np.float32)

        output = resampler.convert(mono)
        if len(output) >= SAMPLE_RATE // 100:
            meter.update(block, mono, output)
        yield output
        previous = block
    if previous is not None:
        yield resampler.convert(None)
