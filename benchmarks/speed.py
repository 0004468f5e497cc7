"""Each model against its peers, in turn in one run, with the same threads, shape and precision. Use an idle machine.

    python benchmarks/speed.py [PART...] [--device cuda] [--corpus FOLDER]

Figures are tokens a second, unless a row says otherwise.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import torch
from timing import HEADER, Bench

from moe_core.devices import choose_device

# These share one table, and are the default.
AGAINST_PEERS = {
    "songs": "midilm_speed",
    "paper_decoding": "midilm_speed",
    "midilm_training": "midilm_speed",
    "experts": "expert_speed",
    "dsmr_decoding": "dsmr_speed",
    "dsmr_training": "dsmr_speed",
    "answering": "audio_speed",
}
OTHERS = {
    "busy": "midilm_speed",
    "commands": "command_speed",
    "growth": "growth",
    "dsmr_options": "dsmr_speed",
    "dsmr_schedules": "dsmr_speed",
    "long_continuation": "dsmr_speed",
    "asking": "audio_speed",
    "audio_training": "audio_speed",
    "adapters": "audio_speed",
}
PARTS = AGAINST_PEERS | OTHERS


def run(part: str, bench: Bench) -> None:
    getattr(import_module(PARTS[part]), part)(bench)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"default: {' '.join(AGAINST_PEERS)}; also: {' '.join(OTHERS)}")
    parser.add_argument("--device")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=Path(".nox/llama.cpp"), help="where llama.cpp is built")
    parser.add_argument("--corpus", type=Path, help="a large folder of MIDI files, for `commands`")
    parser.add_argument("--small", action="store_true", help="rehearse with the starters' shapes for the papers'")
    parser.add_argument("--compiled", action="store_true", help="also try the peers under torch.compile")
    options = vars(parser.parse_args())

    parts = options.pop("parts") or list(AGAINST_PEERS)
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"there is no part '{unknown.pop()}'")
    bench = Bench(**options | {"device": choose_device(options["device"])})

    print(f"{bench.device}, {torch.get_num_threads()} threads, {bench.dtype_name}, torch {torch.__version__}")
    print(
        f"Limits: {bench.bandwidth() / 1e9:,.0f} GB/s read, {bench.flops() / 1e9:,.0f} GFLOP/s\n\n{HEADER}", flush=True
    )

    failures = {}
    for part in parts:
        # In a process of its own, a part inherits no other's memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            failures[part] = pool.submit(run, part, bench).exception()

    if errors := [error for error in failures.values() if isinstance(error, Exception)]:
        raise ExceptionGroup(f"These failed: {', '.join(part for part in parts if failures[part])}", errors)


if __name__ == "__main__":
    main()
