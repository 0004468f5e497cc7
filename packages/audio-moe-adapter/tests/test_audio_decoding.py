"""Audio is read as a player reads it: streams, timestamps, polarity, DC offset, truncation, segments and rates."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from tones import RATE, sound, write_encoded, write_wav

from audio_moe_adapter import InputError
from audio_moe_adapter.sound import Segment, read_audio, read_windows


def read_samples(audio):
    return read_audio(audio, 10**7, "")


def create_tone(frequency_hz, seconds=1.0, rate=RATE):
    return (0.5 * np.sin(2 * np.pi * frequency_hz * np.arange(int(seconds * rate)) / rate)).astype(np.float32)


def mux_samples(container, stream, samples, start_seconds=0):
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = RATE
    frame.time_base = Fraction(1, RATE)
    frame.pts = round(start_seconds * RATE)
    container.mux(stream.encode(frame))


def test_a_tag_that_is_not_utf8_is_ignored(tmp_path):
    content = write_wav(tmp_path / "a.wav", sound("low")).read_bytes()
    tag = b"LIST\x12\0\0\0INFOINAM\x06\0\0\0\xc9tude\0"
    np.testing.assert_array_equal(read_samples(content[:36] + tag + content[36:]), read_samples(content))


@pytest.mark.parametrize("default_index", [0, 2])
def test_the_default_stream_is_read(default_index, tmp_path):
    with av.open(str(tmp_path / "a.mka"), "w") as container:
        streams = [container.add_stream("pcm_s16le", RATE, layout="mono") for _ in range(3)]
        streams[default_index].disposition = av.stream.Disposition.default
        for index, stream in enumerate(streams):
            mux_samples(container, stream, create_tone(200 * (index + 1)))
    assert np.abs(np.fft.rfft(read_samples(tmp_path / "a.mka"))).argmax() == 200 * (default_index + 1)


def test_a_timestamp_gap_is_silence_in_the_file_and_in_its_segments(tmp_path):
    path, tone = tmp_path / "a.mka", create_tone(440)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("pcm_s16le", RATE, layout="mono")
        mux_samples(container, stream, tone)
        mux_samples(container, stream, tone, start_seconds=4)

    expected = np.concatenate([tone, np.zeros(3 * RATE), tone])
    np.testing.assert_allclose(read_samples(path), expected, atol=1e-3)
    for start, stop in [(0, 2), (2, 3), (3, 5)]:
        actual = read_samples(Segment(path, start, stop - start))
        np.testing.assert_allclose(actual, expected[start * RATE : stop * RATE], atol=1e-3)


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.8), (1, 1, -1, -1), (0, 1, -1), (1, 0.5)])
def test_channels_do_not_cancel(gains):
    samples = np.concatenate([np.zeros(2 * RATE, np.float32), create_tone(440, 2)])
    actual = read_samples(np.outer(gains, samples))
    assert actual[-RATE:].std() == pytest.approx(np.abs(gains).mean() * samples[-RATE:].std(), rel=1e-3)


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_a_dc_offset_is_removed(rate):
    samples = 0.01 * create_tone(440, 2, rate)
    actual = read_samples({"array": samples - 0.3, "sampling_rate": rate})
    np.testing.assert_allclose(actual, read_samples({"array": samples, "sampling_rate": rate}), atol=1e-5)


@pytest.mark.parametrize(("frequency_hz", "rate"), [(12_000, 48_000), (9_500, 22_050), (40_000, 96_000)])
def test_sound_above_the_encoders_band_is_reported(frequency_hz, rate, listener, tmp_path, caplog):
    beep = np.pad(create_tone(frequency_hz, 1, rate), rate)
    with pytest.raises(InputError, match="above 8 kHz"):
        listener.ask(write_wav(tmp_path / "beep.wav", beep, rate))

    read_samples({"array": beep + 0.05 * create_tone(440, 3, rate), "sampling_rate": rate})
    assert not caplog.text
    read_samples({"array": np.concatenate([beep, create_tone(440, 1, rate)]), "sampling_rate": rate})
    assert "above 8 kHz" in caplog.text


FORMATS = [("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame"), ("aiff", "pcm_s16be"), ("webm", "libopus")]


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_truncation_is_reported_with_the_missing_duration(suffix, codec, tmp_path, caplog):
    path = write_encoded(tmp_path / f"a.{suffix}", sound("hiss", seconds=4, rate=48_000), 48_000, codec)
    read_samples(path)
    assert not caplog.text

    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    missing_seconds = 4 - len(read_samples(path)) / RATE
    (message,) = caplog.messages
    assert message.startswith(f"{path}: it is truncated: ")
    assert float(message.partition("truncated: ")[2].split()[0]) == pytest.approx(missing_seconds, abs=0.03)


def test_a_wav_written_to_a_pipe_is_not_truncated(tmp_path, caplog):
    content = write_wav(tmp_path / "a.wav", sound("low")).read_bytes()
    assert len(read_samples(content[:40] + b"\xff" * 4 + content[44:])) == 9600
    assert not caplog.text


@pytest.mark.parametrize(("suffix", "codec"), [*FORMATS, ("m4a", "aac"), ("ogg", "libopus")])
def test_a_segment_matches_a_slice_of_the_file(suffix, codec, tmp_path):
    path = write_encoded(tmp_path / f"a.{suffix}", sound("low", seconds=8, rate=48_000), 48_000, codec)
    expected = next(read_windows(path, 10**7))[5 * RATE : 6 * RATE]
    actual = read_samples(Segment(path, 5, 1))
    assert len(actual) == pytest.approx(RATE, abs=1)
    # Matroska timestamps have a resolution of 1 ms.
    correlation = np.correlate(expected, actual[32:-32])
    assert correlation.max() / (actual[32:-32] @ actual[32:-32]) == pytest.approx(1, abs=0.02)

    with pytest.raises(InputError, match="offset=30 s is past the end"):
        read_samples(Segment(path, 30, 1))


def test_sampling_rate_is_used_wherever_it_is_given(listener):
    samples = sound("low", rate=8000)
    clip = {"array": samples, "sampling_rate": 8000}

    def create_chat(**block):
        return [{"role": "user", "content": [{"type": "audio", **block}]}]

    def encode_chat(chat, **options):
        return listener.processor.apply_chat_template(chat, tokenize=True, **options)["input_features"]

    expected = encode_chat(create_chat(audio=clip))
    assert torch.equal(encode_chat(create_chat(audio=samples, sampling_rate=8000)), expected)
    assert torch.equal(encode_chat(create_chat(audio=clip), sampling_rate=48_000), expected)
    for options in ({"sampling_rate": 8000}, {"processor_kwargs": {"audio_kwargs": {"sampling_rate": 8000}}}):
        assert torch.equal(encode_chat(create_chat(audio=samples), **options), expected)

    actual = listener.ask(samples, choices="a,b", sampling_rate=8000)
    assert actual.probabilities == listener.ask(clip, choices="a,b").probabilities
