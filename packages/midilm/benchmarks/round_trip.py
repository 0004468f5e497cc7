"""What file → tokens → file keeps and changes, on real files. Both files are read by symusic, not by midilm.

python packages/midilm/benchmarks/round_trip.py FOLDER... [--format remi+] [--every 10]
"""

import argparse
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from symusic import Score

from midilm import InputError, Song
from midilm.files.reading import read_piece
from midilm.tokens.decoding import decode_bars
from midilm.tokens.encoding import encode_bars
from midilm.tokens.remi import decode_remi, encode_remi
from moe_core.corpus.parallel import map_files
from moe_core.midi.reading import find_midi_files

CODECS = {"bars": (encode_bars, decode_bars), "remi+": (encode_remi, decode_remi)}


def tracks_of(score: Any) -> list[tuple[int, np.ndarray]]:
    """Each track's program, and rows of pitch, start, end and velocity, with time in quarter notes."""
    tracks = []
    for track in (track for track in score.tracks if track.note_num()):
        notes = track.notes.numpy()
        start, end = notes["time"] / score.tpq, (notes["time"] + notes["duration"]) / score.tpq
        rows = np.stack([notes["pitch"], start, end, notes["velocity"]], axis=1)
        tracks.append(
            (
                128 if track.is_drum else track.program,
                rows[np.lexsort((end, np.floor(start * 24 + 0.5), notes["pitch"]))],
            )
        )
    return tracks


def changes_of(events: Any, score: Any, fields: tuple[str, str]) -> list[tuple[int, Any]]:
    """The signatures that change something before the last note starts, each with its time in 24ths of a quarter."""
    last = max(track.notes.numpy()["time"].max() for track in score.tracks if track.note_num())
    at_time = {
        int(each.time * 24 / score.tpq + 0.5): tuple(getattr(each, field) for field in fields)
        for each in sorted(events, key=lambda each: each.time)
        if each.time <= last
    }
    ordered = list(at_time.items())
    return [event for index, event in enumerate(ordered) if index == 0 or event[1] != ordered[index - 1][1]]


def compare(token_format: str, path: Path) -> Counter[str]:
    encode, decode = CODECS[token_format]
    try:
        tokens = encode(read_piece(path))
        after = Score.from_midi(Song(decode(tokens)).to_bytes())
    except InputError as reason:
        return Counter({f"files refused: {reason}": 1})

    before = Score.from_midi(path.read_bytes(), sanitize_data=True)
    old, new = tracks_of(before), tracks_of(after)
    counts = Counter(files=1, tokens=len(tokens), notes=before.note_num())
    counts["notes lost"] = max(0, before.note_num() - after.note_num())

    if [(program, len(rows)) for program, rows in old] != [(program, len(rows)) for program, rows in new]:
        counts["files whose tracks differ"] = 1
    else:
        for (program, was), (_, now) in zip(old, new, strict=True):
            pitch, start, end, velocity = np.abs(was - now).T
            counts["notes with another pitch, or moved over 1/48 quarter"] += int(
                ((pitch > 0) | (start > 1 / 48 + 1e-9)).sum()
            )
            counts["notes moved at all"] += int((start > 1e-9).sum())
            counts["pitched notes whose end moved over 1/48 quarter"] += int((end > 1 / 48 + 1e-9).sum()) * (
                program != 128
            )
            counts["notes whose velocity changed by over 4"] += int((velocity > 4).sum())

    for name, fields in (("time_signatures", ("numerator", "denominator")), ("key_signatures", ("key", "tonality"))):
        was, now = (changes_of(getattr(score, name), score, fields) for score in (before, after))
        kept = iter(value for _, value in now)
        counts[f"files that lose one of their {name}"] = not all(value in kept for _, value in was)
        counts[f"files where one of the {name} moves"] = not set(was[1:]) <= set(now)

    seconds = [
        max(track.notes.numpy()["time"].max() for track in score.to("second").tracks if track.note_num())
        for score in (before, after)
    ]
    counts["files whose length changes by over 5%"] = abs(seconds[1] - seconds[0]) > 0.05 * seconds[0]
    counts["files that lose controllers or pitch bends"] = any(
        len(each.controls) + len(each.pitch_bends) for each in before.tracks
    )
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--format", default="bars", choices=CODECS)
    parser.add_argument("--every", type=int, default=1, help="take only every n-th file")
    options = parser.parse_args()

    paths = [path for folder in options.folders for path in find_midi_files(folder)][:: options.every]
    total = Counter[str]()
    for path, counts in zip(paths, map_files(partial(compare, options.format), paths, "Comparing"), strict=True):
        total.update(counts)
        if options.format == "bars" and any(
            count and ("signatures" in name or "refused" in name or "differ" in name) for name, count in counts.items()
        ):
            print(path, [name for name, count in counts.items() if count and name.startswith("files ")])

    for name, count in total.items():
        print(f"| {name} | {count:,} |")


if __name__ == "__main__":
    main()
