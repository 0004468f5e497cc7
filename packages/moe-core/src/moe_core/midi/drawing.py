"""Piano rolls."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from moe_core.errors import InputError, require_modules
from moe_core.files import PathLike, user_path
from moe_core.midi.pedal import pedal_presses

PICTURE_SUFFIXES = (".png", ".svg")

_DRUM_HIT_QUARTERS = 0.1

# As a share of the picture. A note of less than a pixel would not be drawn at all.
_LEAST_WIDTH = 0.0012


def picture_path(name: PathLike) -> Path:
    """Where a picture of this name is written, if it can be."""
    path = user_path(name)
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(f"{path} is no name for a piano roll. End it in {' or '.join(PICTURE_SUFFIXES)}.")
    require_modules("Drawing", "matplotlib")
    return path


def _mark_bars(score: Any, axes: Any) -> None:
    lines = np.asarray(score.get_downbeats())
    labelled = slice(None, None, 2 ** max(0, (len(lines) // 12).bit_length() - 1))
    axes.vlines(lines, 0, 1, "0.85", lw=0.6, zorder=0, transform=axes.get_xaxis_transform())
    axes.set_xticks(lines[labelled], np.arange(1, len(lines) + 1)[labelled])
    for marker in score.markers[:32]:
        place = {"transform": axes.get_xaxis_transform(), "va": "top", "clip_on": True}
        axes.text(marker.time, 0.99, f" {marker.text[:24]}", weight="bold", parse_math=False, **place)


def draw_piano_roll(score: Any, title: str = "", axes: Any = None, bars: bool = True) -> Any:
    """Draw a symusic score, coloured by track, and return the matplotlib figure. The pedal is a line at the bottom.

    Time is in `bars`, with bar lines, or else in seconds.
    """
    require_modules("Drawing", "matplotlib")
    from matplotlib.figure import Figure
    from matplotlib.ticker import MultipleLocator

    axes = axes or Figure(figsize=(12, 4), layout="constrained").subplots()
    drum_hit = _DRUM_HIT_QUARTERS * (score.ticks_per_quarter if bars else 0.5)
    score = score if bars else score.to("second")

    lines = []
    for index, track in enumerate(score.tracks):
        notes = track.notes.numpy()
        lengths = np.maximum(drum_hit if track.is_drum else notes["duration"], _LEAST_WIDTH * score.end())
        colour = "black" if track.is_drum else f"C{index}"
        lines.append(axes.hlines(notes["pitch"], notes["time"], notes["time"] + 0.92 * lengths, colour, lw=2.5))

        downs, ups = pedal_presses([track], score.end())
        axes.hlines(np.full(len(downs), 0.01), downs, ups, colour, alpha=0.4, transform=axes.get_xaxis_transform())

    if bars:
        _mark_bars(score, axes)
    axes.set(xlabel="bar" if bars else "seconds", ylabel="pitch", xlim=(0, max(1, score.end())))
    axes.yaxis.set_major_locator(MultipleLocator(12))
    axes.yaxis.set_major_formatter(lambda pitch, _: f"C{pitch // 12 - 1:.0f}")

    # A dollar sign in a title or a track's name is not mathematics.
    axes.set_title(textwrap.shorten(title, 90, placeholder=" …"), parse_math=False)
    names = [track.name.lstrip("_") or f"track {index + 1}" for index, track in enumerate(score.tracks)]
    for label in axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
        label.set_parse_math(False)
    return axes.figure
