"""Means with their uncertainty, and whether two differ."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Self


@dataclass(frozen=True)
class Mean:
    """Independent measurements of one thing. `margin` is half of Student's 95% interval; one value has none."""

    mean: float
    margin: float | None
    values: list[float]

    @classmethod
    def of(cls, measured: Iterable[float | None]) -> Self | None:
        """None stands for what was not measured, in both directions."""
        from scipy import stats

        values = [float(each) for each in measured if each is not None]
        if len(values) < 2:
            return cls(values[0], None, values) if values else None
        error = stdev(values) / len(values) ** 0.5
        return cls(fmean(values), float(stats.t.ppf(0.975, len(values) - 1)) * error, values)

    def p_against(self, other: Self) -> float | None:
        """Welch's two-sided test. It needs two values on each side, and some spread among them."""
        from scipy import stats

        if self.margin is None or other.margin is None or not (self.margin or other.margin):
            return None
        sides = [part for each in (self, other) for part in (each.mean, stdev(each.values), len(each.values))]
        return float(stats.ttest_ind_from_stats(*sides, equal_var=False).pvalue)

    def __str__(self) -> str:
        style = ",.0f" if abs(self.mean) >= 100 else ".3f"
        return f"{self.mean:{style}}" + ("" if self.margin is None else f" ± {self.margin:{style}}")


def p_text(p: float | None) -> str:
    """A test's result, to follow a figure."""
    return "" if p is None else " (p < 0.001)" if p < 0.001 else f" (p = {p:.3f})"


def p_note(tests: Iterable[float | None], against: str) -> str:
    """A sentence for under a table, if any test could be made."""
    made = any(each is not None for each in tests)
    return f" p is Welch's test against {against}, where there are several values and they vary." * made
