"""Score the songs that generate.py wrote into DIRECTORY. Intervals are 95% Wilson intervals."""

import argparse
from functools import partial
from pathlib import Path

from copies import report_copies
from genres import report_genres
from joblib import Memory
from long_songs import report_long_songs
from midicaps import report_midicaps
from patterns import report_patterns
from suites import SPLITS, SUITE_OPTIONS, find_songs, list_cases

_ROWS = (*SUITE_OPTIONS, "copies")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--prepared", type=Path, required=True, help="the data that the model was trained on")
    parser.add_argument("--cache", type=Path, required=True, help="clear it after changing the data or a benchmark")
    parser.add_argument("--split", choices=SPLITS, required=True)
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=_ROWS)
    arguments = parser.parse_args()
    if not (arguments.directory / arguments.split).is_dir():
        parser.error(f"{arguments.directory} has no {arguments.split} songs. Run generate.py first.")

    cache = Memory(arguments.cache, mmap_mode="r", verbose=0)
    prepared = arguments.prepared.resolve()
    reports = {
        "patterns": report_patterns,
        "genres": partial(report_genres, prepared=prepared, cache=cache),
        "midicaps": partial(report_midicaps, cache=cache),
        "long": partial(report_long_songs, prepared=prepared, cache=cache),
        "copies": partial(report_copies, prepared=prepared, cache=cache),
    }
    for row in arguments.rows:
        print(f"\n## {row}", flush=True)
        if row in SUITE_OPTIONS:
            song_count = len(find_songs(arguments.directory, arguments.split, row))
            print(f"{song_count} of {len(list_cases(row, arguments.split))} songs exist")
            if not song_count:
                continue
        reports[row](arguments.directory, arguments.split)


if __name__ == "__main__":
    main()
