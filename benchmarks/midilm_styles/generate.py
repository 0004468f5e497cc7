"""Generate the benchmarks' songs into DIRECTORY/SPLIT/SUITE. Existing files are kept.

Only midilm's public API is used, so this runs with any version. The `midicaps` suite reads $DATA/midi/band.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from suites import SPLITS, SUITE_OPTIONS, get_song_path, list_cases

import midilm

# Batches are fixed, and each has its own seed, so `--shard`, `--count` and restarts do not change a song's seed.
_BATCH_SIZE = 8
FIRST_SEEDS = {"validation": 10_000, "test": 20_000}
_SEEDS_PER_SUITE = 1000


def parse_option(assignment: str) -> tuple[str, Any]:
    """Parse NAME=VALUE, where VALUE is JSON."""
    name, _, value = assignment.partition("=")
    return name, json.loads(value)


def parse_shard(text: str) -> tuple[int, int]:
    shard_index, shard_count = map(int, text.split("/"))
    if not 0 <= shard_index < shard_count:
        raise argparse.ArgumentTypeError(f"I/N needs 0 <= I < N, got {text}.")
    return shard_index, shard_count


def record_settings(directory: Path, settings: dict[str, Any]) -> None:
    """Store `settings` in `directory`, or exit if its songs were generated with others."""
    path = directory / "settings.json"
    directory.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text(json.dumps(settings))
    elif (stored := json.loads(path.read_text())) != settings:
        sys.exit(f"{directory} holds songs generated with {stored}, not {settings}. Use another directory.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--split", choices=SPLITS, required=True)
    parser.add_argument("--suites", nargs="+", choices=list(SUITE_OPTIONS), default=list(SUITE_OPTIONS))
    parser.add_argument("--count", type=int, help="only the first COUNT songs of each suite")
    parser.add_argument("--shard", type=parse_shard, default=(0, 1), help="I/N: every N-th batch from batch I, from 0")
    parser.add_argument("--set", type=parse_option, action="append", default=[], help="such as guidance=1.5")
    arguments = parser.parse_args()

    composer = midilm.load(arguments.model)
    sampling = dict(arguments.set)
    record_settings(arguments.directory / arguments.split, {"model": arguments.model} | sampling)

    batches = []
    for suite in arguments.suites:
        cases = list_cases(suite, arguments.split)[: arguments.count]
        batches += [(suite, start, cases[start : start + _BATCH_SIZE]) for start in range(0, len(cases), _BATCH_SIZE)]

    shard_index, shard_count = arguments.shard
    for suite, start, cases in batches[shard_index::shard_count]:
        paths = [get_song_path(arguments.directory, arguments.split, suite, start + row) for row in range(len(cases))]
        if all(path.exists() for path in paths):
            continue
        seed = FIRST_SEEDS[arguments.split] + _SEEDS_PER_SUITE * list(SUITE_OPTIONS).index(suite) + start
        songs = composer.generate([case.prompt for case in cases], seed=seed, **SUITE_OPTIONS[suite] | sampling)
        paths[0].parent.mkdir(exist_ok=True)
        for song, path in zip(songs, paths, strict=True):
            if not path.exists():
                song.save(path)
        print(f"{suite}: songs {start} to {start + len(cases) - 1}", file=sys.stderr)


if __name__ == "__main__":
    main()
