"""Ratings as a file of JSON Lines that only grows, and the mean opinion scores in it."""

import json
import os
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal, get_args

from moe_core import InputError
from moe_core.errors import require_modules
from moe_core.files import PathLike, read_text, user_path
from moe_core.statistics import Mean, p_note, p_text
from moe_core.text_tables import table_text

Criterion = Literal["musicality", "coherence", "relevance"]
CRITERIA = get_args(Criterion)
SCALE = range(1, 6)


@dataclass(frozen=True)
class Rating:
    listener: str
    system: str
    caption: str
    criterion: str
    score: int


def store(rating: Rating, path: Path) -> None:
    """Add one line, and see that it is on the disk."""
    with path.open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        # A line that a crash or an editor left unended must not swallow this one.
        start = b"" if file.read() in (b"", b"\n") else b"\n"
        file.write(start + json.dumps(asdict(rating)).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read_ratings(*paths: PathLike) -> list[Rating]:
    """Where a listener rated one thing twice, the later rating counts."""
    latest = {}
    for path in paths:
        for number, line in enumerate(read_text(user_path(path)).splitlines(), 1):
            try:
                if line.strip():
                    rating = Rating(**json.loads(line))
                    SCALE.index(rating.score), CRITERIA.index(rating.criterion)
                    latest[rating.listener, rating.system, rating.caption, rating.criterion] = rating
            except (ValueError, TypeError):
                raise InputError(f"{path}, line {number}: this is not a rating. Mend or remove that line.") from None
    return list(latest.values())


@dataclass(frozen=True)
class Opinions:
    """`scores` has, by criterion and system, the mean of the listeners' means. `p` is Welch's, against the first."""

    listeners: int
    ratings: int
    scores: dict[str, dict[str, Mean]]
    p: dict[str, dict[str, float | None]]

    def __str__(self) -> str:
        systems = list(self.scores["MOS"])
        rows = [
            [name, *(f"{means[each]}{p_text(self.p[name].get(each))}" if each in means else "" for each in systems)]
            for name, means in self.scores.items()
        ]
        rows.append(["listeners", *(str(len(each.values)) for each in self.scores["MOS"].values())])
        tested = p_note((each for own in self.p.values() for each in own.values()), systems[0])
        method = f"Means ± 95% intervals over the listeners. Ratings: {self.ratings:,}.{tested}"
        return f"{table_text(['', *systems], rows)}\n\n{method}"


def mos(*paths: PathLike) -> Opinions:
    """The mean opinion scores in these files of ratings."""
    require_modules("Scoring opinions", "scipy")
    if not (ratings := read_ratings(*paths)):
        raise InputError("There are no ratings yet. Collect some with: midilm listen")

    given: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rating in ratings:
        for name in ("MOS", rating.criterion):
            given[name, rating.system][rating.listener].append(rating.score)

    systems, scores, p = sorted({each.system for each in ratings}), {}, {}
    for name in ("MOS", *CRITERIA):
        means = {each: mean for each in systems if (mean := Mean.of(map(fmean, given[name, each].values())))}
        others = systems[1:] if systems[0] in means else []
        scores[name], p[name] = (
            means,
            {each: means[each].p_against(means[systems[0]]) for each in others if each in means},
        )
    return Opinions(len({each.listener for each in ratings}), len(ratings), scores, p)
