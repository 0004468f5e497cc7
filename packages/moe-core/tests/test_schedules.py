import pytest
from hypothesis import given
from hypothesis import strategies as st

from moe_core import InputError
from moe_core.schedules import schedule_horizons

LONG = 31_744


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("two-scale", [LONG] + [3734] * 17),
        ("Reverse two-scale", [3734] * 17 + [LONG]),
        ("uniform", [5290] * 18),
        ("full", [LONG] * 18),
        ("binary", [LONG] * 3 + [0] * 15),
        ("Perceiver-like", [95_232] + [0] * 17),
        ("[9, 16x4, 0]", [9] + [4] * 16 + [0]),
    ],
)
def test_the_papers_budget_gives_the_papers_horizons(name, expected):
    assert schedule_horizons(name, 18, 95_232, LONG) == expected


def test_long_layers_stand_in_a_row_evenly_or_at_random():
    def placed(*options):
        horizons = schedule_horizons("two-scale", 18, 95_232, 20_000, 3, *options)
        return tuple(layer for layer, horizon in enumerate(horizons) if horizon == 20_000)

    assert (placed("row"), placed("even")) == ((0, 1, 2), (3, 9, 15))
    assert placed("random", 1) == placed("random", 1) != placed("random", 2)
    assert len(placed("random", 1)) == 3


@given(st.sampled_from(["two-scale", "reverse", "uniform", "binary", "perceiver"]), st.integers(1, 9), st.data())
def test_no_schedule_overspends(name, layers, data):
    budget, long, count = (data.draw(st.integers(0, most)) for most in (500, 700, layers))
    horizons = schedule_horizons(name, layers, budget, long, count, "even")
    assert len(horizons) == layers
    assert 0 <= min(horizons) <= sum(horizons) <= budget


@pytest.mark.parametrize(("text", "reason"), [("twoscale2", "Choose from"), ("4,4", "3 layers"), ("4,-4,4", "Choose")])
def test_mistakes_are_named(text, reason):
    with pytest.raises(InputError, match=reason):
        schedule_horizons(text, 3, 9, 3)
