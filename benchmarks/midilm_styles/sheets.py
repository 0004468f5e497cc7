"""Draw contact sheets of the MIDI files in DIRECTORY: a piano roll over a drum grid for each song."""

import argparse
import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from mido import MidiFile

from midilm.files.reading import read_piece
from midilm.music.instruments import INSTRUMENTS
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, Piece

_SONGS_PER_SHEET = 10
_COLUMN_COUNT = 2

# General MIDI keys, from the bottom row of a grid up. One more row has all other keys.
_DRUM_ROWS = {
    "kick": (35, 36),
    "snare": (37, 38, 39, 40),
    "toms": (41, 43, 45, 47, 48, 50),
    "hat": (42, 44),
    "open hat": (46,),
    "ride": (51, 53, 59),
    "crash": (49, 52, 55, 57),
    "latin": (*range(60, 69), 73, 74, 75),
}


def _read_prompt(path: Path) -> str:
    texts = (message.text for message in MidiFile(path).tracks[0] if message.type == "text")
    return next((text.removeprefix("prompt: ") for text in texts if text.startswith("prompt: ")), "")


def _draw_bar_lines(axes: Any, piece: Piece) -> None:
    axes.vlines(piece.bar_lines, 0, 1, "0.6", lw=0.6, zorder=0, transform=axes.get_xaxis_transform())
    axes.set(xlim=(-STEPS_PER_QUARTER / 4, piece.bar_lines[-1]), xticks=[])
    axes.tick_params(labelsize=7)


def _draw_piano_roll(axes: Any, piece: Piece) -> None:
    for track, program in enumerate(piece.programs):
        if program != DRUMS:
            notes = piece.notes[piece.notes["track"] == track]
            ends = notes["start"] + 0.9 * notes["duration"]
            axes.hlines(notes["pitch"], notes["start"], ends, f"C{track}", lw=2, label=INSTRUMENTS[program].name)
    if piece.pitched.any():
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=7, frameon=False, handlelength=1)
    _draw_bar_lines(axes, piece)


def _draw_drum_grid(axes: Any, piece: Piece) -> None:
    notes = piece.notes[~piece.pitched]
    rows = np.full(len(notes), len(_DRUM_ROWS))
    for row, pitches in enumerate(_DRUM_ROWS.values()):
        rows[np.isin(notes["pitch"], pitches)] = row
    beats = np.arange(0, piece.bar_lines[-1], STEPS_PER_QUARTER)
    axes.vlines(beats, -1, len(_DRUM_ROWS) + 1, "0.9", lw=0.6, zorder=0)
    axes.scatter(notes["start"], rows, s=4 + notes["velocity"] / 8, c="black", marker="s", linewidths=0)
    axes.set_yticks(range(len(_DRUM_ROWS) + 1), [*_DRUM_ROWS, "other"])
    axes.set_ylim(-0.6, len(_DRUM_ROWS) + 0.6)
    _draw_bar_lines(axes, piece)


def draw_sheet(paths: list[Path], grid_bar_count: int) -> Figure:
    """Draw each whole song's pitched notes, and the drums of its `grid_bar_count` middle bars."""
    row_count = math.ceil(len(paths) / _COLUMN_COUNT)
    figure = Figure(figsize=(20, 3.4 * row_count))
    cells = figure.add_gridspec(
        row_count, _COLUMN_COUNT, left=0.035, right=0.93, top=1 - 0.1 / row_count, bottom=0.01, wspace=0.24, hspace=0.14
    )
    for path, cell in zip(paths, cells, strict=False):
        piece = read_piece(path)
        roll_axes, grid_axes = cell.subgridspec(2, 1, height_ratios=[5, 3], hspace=0.05).subplots()
        title = f"{path.stem}, {piece.tempos['bpm'][0]:.0f} BPM, {piece.meter_at(0)}: {_read_prompt(path)}"
        roll_axes.set_title(textwrap.shorten(title, 100), fontsize=11, loc="left", parse_math=False)
        _draw_piano_roll(roll_axes, piece)

        first_bar = max(0, (len(piece.bars) - grid_bar_count) // 2)
        end_bar = min(len(piece.bars), first_bar + grid_bar_count)
        _draw_drum_grid(grid_axes, piece.excerpt(first_bar, end_bar))
        grid_axes.text(1.01, 0.5, f"drums,\nbars {first_bar + 1}-{end_bar}", fontsize=7, transform=grid_axes.transAxes)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--count", type=int, default=40, help="only the first COUNT songs")
    parser.add_argument("--grid-bars", type=int, default=8, help="how many bars each drum grid shows")
    arguments = parser.parse_args()

    paths = sorted(arguments.directory.glob("*.mid"))[: arguments.count]
    if not paths:
        parser.error(f"{arguments.directory} has no .mid files.")
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(paths), _SONGS_PER_SHEET):
        output_path = arguments.output_directory / f"{arguments.directory.resolve().name}-{start:03d}.png"
        draw_sheet(paths[start : start + _SONGS_PER_SHEET], arguments.grid_bars).savefig(output_path, dpi=90)
        print(output_path)


if __name__ == "__main__":
    main()
