"""Five-minute songs that get stuck, fall silent or pile up notes.

A song fails if any of five statistics exceeds its 99.5th percentile in real pieces of the train split that last at
least four minutes. Bands and scores have separate thresholds, because real bands repeat far more.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from corpus import CORPORA, Corpus
from joblib import Memory
from rates import format_rate
from suites import LONG_SECONDS, find_songs

from midilm.files.reading import read_piece
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, Array, Piece

_PERCENTILE = 99.5
_MIN_REAL_SECONDS = 240
_MAX_REAL_PIECE_COUNT = 1000

_MAX_LOOP_BAR_COUNT = 4
_MIN_LOOP_SIMILARITY = 0.8
_MAX_DRONE_PITCH_COUNT = 3
_PILE_SECONDS = 10

Statistics = dict[str, float]


def _convert_to_seconds(piece: Piece, steps: Array) -> Array:
    durations = piece.tempo_steps * 60 / piece.tempos["bpm"] / STEPS_PER_QUARTER
    return np.interp(steps, np.append(0, piece.tempo_steps.cumsum()), np.append(0, durations.cumsum()))


def _measure_loop(bars: list[set[tuple[int, int]]], bar_seconds: Array) -> float:
    """Return the longest time in which every bar resembles one of the 4 before it, by Jaccard similarity."""
    longest = 0.0
    first_bar = 0
    for index, bar in enumerate(bars):
        previous = bars[max(0, index - _MAX_LOOP_BAR_COUNT) : index]
        if not any(len(bar & other) >= _MIN_LOOP_SIMILARITY * len(bar | other) for other in previous):
            first_bar = index + 1
        longest = max(longest, bar_seconds[index + 1] - bar_seconds[first_bar])
    return longest


def _measure_drone(bar_pitches: list[set[int]], bar_seconds: Array) -> float:
    """Return the longest time of whole bars with at most 3 pitches in all, such as drums alone."""
    longest = 0.0
    first_bar = 0
    for end_bar in range(1, len(bar_pitches) + 1):
        while len(set().union(*bar_pitches[first_bar:end_bar])) > _MAX_DRONE_PITCH_COUNT:
            first_bar += 1
        longest = max(longest, bar_seconds[end_bar] - bar_seconds[first_bar])
    return longest


def compute_statistics(piece: Piece, expected_seconds: float) -> Statistics:
    """Return the statistics of `piece`. If it ends before `expected_seconds`, the rest counts as silence."""
    notes = piece.notes
    starts = _convert_to_seconds(piece, notes["start"])
    ends = _convert_to_seconds(piece, notes["start"] + notes["duration"])
    bar_seconds = _convert_to_seconds(piece, piece.bar_lines)

    pitched_notes = notes[piece.pitched]
    note_bars = piece.note_bars[piece.pitched]
    offsets = pitched_notes["start"] - piece.bar_lines[note_bars]
    bars: list[set[tuple[int, int]]] = [set() for _ in piece.bars]
    for bar, offset, pitch in zip(note_bars.tolist(), offsets.tolist(), pitched_notes["pitch"].tolist(), strict=True):
        bars[bar].add((offset, pitch))

    # The note count, and the total duration of pitched notes, before each half of a window.
    times = np.arange(0, expected_seconds + _PILE_SECONDS, _PILE_SECONDS / 2)
    note_counts = starts.searchsorted(times)
    sounding_seconds = (times[:, None] - starts[piece.pitched]).clip(0, (ends - starts)[piece.pitched]).sum(1)
    return {
        "loop seconds": _measure_loop(bars, bar_seconds),
        "drone seconds": _measure_drone([{pitch for _, pitch in bar} for bar in bars], bar_seconds),
        "seconds without an onset": np.diff(starts, prepend=0, append=expected_seconds).max(),
        "notes a second": (note_counts[2:] - note_counts[:-2]).max() / _PILE_SECONDS,
        "voices": (sounding_seconds[2:] - sounding_seconds[:-2]).max() / _PILE_SECONDS,
    }


def _cut_long_pieces(corpus: Corpus, split: str, group: str) -> Iterator[Piece]:
    """Yield at most five minutes of each long piece, from its first note. Scores with drums are left out."""
    for record in corpus.list_records(split, group):
        if group == "scores" and DRUMS in record.programs:
            continue
        piece = corpus.read_piece(record)
        piece = piece.excerpt(piece.note_bars[0], piece.note_bars[-1] + 1)
        if piece.seconds >= _MIN_REAL_SECONDS:
            yield piece.excerpt(0, _convert_to_seconds(piece, piece.bar_lines[:-1]).searchsorted(LONG_SECONDS))


def compute_real_statistics(prepared: Path, split: str, group: str) -> list[Statistics]:
    pieces = islice(_cut_long_pieces(Corpus(prepared), split, group), _MAX_REAL_PIECE_COUNT)
    return [compute_statistics(piece, piece.seconds) for piece in pieces]


def _find_failures(statistics: Statistics, thresholds: Statistics) -> list[str]:
    return [name for name, value in statistics.items() if value > thresholds[name]]


def _print_failures(title: str, failures: list[list[str]]) -> None:
    print(f"{title}: {format_rate(failures)} {dict(Counter(name for names in failures for name in names))}")


def report_long_songs(directory: Path, split: str, prepared: Path, cache: Memory) -> None:
    load_statistics = cache.cache(compute_real_statistics)
    songs = find_songs(directory, split, "long")
    all_failures: dict[str, list[list[str]]] = {"real": [], "generated": []}
    for group in CORPORA:
        training = load_statistics(prepared, "train", group)
        thresholds = {name: np.percentile([row[name] for row in training], _PERCENTILE) for name in training[0]}
        limits = ", ".join(f"{name} {value:.0f}" for name, value in thresholds.items())
        print(f"thresholds from {len(training)} {group}: {limits}")

        paths = [path for case, path in songs if case.label == group]
        generated = [compute_statistics(read_piece(path), LONG_SECONDS) for path in paths]
        for source, rows in ("real", load_statistics(prepared, split, group)), ("generated", generated):
            failures = [_find_failures(row, thresholds) for row in rows]
            _print_failures(f"  {source} {group}", failures)
            all_failures[source] += failures
        for path, row in zip(paths, generated, strict=True):
            for name in _find_failures(row, thresholds):
                print(f"    {path}: {name} {row[name]:.0f}")

    for source, failures in all_failures.items():
        _print_failures(f"all {source}", failures)
