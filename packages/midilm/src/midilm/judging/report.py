"""The result of an evaluation: means, intervals and tests, as data and as a table."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from midilm.judging.captions import Caption
from midilm.judging.marks import Marks, commonest_answer, mark
from midilm.judging.realism import ASPECTS, distances
from midilm.judging.scoring import Judged
from moe_core.statistics import Mean, p_note, p_text
from moe_core.text_tables import table_text

MEASURES = {
    "tb": "TB, tempo bin",
    "tbt": "TBT, or the next bin",
    "ck": "CK, key",
    "ckd": "CKD, or its relative",
    "ct": "CT, metre",
    "precision": "instruments, precision",
    "recall": "instruments, recall",
    "family_precision": "their families, precision",
    "family_recall": "their families, recall",
    "cr": "CR, compression ratio",
    "clap": "CLAP",
    "clamp3": "CLaMP 3",
    "notes_per_bar": "notes per bar",
    "voices": "notes sounding together",
    "in_key": "notes in their own key",
    **{f"{aspect}_distance": f"from real music, {aspect}" for aspect in ASPECTS},
    "shared_notes": "longest shared passage, notes",
    "shared_bars": "the same, in bars",
    "copies": "sharing over 8 bars",
}

_PASSAGES_LISTED = 5


@dataclass(frozen=True)
class SystemScores:
    """`p` is Welch's test against the first system. `passages` are the longest that it shares with the training set.

    `options` are those that a model was told to write with.
    """

    pieces: int
    seeds: int
    scores: dict[str, Mean]
    p: dict[str, float | None]
    passages: list[dict[str, Any]]
    options: dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """`commonest` has the scores of always answering the captions' commonest values. `meters` counts the captions."""

    captions: int
    systems: dict[str, SystemScores]
    commonest: dict[str, float]
    meters: dict[str, int]
    not_measured: dict[str, str]
    skipped: dict[str, str]

    def as_dict(self) -> dict[str, Any]:
        """The first system's name and means, with None for what was not measured, and then everything."""
        name, first = next(iter(self.systems.items()))
        means = {key: first.scores[key].mean if key in first.scores else None for key in MEASURES}
        return means | {"system": name} | asdict(self)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The header, and a row for each measure that some system has."""
        titles = list(MEASURES.items())
        by_meter = [(f"ct {meter}", f"CT in {meter} ({count} of the captions)") for meter, count in self.meters.items()]
        titles[list(MEASURES).index("ct") + 1 : 0] = by_meter
        systems, guessed = self.systems.values(), [self.commonest] if self.commonest else []

        rows = [
            [
                "pieces × seeds",
                *(f"{each.pieces // each.seeds} × {each.seeds}" for each in systems),
                *[""] * len(guessed),
            ]
        ]
        for key, title in titles:
            cells = [f"{each.scores[key]}{p_text(each.p.get(key))}" if key in each.scores else "" for each in systems]
            if any(cells):
                rows.append([title, *cells, *(f"{each[key]:.3f}" if key in each else "" for each in guessed)])
        return ["", *self.systems, *["always the commonest"] * len(guessed)], rows

    def notes(self) -> list[str]:
        method = "Means ± 95% intervals, over the seeds where there are several and otherwise over the captions."
        tested = p_note((each for own in self.systems.values() for each in own.p.values()), next(iter(self.systems)))
        return [method + tested, *(f"{name}: not measured, because {why}." for name, why in self.not_measured.items())]

    def __str__(self) -> str:
        return "\n".join([table_text(*self.table()), "", *self.notes()])


def _means(grouped: Iterable[tuple[Hashable, Marks]]) -> dict[str, Mean]:
    """For each measure, the mean over the groups of each group's mean."""
    values: dict[str, dict[Hashable, list[float]]] = defaultdict(lambda: defaultdict(list))
    for group, marks in grouped:
        for name, value in marks.items():
            if value is not None:
                values[name][group].append(value)
    return {name: mean for name, groups in values.items() if (mean := Mean.of(map(fmean, groups.values())))}


def _by_caption_and_seed(system: Judged, real: Judged | None) -> tuple[dict[str, Mean], dict[str, Mean]]:
    """A system of one seed has nothing by seed. Distances and CLaMP 3 are of a whole sample, and so in both."""
    whole: list[tuple[int, Marks]] = [(seed, {"clamp3": each}) for seed, each in enumerate(system.clamp3)]
    if real and real is not system:
        theirs = [each.profile for each in real.pieces]
        whole += [(seed, distances([each.profile for each in own], theirs)) for seed, own in enumerate(system.samples)]

    by_caption = _means((each.caption, each.marks) for each in system.pieces) | _means(whole)
    by_seed = _means([*((seed, each.marks) for seed, own in enumerate(system.samples) for each in own), *whole])
    return by_caption, by_seed if len(system.samples) > 1 else {}


def _shown(text: str) -> str:
    """Reports are shared, and need not say where their author's folders are."""
    for folder, shown in ((Path.cwd(), ""), (Path.home(), "~/")):
        text = re.sub(rf"(?<!\S){re.escape(f'{folder}{os.sep}')}", shown, text)
    return text


def _passages(system: Judged, songs: Path) -> list[dict[str, Any]]:
    found = [(each.path, each.passage) for each in system.pieces if each.passage]
    return [
        {"file": _shown(str(path.relative_to(songs) if path.is_relative_to(songs) else path))} | asdict(passage)
        for path, passage in sorted(found, key=lambda each: -each[1].bars)[:_PASSAGES_LISTED]
    ]


def summarize(
    captions: Sequence[Caption], judged: Sequence[Judged], real: Judged | None, songs: Path, absent: dict[str, str]
) -> Evaluation:
    """`songs` is the folder that models wrote into, and `absent` has the reason for each thing not measured."""
    means, systems = [_by_caption_and_seed(each, real) for each in judged], {}
    for system, (by_caption, by_seed) in zip(judged, means, strict=True):
        # A test is between like things: the means of seeds if both sides have several, and else those of captions.
        ours, first = (by_seed, means[0][1]) if by_seed and means[0][1] else (by_caption, means[0][0])
        p = {key: mean.p_against(first[key]) for key, mean in ours.items() if key in first and system is not judged[0]}
        counts = len(system.pieces), len(system.samples)
        systems[system.name] = SystemScores(*counts, by_seed or by_caption, p, _passages(system, songs), system.options)

    guess = commonest_answer(captions)
    commonest = {name: each.mean for name, each in _means((each, mark(guess, each)) for each in captions).items()}
    meters = dict(Counter(str(each.meter) for each in captions if each.meter).most_common())
    skipped = {_shown(name): reason for each in judged for name, reason in each.skipped.items()}
    return Evaluation(len(captions), systems, commonest, meters, absent, skipped)
