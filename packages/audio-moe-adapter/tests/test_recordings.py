import csv
import gc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tones import sound, write_encoded, write_wav

from audio_moe_adapter import InputError
from audio_moe_adapter.sound import read_audio, read_windows

FORMATS = [
    ("wav", "pcm_u8", 8000, "mono"),
    ("wav", "pcm_s24le", 44_100, "stereo"),
    ("wav", "pcm_f64le", 96_000, "7.1"),
    ("flac", "flac", 22_050, "5.1"),
    ("mp3", "libmp3lame", 44_100, "stereo"),
    ("m4a", "aac", 48_000, "mono"),
    ("ogg", "libopus", 48_000, "stereo"),
    ("webm", "libopus", 48_000, "mono"),
]


def read(audio):
    return read_audio(audio, 10**7, "")


@pytest.mark.parametrize(("suffix", "codec", "rate", "layout"), FORMATS)
def test_every_format_gives_the_same_pitch_loudness_and_length(suffix, codec, rate, layout, tmp_path):
    tone = (0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)).astype(np.float32)
    samples = read(write_encoded(tmp_path / f"tone.{suffix}", tone, rate, codec, layout))

    assert len(samples) == pytest.approx(16_000, abs=800)
    middle = samples[4000:12_000]
    assert np.abs(np.fft.rfft(middle)).argmax() * 2 == 440
    assert middle.std() == pytest.approx(0.5 / 2**0.5, rel=0.05)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux")
def test_reading_leaves_no_threads_behind(tmp_path):
    file = write_encoded(tmp_path / "tone.flac", sound("low"), 22_050, "flac", "stereo")
    gc.disable()
    try:
        before = len([*Path("/proc/self/task").iterdir()])
        for _ in range(5):
            read(file)
        assert len([*Path("/proc/self/task").iterdir()]) <= before
    finally:
        gc.enable()


def test_arrays_bytes_and_files_agree(tmp_path):
    samples = sound("low", rate=32_000)
    path = write_wav(tmp_path / "named: oddly.MP3", samples, 32_000)
    stereo = (np.stack([samples] * 2, axis=1) * 32767).astype(np.int16)

    for audio in (
        path.read_bytes(),
        *({"array": each, "sampling_rate": 32_000} for each in (samples, stereo, stereo.T)),
    ):
        np.testing.assert_allclose(read(audio), read(path), atol=1e-3)


@given(st.integers(1, 5000), st.integers(1, 2000))
def test_windows_add_up_to_the_whole(length, size):
    samples = np.arange(length, dtype=np.float32)
    windows = list(read_windows(samples, size))
    assert {len(each) for each in windows[:-1]} <= {size}
    assert np.array_equal(np.concatenate(windows), samples)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "it is empty"), (b"RIFF" + bytes(40), "damaged"), (b"some notes\n" * 99, "damaged"), (None, "not exist")],
)
def test_a_broken_file_is_named(content, reason, listener, tmp_path):
    if content is not None:
        (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.wav cannot be used: .*{reason}"):
        listener.ask(tmp_path / "bad.wav")


def test_a_header_without_samples_and_samples_that_are_no_numbers_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"no sound|damaged"):
        read(write_wav(tmp_path / "a.wav", np.zeros(0)))
    with pytest.raises(InputError, match="not numbers"):
        read(np.array([0.0, np.nan]))


def test_a_playlist_does_not_open_the_files_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "private.wav", sound("low"))
    with pytest.raises(InputError, match="known format"):
        read(b"ffconcat version 1.0\nfile private.wav\n")


def test_public_files_have_their_listed_lengths(public_audio):
    # An MP3's listed length includes its encoder's padding.
    folder = public_audio / "audio-formats"
    for row in csv.DictReader((folder / "files.csv").read_text().splitlines()):
        assert len(read(folder / row["file_name"])) / 16_000 == pytest.approx(float(row["seconds"]), abs=0.12), row


def test_one_recording_gets_one_answer_in_every_depth_and_channel_count(public_audio, starter):
    folder = public_audio / "audio-formats" / "speech_recognition"
    assert len(set(starter.ask([folder / "english.wav", *folder.glob("audio-*")]))) == 1
