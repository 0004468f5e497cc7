"""Tests of the benchmarks themselves, on synthetic pieces."""

from random import Random

import numpy as np
import pytest
import torch
from genres import compute_features
from long_songs import compute_statistics
from loss import compute_passage_loss, plan_windows
from melody_index import build_index, has_shared_passage
from patterns import check_wording
from rates import format_rate
from suites import PROMPTS, SPLITS, Case, list_cases

import midilm
from midilm.music.piece import BAR, NOTE, TEMPO, Piece, in_order
from midilm.tokens import vocabulary as v
from midilm.tokens.encoding import Layout, encode_bars


def create_piece(pitches, first_step=0, duration=24, bpm=120, program=0):
    """Return quarter notes in 4/4."""
    notes = np.array([(first_step + 24 * index, duration, pitch, 80, 0) for index, pitch in enumerate(pitches)], NOTE)
    bars = np.array([(96, 4, 4, 0)] * (notes["start"][-1] // 96 + 1), BAR)
    return Piece(in_order(notes), bars, np.array([(0, bpm)], TEMPO), (program,))


def sample_pitches(count, seed=0):
    return Random(seed).choices(range(55, 80), k=count)


@pytest.mark.parametrize("split", SPLITS)
def test_pattern_prompts_are_not_training_captions(split):
    cases = list_cases("patterns", split)
    check_wording(cases, PROMPTS["pattern_frames"][split])
    assert 2 * sum(case.is_unseen for case in cases) == len(cases)


def test_wording_check_rejects_trained_frames_and_phrases():
    with pytest.raises(ValueError, match="every word"):
        check_wording([], ["{} with {}"])
    with pytest.raises(ValueError, match="trained phrases"):
        check_wording([Case("house involving four-on-the-floor", "four on the floor", is_unseen=True)], [])


@pytest.mark.parametrize("suite", ["patterns", "genres", "long"])
def test_splits_share_no_prompt(suite):
    validation, test = ({case.prompt for case in list_cases(suite, split)} for split in SPLITS)
    assert validation.isdisjoint(test)


def test_wilson_interval():
    # Newcombe (1998) gives 0.2553 to 0.3662 for these counts.
    assert format_rate([True] * 81 + [False] * 182) == "81 of 263, 30.8% [25.5%, 36.6%]"


def test_genre_features_depend_only_on_onsets():
    expected = compute_features(create_piece(sample_pitches(64)))
    assert (compute_features(create_piece([60] * 64, duration=6, bpm=70, program=25)) == expected).all()
    assert (compute_features(create_piece(sample_pitches(64), first_step=12)) != expected).any()


@pytest.mark.parametrize("first_index", range(9))
def test_index_finds_transposed_copy_of_32_notes_but_not_31(first_index):
    melody = sample_pitches(100)
    index = build_index([create_piece(sample_pitches(45, seed=1)), create_piece(melody)])
    copy = [pitch + 3 for pitch in melody[first_index : first_index + 32]]
    assert has_shared_passage(index, create_piece([30] * 8 + copy + [30] * 8))
    assert not has_shared_passage(index, create_piece([30] * 8 + copy[:31] + [30] * 9))


@pytest.mark.parametrize("figure", [[40] * 8, [48, 52, 55, 57, 58, 57, 55, 52]])
def test_repeated_figure_is_shared_but_no_melody(figure):
    piece = create_piece(figure * 8)
    index = build_index([piece])
    assert has_shared_passage(index, piece, melodies_only=False)
    assert not has_shared_passage(index, piece)


@pytest.mark.parametrize(
    ("name", "piece", "expected"),
    [
        ("loop seconds", create_piece(sample_pitches(200) + sample_pitches(8, seed=1) * 50), 196),
        ("drone seconds", create_piece(sample_pitches(400) + [30, 31] * 100), 100),
        ("seconds without an onset", create_piece(sample_pitches(401)), 100),
        ("notes a second", create_piece(sample_pitches(1200), bpm=240), 4),
        ("voices", create_piece(sample_pitches(600), duration=240), 10),
    ],
)
def test_long_song_statistics(name, piece, expected):
    assert compute_statistics(piece, 300)[name] == pytest.approx(expected)
    assert compute_statistics(create_piece(sample_pitches(600)), 300)[name] < 0.6 * expected


@pytest.mark.parametrize("capacity", [200, 1000, 10_000])
def test_windows_score_every_bar_once_with_maximal_context(capacity):
    lengths = Random(0).choices(range(1, 200), k=60)
    windows = list(plan_windows(lengths, capacity))
    assert [bar for _, first_scored, end in windows for bar in range(first_scored, end)] == list(range(60))
    for first, first_scored, end in windows:
        assert first <= first_scored
        assert sum(lengths[first:end]) <= capacity
        assert first == 0 or sum(lengths[first - 1 : end]) > capacity


def test_passage_loss_matches_the_models_own():
    composer = midilm.load("starter", dtype="float32")
    piece = create_piece(sample_pitches(32))
    tokens = [*encode_bars(piece, Layout(opening=False, ending=False)), v.BAR]
    ids = torch.tensor([tokens])
    labels = ids.clone()
    labels[0, : tokens.index(v.BAR) + 1] = -100
    expected = composer.model(ids, labels=labels).cross_entropy * (labels >= 0).sum()
    assert compute_passage_loss(composer, piece) == pytest.approx(expected.item(), rel=1e-4)
