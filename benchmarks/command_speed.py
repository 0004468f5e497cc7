"""Every command as users run it, start-up included, and the Python calls behind them, on small and large inputs."""

import json
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from timing import Bench, seconds

import audio_moe_adapter
import dsmr
import midilm

SONG = "a slow waltz in D minor for piano and cello"
BAND = "rock for electric guitar, organ, bass and drums"

# These are quick enough to repeat. CORPUS is the user's.
REPEATED = [
    "midilm --help",
    "dsmr --help",
    "audio-moe --help",
    "python -c 'import torch, transformers'",
    "python -c 'import torch; from transformers import PreTrainedModel, GenerationMixin, ProcessorMixin'",
    f"midilm generate '{SONG}'",
]
ONCE = [
    f"midilm generate '{BAND}' --bars 500",
    "midilm describe short.mid",
    "midilm infill long.mid --bars 250-253",
    "midilm continue long.mid --bars 16",
    "midilm accompany short.mid --add flute",
    "midilm render short.mid -o short.mp3",
    "midilm render long.mid -o long.mp3",
    "midilm evaluate --limit 8 --seeds 1",
    "midilm evaluate --midi songs --captions songs.jsonl",
    "midilm analyze songs",
    "dsmr plan",
    "dsmr generate --seconds 60",
    "dsmr continue piano.mid --seconds 60",
    "dsmr evaluate piano.mid",
    "audio-moe ask short.mp3",
]
ON_THE_CORPUS = ["midilm describe CORPUS", "midilm prepare CORPUS", "dsmr prepare CORPUS"]


def _run(command: str, corpus: Path | None) -> None:
    program, *arguments = (str(corpus) if word == "CORPUS" else word for word in shlex.split(command))
    done = subprocess.run([Path(sys.executable).with_name(program), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command}: {done.stderr}")


def _row(name: str, work: Callable[[], Any], rounds: int = 1) -> None:
    print(f"| `{name}` | {statistics.median(seconds(work) for _ in range(rounds)):.2f} |", flush=True)


def _write_inputs(composer: midilm.Composer, pianist: dsmr.Pianist) -> None:
    composer.generate(SONG, seed=0).save("short.mid")
    composer.generate(BAND, bars=500, seed=0).save("long.mid")
    pianist.generate(600, seed=0).save("piano.mid")
    for number, song in enumerate(composer.generate([SONG, BAND] * 48, seed=0)):
        song.save(f"songs/{number}.mid")
    Path("songs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in midilm.describe("songs")))


def commands(bench: Bench) -> None:
    corpus = bench.corpus and bench.corpus.resolve()
    print("\n| short.mid has 16 bars, long.mid 500, piano.mid ten minutes, and songs 96 files | seconds |\n|---|---|")
    with TemporaryDirectory() as folder, chdir(folder):
        composer, pianist, listener = midilm.load(), dsmr.load(), audio_moe_adapter.load()
        _write_inputs(composer, pianist)
        for command in [*REPEATED, *ONCE, *ON_THE_CORPUS * bool(corpus)]:
            _row(command, partial(_run, command, corpus), bench.rounds if command in REPEATED else 1)

        calls = {f"{each.__name__}.load()": each.load for each in (midilm, dsmr, audio_moe_adapter)}
        calls |= {
            "generate, 16 bars of the waltz": partial(composer.generate, SONG),
            "generate, 16 bars of the band": partial(composer.generate, BAND),
            "infill, four bars of short.mid": partial(composer.infill, "short.mid", "5-8"),
            "infill, four bars of long.mid": partial(composer.infill, "long.mid", "250-253"),
            "dsmr's generate, 60 s": pianist.generate,
            "dsmr's continue_, 60 s after piano.mid": partial(pianist.continue_, "piano.mid"),
            "ask, about short.mp3": partial(listener.ask, "short.mp3"),
        }
        for name, call in calls.items():
            _row(name, call, bench.rounds)
