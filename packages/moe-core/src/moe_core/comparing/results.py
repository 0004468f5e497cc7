"""A comparison's scores: as data, as a table and as a plot."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from moe_core.comparing.plan import Plan
from moe_core.figures import save_figure
from moe_core.files import atomic_output
from moe_core.statistics import Mean, p_note, p_text
from moe_core.text_tables import escape_markdown, table_text

SCORES_FILE = "scores.json"

_PANELS_IN_A_ROW = 4


@dataclass(frozen=True)
class Comparison:
    """`scores` has each measure's mean over the seeds, by variant. `p` is Welch's test against the first variant."""

    study: str
    seeds: dict[str, int]
    scores: dict[str, dict[str, Mean]]
    p: dict[str, dict[str, float | None]]
    unfinished: list[str]

    def __str__(self) -> str:
        def cell(measure: str, variant: str) -> str:
            mean = self.scores[measure].get(variant)
            return f"{mean}{p_text(self.p[measure].get(variant))}" if mean else ""

        rows = [[measure, *(cell(measure, variant) for variant in self.seeds)] for measure in self.scores]
        table = table_text([self.study, *self.seeds], [["seeds", *map(str, self.seeds.values())], *rows])
        tested = p_note((each for own in self.p.values() for each in own.values()), next(iter(self.seeds)))
        return f"{table}\n\nMeans ± 95% intervals over the seeds.{tested}"

    def figure(self) -> Any:
        """A panel for each measure, with a dot for each seed, and the mean with its interval."""
        from matplotlib.figure import Figure

        rows, names = -(-max(1, len(self.scores)) // _PANELS_IN_A_ROW), list(self.seeds)
        figure = Figure((13, rows * (1.1 + 0.3 * len(names))), layout="constrained")
        panels = list(figure.subplots(rows, _PANELS_IN_A_ROW, sharey=True, squeeze=False).flat)

        for axes, (measure, means) in zip(panels, self.scores.items(), strict=False):
            for variant, mean in means.items():
                place = names.index(variant)
                axes.errorbar(mean.mean, place, xerr=mean.margin, fmt="|", color="#3452c9", markersize=12)
                axes.plot(mean.values, [place] * len(mean.values), "o", color="#1d1e22", markersize=3.5)
            axes.set_title(measure, fontsize=10, parse_math=False)
            axes.set_yticks(range(len(names)), names)
            axes.set_ylim(len(names) - 0.5, -0.5)
            axes.locator_params("x", nbins=3)
            axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-3, 6))
            axes.grid(color="0.92")
        for axes in panels[len(self.scores) :]:
            axes.remove()
        return figure

    def save(self, folder: Path) -> None:
        """Write results.json, results.md and results.png, in place of any from fewer runs."""
        texts = {"results.json": json.dumps(asdict(self), indent=1), "results.md": escape_markdown(str(self))}
        for name, text in texts.items():
            with atomic_output(folder / name, force=True) as partial:
                partial.write_text(text + "\n", "utf-8")
        with atomic_output(folder / "results.png", force=True) as partial:
            save_figure(self.figure(), partial)


def gather(plan: Plan, folder: Path) -> Comparison:
    """The scores of the runs that have finished."""
    files = {run: run.folder(folder) / SCORES_FILE for run in plan.runs}
    finished = {run: json.loads(path.read_text("utf-8")) for run, path in files.items() if path.exists()}
    by_variant = {name: [each for run, each in finished.items() if run.variant == name] for name in plan.variants}

    scores, p, first = {}, {}, next(iter(plan.variants))
    for measure in dict.fromkeys(name for each in finished.values() for name in each):
        means = {name: Mean.of(each.get(measure) for each in runs) for name, runs in by_variant.items()}
        if measured := {name: mean for name, mean in means.items() if mean}:
            others = measured.keys() - {first} if first in measured else set()
            scores[measure] = measured
            p[measure] = {name: mean.p_against(measured[first]) for name, mean in measured.items() if name in others}

    seeds = {name: len(runs) for name, runs in by_variant.items()}
    return Comparison(plan.study, seeds, scores, p, [str(run) for run in plan.runs if run not in finished])
