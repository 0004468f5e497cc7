"""The result of an evaluation, as data and as text."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

UNPARSED = "(unparsed)"

_SHOWN = 15
_WIDEST_MATRIX = 30


@dataclass(frozen=True)
class Score:
    """`low` and `high` bound Wilson's 95% interval."""

    right: int
    total: int
    accuracy: float
    low: float
    high: float

    @classmethod
    def of(cls, marks: Iterable[bool]) -> Self:
        outcomes, z = list(marks), 1.96
        right, total = sum(outcomes), len(outcomes)
        centre = (right + z**2 / 2) / (total + z**2)
        spread = z * math.sqrt(right * (total - right) / total + z**2 / 4) / (total + z**2)
        return cls(right, total, right / total, max(0.0, centre - spread), min(1.0, centre + spread))

    def __str__(self) -> str:
        return f"{self.accuracy:6.1%} ({self.right}/{self.total}; {self.low:.0%}–{self.high:.0%})"


@dataclass(frozen=True)
class Reply:
    file: str
    domain: str
    expected: str
    reply: str
    read_as: str | None
    is_right: bool


@dataclass(frozen=True)
class System:
    """How the model or one of its baselines did. Unparsed replies are among the wrong ones, except on VoiceBench."""

    score: Score | None = None
    domains: dict[str, Score] = field(default_factory=dict)
    unparsed: int = 0
    word_error_rate: float | None = None


@dataclass(frozen=True)
class Evaluation:
    """A model's scores and replies, beside its baselines'.

    `confusion` counts what each class was taken for. `modality_gap` is the accuracy on text less that on audio.
    `predictions` has each row that came without an answer, with the reply under `model_prediction`.
    """

    rows: str
    accuracy: float | None
    word_error_rate: float | None
    modality_gap: float | None
    systems: dict[str, System]
    recall: dict[str, Score]
    confusion: dict[str, dict[str, int]]
    misjudged: list[Reply]
    unparsed: list[Reply]
    skipped: dict[str, str]
    replies: list[Reply]
    predictions: list[dict[str, Any]] = field(default_factory=list)

    def _systems(self) -> list[str]:
        lines = []
        for name, system in self.systems.items():
            parts = [str(system.score), f"{system.unparsed} unparsed"] if system.score else []
            parts += [] if system.word_error_rate is None else [f"word error rate {system.word_error_rate:.1%}"]
            lines.append(f"{name:<22} {', '.join(parts)}")
            lines += [f"  {domain:<20} {score}" for domain, score in system.domains.items() if len(system.domains) > 1]
        return lines + ([] if self.modality_gap is None else [f"modality gap: {100 * self.modality_gap:.1f} points"])

    def _classes(self) -> list[str]:
        """Recall, and beside it the confusion matrix. One that is too wide is given as each class's mistakes."""
        names, width = list(self.recall), max(map(len, self.recall))
        starts = [f"{number:>3} {name:<{width}} {self.recall[name]!s:<28}" for number, name in enumerate(names, 1)]
        heading = f"{'':>3} {'class':<{width}} {'recall':<28}"

        if len(names) > _WIDEST_MATRIX:
            rows = [
                [f"{other} {count}" for other, count in self.confusion[name].items() if other != name] for name in names
            ]
            return [
                f"{heading} taken for",
                *(f"{start} {', '.join(row)}" for start, row in zip(starts, rows, strict=True)),
            ]

        lines = [heading + "".join(f"{number:>4}" for number in range(1, len(names) + 1)) + " other"]
        for start, name in zip(starts, names, strict=True):
            counts = [self.confusion[name].get(other, 0) for other in names]
            others = self.recall[name].total - sum(counts)
            lines.append(start + "".join(f"{count or '.':>4}" for count in counts) + f"{others or '.':>6}")
        return lines

    def __str__(self) -> str:
        lines = [f"Scored {self.rows}.", "", *self._systems()] if self.replies else []
        if self.predictions:
            lines += [
                f"No score for {len(self.predictions):,} rows without an answer. Their predictions are for submission."
            ]
        if self.recall:
            lines += ["", *self._classes()]

        parsed = [each for each in self.misjudged if each.read_as is not None]
        for title, replies in {"Misjudged": parsed, "Unparsed": self.unparsed}.items():
            if replies:
                more = f", of which the first {_SHOWN}" if len(replies) > _SHOWN else ""
                lines += ["", f"{title}: {len(replies)}{more}"]
                lines += [
                    f"  {each.file}: {each.reply[:70]!r}, not {each.expected[:70]!r}" for each in replies[:_SHOWN]
                ]
        return "\n".join(line.rstrip() for line in lines)
