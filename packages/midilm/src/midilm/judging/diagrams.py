"""The figures of `analyze`."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from midilm.music.piece import Array
from moe_core.figures import heat_map

_MAPS_IN_A_ROW = 3


def draw_fingerprints(points: Mapping[str, Array], explained: Sequence[float]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure((8, 6), layout="constrained")
    axes = figure.subplots()
    for kind, places in points.items():
        axes.scatter(places[:, 0], places[:, -1], s=9, alpha=0.6, linewidths=0, label=kind)

    axes.set_title("Each token's router probabilities in all layers", fontsize=11)
    axes.set_xlabel(f"first principal component ({explained[0]:.0%} of the variance)")
    axes.set_ylabel(f"second ({explained[-1]:.0%})")
    figure.legend(loc="outside right upper", markerscale=2.5, frameon=False)
    return figure


def draw_loads(loads: Sequence[Sequence[float]]) -> Any:
    layers = [f"layer {number}" for number in range(1, len(loads) + 1)]
    experts = [str(number) for number in range(1, len(loads[0]) + 1)]
    title = f"Each expert's share of the routed tokens ({1 / len(experts):.1%} is even)"
    return heat_map(title, loads, np.vectorize("{:.1%}".format)(loads), layers, experts, cmap="Blues", vmin=0)


def draw_attention(maps: Array, text_length: int, caption: str) -> Any:
    """`maps` is [layers, queries, keys]. A red line marks where the text ends."""
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    rows, scale = -(-len(maps) // _MAPS_IN_A_ROW), LogNorm(1e-3, 1, clip=True)
    figure = Figure((12, 0.9 + 3.6 * rows), layout="constrained")
    panels = list(figure.subplots(rows, _MAPS_IN_A_ROW, squeeze=False).flat)
    for layer, (axes, weights) in enumerate(zip(panels, maps, strict=False), 1):
        image = axes.imshow(np.maximum(weights, 1e-9), cmap="Blues", norm=scale)
        axes.set_title(f"layer {layer}", fontsize=10)
        for draw in (axes.axvline, axes.axhline):
            draw(text_length - 0.5, color="#b3261e", linewidth=0.9)
    for axes in panels[len(maps) :]:
        axes.remove()

    figure.colorbar(image, ax=panels[: len(maps)], shrink=0.6, label="attention, the mean of the heads")
    figure.suptitle(textwrap.fill(f"“{caption}”", 130, max_lines=2), fontsize=10, parse_math=False)
    figure.supxlabel("attended token: the text, then after the red line the music", fontsize=10)
    figure.supylabel("attending token", fontsize=10)
    return figure
