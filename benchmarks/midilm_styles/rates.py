"""Counts with their confidence intervals."""

from collections.abc import Iterable

from scipy.stats import binomtest


def format_rate(outcomes: Iterable[object]) -> str:
    """Return how many `outcomes` are true, with the 95% Wilson interval of their fraction."""
    hits = [bool(outcome) for outcome in outcomes]
    if not hits:
        return "0 of 0"
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{sum(hits)} of {len(hits)}, {sum(hits) / len(hits):.1%} [{low:.1%}, {high:.1%}]"
