"""The fraction of songs that share a melody with the train split, as `melody_index` defines it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from corpus import CORPORA, Corpus
from joblib import Memory
from melody_index import MIN_BAR_COUNT, MIN_NOTE_COUNT, MelodyIndex, build_index, has_shared_passage
from rates import format_rate
from suites import BAR_COUNT, SUITE_OPTIONS, find_songs

from midilm.files.reading import read_piece
from midilm.music.piece import STEPS_PER_WHOLE, Piece, in_order

_REAL_PIECE_COUNT = 200
_PLANTED_COUNT = 100
_PLANTED_BAR_INDEX = 5


def build_training_index(prepared: Path) -> MelodyIndex:
    corpus = Corpus(prepared)
    return build_index(map(corpus.read_piece, corpus.list_records("train")))


def _cut_middle(piece: Piece, bar_count: int) -> Piece:
    first_bar = max(0, (len(piece.bars) - bar_count) // 2)
    return piece.excerpt(first_bar, min(len(piece.bars), first_bar + bar_count))


def _has_common_time_bars(piece: Piece, bar_count: int) -> bool:
    return piece.bars["length"].tolist() == [STEPS_PER_WHOLE] * bar_count


def _plant_tunes(corpus: Corpus, hosts: list[Piece]) -> Iterator[Piece]:
    """Yield `hosts` in turn, each with a new track: 8 transposed bars of a single-track training folk tune."""
    records = [
        record
        for record in corpus.list_records("train", "scores")
        if len(record.programs) == 1 and record.metadata.get("genre", "").startswith("folk")
    ]
    for record, host, semitones in zip(records, cycle(hosts), cycle([-5, -2, 1, 3, 6])):
        tune = _cut_middle(corpus.read_piece(record), MIN_BAR_COUNT)
        if _has_common_time_bars(tune, MIN_BAR_COUNT) and len(np.unique(tune.notes["start"])) >= MIN_NOTE_COUNT:
            notes = tune.notes.copy()
            notes["start"] += _PLANTED_BAR_INDEX * STEPS_PER_WHOLE
            notes["pitch"] = notes["pitch"].astype(int) + semitones
            notes["track"] = len(host.programs)
            yield replace(host, notes=in_order(np.concatenate([host.notes, notes])), programs=(*host.programs, 73))


def report_copies(directory: Path, split: str, prepared: Path, cache: Memory) -> None:
    index = cache.cache(build_training_index)(prepared)
    paths = [path for suite in SUITE_OPTIONS for _, path in find_songs(directory, split, suite)]
    songs = [read_piece(path) for path in paths]
    copied_paths = [path for path, song in zip(paths, songs, strict=True) if has_shared_passage(index, song)]
    print(f"generated songs: {format_rate(path in copied_paths for path in paths)}", *copied_paths, sep="\n  ")
    print(f"  any line, melody or not: {format_rate(has_shared_passage(index, song, False) for song in songs)}")

    corpus = Corpus(prepared)
    hosts = []
    for group in CORPORA:
        pieces = [corpus.read_piece(record) for record in corpus.list_records(split, group)[:_REAL_PIECE_COUNT]]
        excerpts = [_cut_middle(piece, BAR_COUNT) for piece in pieces]
        is_shared = [has_shared_passage(index, excerpt) for excerpt in excerpts]
        print(f"real {group}, {BAR_COUNT} bars: {format_rate(is_shared)}")
        print(f"real {group}, whole: {format_rate(has_shared_passage(index, piece) for piece in pieces)}")
        originals = [excerpt for excerpt, is_copy in zip(excerpts, is_shared, strict=True) if not is_copy]
        hosts += [excerpt for excerpt in originals if _has_common_time_bars(excerpt, BAR_COUNT)]

    planted = islice(_plant_tunes(corpus, hosts), _PLANTED_COUNT)
    print(f"planted copies found: {format_rate(has_shared_passage(index, piece) for piece in planted)}")
