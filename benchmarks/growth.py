"""How time and memory grow from a usual input to one ten times as large. Memory is read from Linux's /proc."""

import ctypes
import gc
import time
import wave
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import torch
from command_speed import BAND
from mido import MidiFile, MidiTrack
from timing import Bench

import audio_moe_adapter
import dsmr
import midilm
from moe_core.devices import peak_bytes


def _cost(work: Callable[[int], Any], size: int) -> tuple[float, float]:
    """Seconds of all threads, and the megabytes by which the process grew at most."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    held, start = peak_bytes(torch.device("cpu")), time.process_time()
    work(size)
    return time.process_time() - start, (peak_bytes(torch.device("cpu")) - held) / 1e6


def _repeated(midi: MidiFile, times: int) -> MidiFile:
    return MidiFile(ticks_per_beat=midi.ticks_per_beat, tracks=[MidiTrack(list(each) * times) for each in midi.tracks])


def _write_inputs(composer: midilm.Composer, pianist: dsmr.Pianist) -> None:
    song, playing = composer.generate(BAND, bars=100, seed=0), pianist.generate(180, seed=0)
    for size in (1, 10):
        composer.generate(BAND, bars=100 * size, seed=0).save(f"song-{size}.mid")
        _repeated(playing.midi, size).save(f"piano-{size}.mid")
        for number in range(6 * size):
            song.save(f"songs-{size}/{number}.mid")
        with wave.open(f"sound-{size}.wav", "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(np.random.default_rng(0).integers(-999, 999, 160_000 * size, "<i2").tobytes())


def growth(bench: Bench) -> None:
    composer, pianist, listener = midilm.load(), dsmr.load(), audio_moe_adapter.load()
    works: dict[str, Callable[[int], Any]] = {
        "midilm generate, 32 bars": lambda size: composer.generate(BAND, bars=32 * size, seed=0),
        "midilm describe, 100 bars": lambda size: list(midilm.describe(f"song-{size}.mid")),
        "midilm continue, after 100 bars": lambda size: composer.continue_(f"song-{size}.mid", 4, seed=0).to_bytes(),
        "midilm prepare, 6 files": lambda size: midilm.prepare(f"songs-{size}", mkdtemp(dir=".")),
        "dsmr generate, 20 s": lambda size: pianist.generate(20 * size, seed=0),
        "dsmr continue, after 3 min": lambda size: pianist.continue_(f"piano-{size}.mid", 5, seed=0).to_bytes(),
        "audio-moe ask, 10 s": lambda size: listener.ask(f"sound-{size}.wav", max_new_tokens=2),
        "the same with --window 5": lambda size: list(listener.ask_along(f"sound-{size}.wav", max_new_tokens=2)),
    }

    print("\n| usual input | CPU seconds | at ten times | ratio | MB | at ten times |\n|---|---|---|---|---|---|")
    with TemporaryDirectory() as folder, chdir(folder):
        _write_inputs(composer, pianist)
        for name, work in works.items():
            _, (usual, memory), (large, more) = (_cost(work, size) for size in (1, 1, 10))
            print(
                f"| {name} | {usual:.3f} | {large:.3f} | {large / usual:.1f} | {memory:.0f} | {more:.0f} |", flush=True
            )
