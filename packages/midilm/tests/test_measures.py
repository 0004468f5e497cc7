"""Each measure against a plain version, or a case worked on paper."""

from fractions import Fraction
from itertools import combinations, pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import midilm
from midilm.judging.captions import Caption
from midilm.judging.copying import longest_passages
from midilm.judging.marks import Answer, mark
from midilm.judging.realism import distances, plain_figures, profile
from midilm.music.piece import BAR, NOTE, TEMPO, Meter, Piece, in_order
from midilm.text.stated_key import key_named


def ratio(points):
    return midilm.compression_ratio(*np.array(list(points)).T)


def brute_force_ratio(points):
    points, total, cost = set(points), len(set(points)), 0
    while len(points) > 1:
        classes = []
        for x, y in {(b[0] - a[0], b[1] - a[1]) for a, b in combinations(sorted(points), 2)}:
            pattern = sorted(point for point in points if (point[0] + x, point[1] + y) in points)
            moved = ([(a + u - pattern[0][0], b + v - pattern[0][1]) for a, b in pattern] for u, v in points)
            found = [each for each in moved if points.issuperset(each)]
            covered, price = {point for each in found for point in each}, len(pattern) + len(found) - 1

            boxes = [[(min(axis), max(axis)) for axis in zip(*each, strict=True)] for each in found]
            inside = min(sum(a <= u <= b and c <= v <= d for u, v in points) for (a, b), (c, d) in boxes)
            width, height = (high - low for low, high in boxes[0])
            merit = Fraction(len(covered), price), Fraction(len(pattern), inside), len(covered), len(pattern)
            classes.append(((*merit, -width, -width * height, [(-u, -v) for u, v in sorted(covered)]), price, covered))

        _, price, covered = max(classes, key=lambda each: each[0])
        points, cost = points - covered, cost + price
    return total / (cost + len(points))


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([(0, 60)], 1),
        ([(0, 60), (1, 65), (5, 61), (11, 80)], 1),  # no vector occurs twice
        ([(0, 60), (0, 60), (1, 62), (4, 60), (5, 62)], 4 / 3),  # two points, twice
        ([(at + shift, pitch + shift) for at, pitch in [(0, 60), (1, 67), (3, 62)] for shift in (0, 10, 31)], 9 / 5),
        ([(0, 60), (1, 67), (3, 62), (10, 60), (11, 67), (13, 62), (50, 30)], 7 / 5),  # 3 + 2 - 1, and one left over
    ],
)
def test_compression_ratios_worked_on_paper(points, expected):
    assert ratio(points) == pytest.approx(expected)


@given(st.integers(0, 10**6))
def test_the_compression_ratio_is_that_of_brute_force(seed):
    random = Random(seed)
    span, heights = random.choice([(6, 5), (16, 3), (30, 12), (40, 1)])
    motif = [(random.randrange(span), random.randrange(heights)) for _ in range(random.randint(1, 7))]
    shifts = [(random.randrange(2 * span), random.randrange(heights)) for _ in range(random.randint(1, 5))]
    points = [(a + x, b + y) for a, b in motif for x, y in shifts if random.random() < 0.9]
    points += [(random.randrange(3 * span), random.randrange(heights)) for _ in range(random.randint(1, 14))]
    assert ratio(points) == pytest.approx(brute_force_ratio(points))


@pytest.mark.parametrize(("played", "asked", "marks"), [(110, 91, (1, 1)), (110.01, 110, (0, 1)), (140, 90, (0, 0))])
def test_a_tempo_on_an_edge_is_in_the_lower_bin(played, asked, marks):
    found = mark(Answer(None, played, Meter(4, 4), frozenset([0])), Caption(1, "", tempo=asked))
    assert (found["tb"], found["tbt"]) == marks


@pytest.mark.parametrize(
    ("played", "marks"), [("Gb major", (1, 1)), ("Eb minor", (0, 1)), ("F# minor", (0, 0)), ("Db major", (0, 0))]
)
def test_keys_are_compared_by_sound_and_a_relative_counts_only_for_ckd(played, marks):
    found = mark(Answer(key_named(played), 90, Meter(4, 4), frozenset([0])), Caption(1, "", key=key_named("F# major")))
    assert (found["ck"], found["ckd"]) == marks


def piece_of(*tracks):
    """Each track is (start, duration, pitch) rows, in 4/4."""
    notes = np.array([(*note, 80, track) for track, own in enumerate(tracks) for note in own], NOTE)
    bars = np.array([(96, 4, 4, 7)] * (notes["start"].max() // 96 + 1), BAR)
    return Piece(in_order(notes), bars, np.array([(0, 120)], TEMPO), (0,) * len(tracks))


def test_each_distance_answers_to_its_own_aspect():
    scale = [(24 * at, 24, 60 + at % 4) for at in range(8)]
    base = [profile(piece_of(scale))]

    def moved(*tracks):
        return {name[:-9]: value for name, value in distances([profile(piece_of(*tracks))], base).items() if value}

    assert moved(scale) == {}
    assert moved([(at, length, pitch + 2) for at, length, pitch in scale]) == {"pitch": 0.5}
    assert moved([(at, 6, pitch) for at, _, pitch in scale]) == {"rhythm": 1}
    assert moved([(at, 24, 60 + at // 48) for at, _, _ in scale]) == {"repetition": 0.5}
    assert moved(scale, scale) == {"density": 1, "polyphony": 1}
    assert plain_figures(piece_of([(0, 48, 60), (24, 48, 64)])) == {"notes_per_bar": 2, "voices": 4 / 3, "in_key": 1}


@given(st.integers(0, 10**6))
def test_the_longest_shared_passage_is_that_of_a_plain_search(seed):
    random = Random(seed)

    def tune(length):
        return [(random.choice([12, 24]), random.randint(55, 70)) for _ in range(length)]

    def played(notes):
        starts = np.cumsum([length for length, _ in notes]) - [length for length, _ in notes]
        return piece_of([(at, length, pitch) for at, (length, pitch) in zip(starts, notes, strict=True)])

    def steps(notes):
        return [(length, after - pitch) for (length, pitch), (_, after) in pairwise(notes)]

    training, shift = [tune(40) for _ in range(3)], random.randint(-7, 7)
    quotes = [random.choice(training)[random.randrange(30) :][: random.randint(5, 25)] for _ in range(2)]
    ours = [*tune(3), *((length, pitch + shift) for quote in quotes for length, pitch in quote)]

    known = {tuple(own[a:b]) for own in map(steps, training) for a, b in combinations(range(40), 2)}
    runs = [steps(ours)[a:b] for a, b in combinations(range(len(ours)), 2)]
    shared = [sum(length for length, _ in run) / 96 for run in runs if len(run) >= 8 and tuple(run) in known]

    found, drone = longest_passages(
        [played(ours), played([(12, 60)] * 30)],
        [*((str(index), played(each)) for index, each in enumerate(training)), ("drone", played([(12, 62)] * 30))],
    )
    assert (found.bars if found else 0) == pytest.approx(max(shared, default=0), abs=0.006)
    assert drone is None
