"""What matplotlib figures share."""

import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np


def heat_map(title: str, table: Any, cells: Any, rows: list[str], columns: list[str], **colours: Any) -> Any:
    """A figure of a table's numbers as colours, with the texts in `cells` written on them."""
    from matplotlib.figure import Figure

    size = 0.3 + 0.085 * max(len(line) for cell in np.ravel(cells) for line in cell.split("\n"))
    figure = Figure((max(6, 2 + size * len(columns)), 2 + 0.75 * size * len(rows)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(table, aspect="auto", **colours)

    # A dollar sign in a label is not mathematics.
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, columns)) > 7 else {}
    axes.set_xticks(range(len(columns)), columns, parse_math=False, **slanted)
    axes.set_yticks(range(len(rows)), rows, parse_math=False)
    axes.set_xticks(np.arange(len(columns)) + 0.5, minor=True)
    axes.set_yticks(np.arange(len(rows)) + 0.5, minor=True)
    axes.grid(which="minor", color="0.88")
    axes.tick_params(which="minor", length=0)
    axes.set_title(title, fontsize=11)
    for (row, column), cell in np.ndenumerate(cells):
        is_dark = np.mean(image.cmap(image.norm(table[row][column]))[:3]) < 0.5
        axes.text(column, row, cell, ha="center", va="center", fontsize=9, color="white" if is_dark else "black")
    return figure


def save_figure(figure: Any, path: Path | IO[bytes]) -> None:
    """The default font has no letters for some scripts. It shows boxes for those, which says enough."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(path, dpi=120)
