"""Decoding a container's default audio stream on a player's timeline."""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import IO, Any

import av
import numpy as np
from numpy.typing import NDArray

from moe_core import InputError

Samples = NDArray[np.float32]
Warn = Callable[[str], object]

# By default a resampler starts a thread for each core, and they linger until it is garbage-collected.
create_resampler = partial(av.AudioResampler, threads=1)

# FFmpeg also reads playlists, which would open whatever files and addresses they name.
_FORMATS = "wav,w64,flac,mp3,mov,aac,ogg,matroska,aiff,au,caf,asf,amr,nistsphere"

# PyAV 18 raises on tags that are not UTF-8 unless `metadata_errors` is set. PyAV 19 removed that parameter.
_OPEN_ARGUMENTS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}

# A stray tag at either end of an MP3 is common. More invalid packets than this indicate corruption.
_MAX_INVALID_PACKETS = 2

_MAX_JITTER_SECONDS = 0.05
_TIMESTAMP_RESET_SECONDS = 0.5
_SEEK_PREROLL_SECONDS = 1.0

# The declared duration of a lossy stream can include encoder delay and padding.
_MAX_PADDING_SECONDS = 0.15
_SAMPLE_EXACT_FORMATS = ("wav", "flac", "aiff", "au")

# Writers that cannot seek back to the header store a data size of at least this.
_UNKNOWN_WAV_SIZE = 0x7FFF0000


@dataclass(frozen=True)
class Frame:
    """`channels` is [channel_count, sample_count]. `start_seconds` is its position on the player's timeline."""

    channels: Samples
    sample_rate: int
    start_seconds: float

    @property
    def end_seconds(self) -> float:
        return self.start_seconds + self.channels.shape[1] / self.sample_rate


def _read_wav_duration(file: IO[bytes]) -> float | None:
    """Return the duration in a RIFF or RF64 header. FFmpeg replaces it with one computed from the file size."""
    file.seek(0)
    if file.read(12)[:4] not in (b"RIFF", b"RF64"):
        return None

    byte_rate = rf64_data_size = 0
    while len(header := file.read(24)) == 24:
        chunk_id, chunk_size = struct.unpack_from("<4sI", header)
        if chunk_id == b"fmt ":
            format_tag, _, sample_rate, byte_rate, block_size = struct.unpack_from("<HHIIH", header, 8)
            if format_tag in (1, 3, 0xFFFE):
                byte_rate = sample_rate * block_size
        elif chunk_id == b"ds64":
            (rf64_data_size,) = struct.unpack_from("<Q", header, 16)
        elif chunk_id == b"data":
            data_size = rf64_data_size if chunk_size >= _UNKNOWN_WAV_SIZE else chunk_size
            return data_size / byte_rate if byte_rate else None
        file.seek(chunk_size + chunk_size % 2 - 16, 1)
    return None


def _read_mp3_duration(file: IO[bytes], sample_rate: int) -> float | None:
    """Return the duration in a Xing or VBRI header, without which FFmpeg only estimates one from the bit rate."""
    file.seek(0)
    header = file.read(10)
    id3_size = sum(byte << 7 * index for index, byte in enumerate(reversed(header[6:])))
    file.seek(10 + id3_size if header.startswith(b"ID3") else 0)
    match = re.search(
        rb"(?:(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f]|VBRI.{10})(.{4})", file.read(4096), re.S
    )
    frame_size = 1152 if sample_rate >= 32_000 else 576
    return int.from_bytes(match[1]) * frame_size / sample_rate if match else None


def _read_declared_duration(file: IO[bytes], container: Any, stream: Any, sample_rate: int) -> float | None:
    """Return the stream's duration in seconds according to its header, or None if the format stores none."""
    format_name = container.format.name.partition(",")[0]
    stream_seconds = float((stream.duration or 0) * stream.time_base)
    if format_name == "wav":
        return _read_wav_duration(file)
    if format_name == "mp3":
        return min(stream_seconds, _read_mp3_duration(file, sample_rate) or 0)
    if format_name == "caf" and stream.codec_context.name.startswith("pcm"):
        return stream.frames / sample_rate
    if format_name == "matroska" and len(container.streams) == 1:
        return ((container.duration or 0) - (container.start_time or 0)) / av.time_base
    return stream_seconds if format_name in ("flac", "aiff", "au", "mov") else None


def _decode_packets(container: Any, stream: Any) -> Iterator[Any]:
    invalid_count = 0
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            invalid_count += 1
            if invalid_count > _MAX_INVALID_PACKETS:
                raise


def _decode_stream(container: Any, stream: Any, start_seconds: float) -> Iterator[Frame]:
    origin_seconds = (container.start_time or 0) / av.time_base
    # The first timestamp after a seek is the only evidence of the position, so it has no tolerance.
    tolerance_seconds = _MAX_JITTER_SECONDS
    # Timestamps restart in each link of a chained Ogg file, so seeking in one is ambiguous.
    if start_seconds > _SEEK_PREROLL_SECONDS and container.format.name != "ogg":
        target_seconds = min(start_seconds, (container.duration or 0) / av.time_base) - _SEEK_PREROLL_SECONDS
        if target_seconds > 0:
            tolerance_seconds = 0.0
            container.seek(int((origin_seconds + target_seconds) / stream.time_base), stream=stream)

    position_seconds = 0.0
    # Concatenated files can change format in mid-stream.
    decoded = _decode_packets(container, stream)
    for _, frames in groupby(decoded, lambda frame: (frame.sample_rate, frame.layout.name, frame.format.name)):
        converter = create_resampler("flt")
        for frame in frames:
            drift_seconds = 0.0 if frame.time is None else frame.time - origin_seconds - position_seconds
            if drift_seconds > tolerance_seconds:
                position_seconds += drift_seconds
            elif drift_seconds < -_TIMESTAMP_RESET_SECONDS:
                origin_seconds += drift_seconds
            tolerance_seconds = _MAX_JITTER_SECONDS

            for converted in converter.resample(frame):
                channels = np.asarray(converted.to_ndarray(), np.float32).reshape(converted.samples, -1).T
                yield Frame(channels, frame.sample_rate, position_seconds)
                position_seconds += converted.samples / frame.sample_rate


def decode_file(file: IO[bytes], start_seconds: float, warn: Warn) -> Iterator[Frame]:
    """Yield the default audio stream from `start_seconds` or earlier, and call `warn` if the file is truncated."""
    if not file.read(1):
        raise InputError("it is empty")
    file.seek(0)

    with av.open(file, "r", options={"format_whitelist": _FORMATS}, **_OPEN_ARGUMENTS) as container:
        if not container.streams.audio:
            raise InputError("it has no audio track")
        stream = max(container.streams.audio, key=lambda stream: av.stream.Disposition.default in stream.disposition)

        frame = None
        for frame in _decode_stream(container, stream, start_seconds):
            yield frame
        if frame is None:
            return

        declared_seconds = _read_declared_duration(file, container, stream, frame.sample_rate) or 0.0
        missing_seconds = declared_seconds - frame.end_seconds
        if missing_seconds > (0.005 if container.format.name in _SAMPLE_EXACT_FORMATS else _MAX_PADDING_SECONDS):
            warn(
                f"it is truncated: {missing_seconds:,.2f} s of the {declared_seconds:,.2f} s in its header are missing"
            )
