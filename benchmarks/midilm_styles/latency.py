"""The time to generate sixteen bars of a band with a loaded model, once for each genre. Runs with any version."""

import argparse
import time
from statistics import median

from generate import parse_option
from suites import BAR_COUNT, PROMPTS

import midilm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--set", type=parse_option, action="append", default=[], help="such as guidance=1.5")
    arguments = parser.parse_args()

    composer = midilm.load(arguments.model)
    sampling = dict(arguments.set)
    composer.generate("a rock band", bars=2, seed=0, **sampling)

    seconds: dict[str, list[float]] = {"wall": [], "CPU": []}
    for seed, genre in enumerate(PROMPTS["genres"].values()):
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        piece = composer.generate(f"a {genre} band", bars=BAR_COUNT, seed=seed, **sampling).piece
        seconds["wall"].append(time.perf_counter() - wall_start)
        seconds["CPU"].append(time.process_time() - cpu_start)
        print(f"{genre}: {seconds['wall'][-1]:.2f} s, {len(piece.notes)} notes on {len(piece.programs)} tracks")
    for clock, values in seconds.items():
        print(f"{clock} time: median {median(values):.2f} s, from {min(values):.2f} to {max(values):.2f}")


if __name__ == "__main__":
    main()
