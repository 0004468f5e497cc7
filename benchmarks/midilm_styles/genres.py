"""Genre recognition from rhythm alone, by a classifier fitted on excerpts of real band songs of the train split."""

from collections import Counter
from pathlib import Path

import numpy as np
from corpus import Corpus
from joblib import Memory
from rates import format_rate
from sklearn.ensemble import ExtraTreesClassifier
from suites import BAR_COUNT, PROMPTS, SPLITS, find_songs

from midilm.files.reading import read_piece
from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS, STEPS_PER_WHOLE, Array, Piece

# General MIDI keys of kick, snare, cross stick, clap, closed hat, open hat, ride, latin drums and shakers.
_DRUM_CLASSES = (
    (35, 36), (38, 40), (37,), (39,), (42, 44), (46,), (51, 53, 59), (*range(60, 69), 73, 74, 75), (54, 69, 70, 82),
)  # fmt: skip

# The sixteenth notes and the eighth-note triplets of a bar of four quarter notes.
_GRID_STEPS = np.union1d(np.arange(0, STEPS_PER_WHOLE, 6), np.arange(0, STEPS_PER_WHOLE, 8))
_GRID_INDICES = np.abs(np.arange(STEPS_PER_WHOLE)[:, None] - [*_GRID_STEPS, STEPS_PER_WHOLE]).argmin(1)

_MAX_SONGS_PER_GENRE = 300
_EXCERPTS_PER_SONG = 3


def compute_features(piece: Piece) -> Array:
    """Return the onsets per bar at each grid position, and in total, of each drum class, the bass and the rest."""
    notes = piece.notes
    offsets = notes["start"] - piece.bar_lines[piece.note_bars]
    positions = _GRID_INDICES[offsets % STEPS_PER_WHOLE] % len(_GRID_STEPS)
    is_bass = np.array([program != DRUMS and INSTRUMENTS[program].role == "bass" for program in piece.programs])
    masks = [~piece.pitched & np.isin(notes["pitch"], pitches) for pitches in _DRUM_CLASSES]
    masks += [is_bass[notes["track"]], piece.pitched & ~is_bass[notes["track"]]]

    # A chord is one onset. The rows of several tracks are averaged, so that the size of the band is no feature.
    onset_ids = notes["start"].astype(np.int64) * len(piece.programs) + notes["track"]
    rows = []
    for mask in masks:
        first_indices = np.unique(onset_ids[mask], return_index=True)[1]
        counts = np.bincount(positions[mask][first_indices], minlength=len(_GRID_STEPS))
        rows.append(counts / len(piece.bars) / max(1, len(np.unique(notes["track"][mask]))))
    return np.concatenate([*rows, np.sum(rows, axis=1)])


def compute_real_features(prepared: Path, split: str, genres: list[str]) -> tuple[Array, Array, Array]:
    """Return the features, genre and song name of evenly spaced excerpts of the band songs in `genres`."""
    corpus = Corpus(prepared)
    song_counts = Counter[str]()
    rows = []
    for record in corpus.list_records(split, "bands"):
        genre = next((tag for tag in record.metadata.get("genre", "").split("; ") if tag in genres), None)
        if genre is None or song_counts[genre] == _MAX_SONGS_PER_GENRE:
            continue
        piece = corpus.read_piece(record)
        if len(piece.bars) < 2 * BAR_COUNT:
            continue
        song_counts[genre] += 1
        for first_bar in np.linspace(0, len(piece.bars) - BAR_COUNT, _EXCERPTS_PER_SONG + 2)[1:-1].astype(int):
            rows.append((compute_features(piece.excerpt(first_bar, first_bar + BAR_COUNT)), genre, record.name))
    features, labels, names = map(np.array, zip(*rows, strict=True))
    return features, labels, names


def fit_classifier(features: Array, labels: Array) -> ExtraTreesClassifier:
    return ExtraTreesClassifier(200, min_samples_leaf=3, class_weight="balanced", random_state=0).fit(features, labels)


def _print_accuracy(title: str, labels: Array, predictions: Array) -> None:
    is_correct = labels == predictions
    by_genre = {genre: is_correct[labels == genre] for genre in np.unique(labels)}
    balanced_accuracy = np.mean([hits.mean() for hits in by_genre.values()])
    print(f"{title}: {format_rate(is_correct)}; mean over genres {balanced_accuracy:.1%}")
    print("  " + ", ".join(f"{genre} {hits.sum()}/{len(hits)}" for genre, hits in by_genre.items()))


def report_genres(directory: Path, split: str, prepared: Path, cache: Memory) -> None:
    genres = list(PROMPTS["genres"])
    load_features = cache.cache(compute_real_features)
    classifier = cache.cache(fit_classifier)(*load_features(prepared, "train", genres)[:2])

    # One split has too few songs of the rarer genres, so the test figure pools both. Each song gives one excerpt.
    real_splits = SPLITS if split == "test" else [split]
    held_out = [load_features(prepared, name, genres) for name in real_splits]
    middle = slice(_EXCERPTS_PER_SONG // 2, None, _EXCERPTS_PER_SONG)
    features, labels, _ = (np.concatenate(column)[middle] for column in zip(*held_out, strict=True))
    _print_accuracy(f"real songs ({' and '.join(real_splits)})", labels, classifier.predict(features))

    if songs := find_songs(directory, split, "genres"):
        predictions = classifier.predict([compute_features(read_piece(path)) for _, path in songs])
        _print_accuracy("generated songs", np.array([case.label for case, _ in songs]), predictions)
