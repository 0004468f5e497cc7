"""An evaluation as files: JSON, a table, and one HTML page that needs nothing else."""

import base64
import json
from collections.abc import Sequence
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from midilm.judging.report import MEASURES, Evaluation
from moe_core.figures import save_figure
from moe_core.text_tables import escape_markdown

# Shares are drawn as they are. The others have no top, so each is drawn against the best system's.
_SHARES = {"tb": "TB", "tbt": "TBT", "ck": "CK", "ckd": "CKD", "ct": "CT", "precision": "precision", "recall": "recall"}
_OPEN_ENDED = {"cr": "CR", "clap": "CLAP", "clamp3": "CLaMP 3"}
_WITHOUT_CAPTIONS = ("notes_per_bar", "voices", "in_key")

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d1e22; background: #fff }
body { max-width: 1500px; margin: 24px auto; padding: 0 20px }
div { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 4px 18px 4px 0; border-bottom: 1px solid #dedcd4 }
p { color: #66686f; margin: 6px 0 } img { max-width: 100% }
"""


def radar(evaluation: Evaluation) -> Any:
    """A matplotlib figure, with a closed line for each system that has all the measures of the first."""
    from matplotlib.figure import Figure

    means = {name: {key: each.mean for key, each in own.scores.items()} for name, own in evaluation.systems.items()}
    first = next(iter(means.values()))
    labels = {key: label for key, label in (_SHARES | _OPEN_ENDED).items() if key in first}
    if len(labels) < 3:
        labels |= {key: MEASURES[key] for key in _WITHOUT_CAPTIONS if key in first}
    tops = {key: 1 if key in _SHARES else max(1e-9, *(each.get(key, 0) for each in means.values())) for key in labels}

    figure = Figure((7.5, 6), layout="constrained")
    axes: Any = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    angles, keys = np.linspace(0, 2 * np.pi, len(labels) + 1), [*labels, next(iter(labels))]
    for name, own in means.items():
        radii = [max(0, own[key]) / tops[key] if key in own else np.nan for key in keys]
        axes.plot(angles, radii, marker="o", markersize=4, label=f" {name}".replace("$", r"\$"))
    if evaluation.commonest:
        axes.plot(
            angles, [evaluation.commonest.get(key, np.nan) for key in keys], ":", color="0.4", label=" the commonest"
        )

    axes.set_xticks(
        angles[:-1],
        [label if key in _SHARES else f"{label}, against\nthe best ({tops[key]:.2f})" for key, label in labels.items()],
    )
    axes.tick_params("x", pad=24)
    axes.set_ylim(0, 1.05)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<div><table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table></div>"


def report_html(evaluation: Evaluation) -> str:
    save_figure(radar(evaluation), picture := BytesIO())
    encoded = base64.b64encode(picture.getvalue()).decode()
    parts = [
        f"<h1>Evaluation on {evaluation.captions:,} captions</h1>",
        f'<img alt="radar chart of the table below" src="data:image/png;base64,{encoded}">',
        _table(*evaluation.table()),
        *(f"<p>{escape(note)}</p>" for note in evaluation.notes()),
    ]
    if passages := [[name, *each.values()] for name, own in evaluation.systems.items() for each in own.passages]:
        header = ["system", "file", "notes", "bars", "from bar", "also in"]
        parts += ["<h2>The longest passages shared with the training set</h2>", _table(header, passages)]
    if evaluation.skipped:
        parts += ["<h2>Left out</h2>", _table(["what", "why"], list(evaluation.skipped.items()))]

    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Evaluation</title>'
    return (
        f'<!doctype html><html lang="en"><head>{head}<style>{_STYLE}</style></head><body>{"".join(parts)}</body></html>'
    )


def save_report(evaluation: Evaluation, folder: Path) -> None:
    texts = {"results.json": json.dumps(evaluation.as_dict(), indent=1), "results.md": escape_markdown(str(evaluation))}
    for name, text in (texts | {"report.html": report_html(evaluation)}).items():
        (folder / name).write_text(text + "\n", "utf-8", errors="replace")
