"""Evaluations and analyses as a folder of JSON and figures."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from audio_moe_adapter.judging.analysis import Analysis
from audio_moe_adapter.judging.report import Evaluation
from moe_core.errors import require_modules
from moe_core.figures import heat_map, save_figure
from moe_core.files import PathLike, atomic_output, fresh_path, require_free, user_path


def check_folder(folder: PathLike) -> None:
    """Fail before the work whose results are to go there."""
    require_modules("Drawing", "matplotlib")
    require_free(user_path(folder))


def _draw_confusion(result: Evaluation, folder: Path) -> None:
    rows = list(result.confusion)
    columns = list(dict.fromkeys([*rows, *(name for row in result.confusion.values() for name in row)]))
    counts = np.array([[result.confusion[row].get(column, 0) for column in columns] for row in rows])
    cells, shares = np.where(counts > 0, counts.astype(str), ""), counts / counts.sum(1, keepdims=True)
    title = "What each class (row) was taken for"
    save_figure(heat_map(title, shares, cells, rows, columns, cmap="Blues", vmin=0, vmax=1), folder / "confusion.png")


def _draw_analysis(result: Analysis, folder: Path) -> None:
    names = ["activation", "cosine", "influence"][result.activation is None :]
    for name, (title, (estimate, columns, style)) in zip(names, result.tables().items(), strict=True):
        cells = np.vectorize(f"{{:{style}}}\n± {{:{style}}}".format)(estimate.mean, estimate.error)
        reach = np.abs(estimate.mean).max() or 1.0
        colours = {"cmap": "RdBu" if name == "cosine" else "RdBu_r", "vmin": -reach, "vmax": reach}
        colours = {"cmap": "Blues", "vmin": 0, "vmax": 1} if name == "activation" else colours
        figure = heat_map(f"{title}\n(mean ± standard error)", estimate.mean, cells, result.domains, columns, **colours)
        save_figure(figure, folder / f"{name}.png")


def save_predictions(result: Evaluation) -> Path:
    """Write `result.predictions` to a JSON file with an unused name in the working directory."""
    path = fresh_path(Path("predictions.json"))
    with atomic_output(path) as partial:
        partial.write_text(json.dumps(result.predictions, indent=1), "utf-8")
    return path


def save_results(result: Evaluation | Analysis, folder: PathLike) -> Path:
    """Write `results.json`, the figures and any `predictions.json` into a new folder."""
    check_folder(folder)
    with atomic_output(user_path(folder)) as partial:
        partial.mkdir()
        (partial / "results.json").write_text(json.dumps(asdict(result), indent=1), "utf-8")
        if isinstance(result, Evaluation) and result.predictions:
            (partial / "predictions.json").write_text(json.dumps(result.predictions, indent=1), "utf-8")
        if isinstance(result, Analysis):
            _draw_analysis(result, partial)
        elif result.confusion:
            _draw_confusion(result, partial)
    return user_path(folder)
