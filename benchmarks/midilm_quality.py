"""Whether a midilm model follows mood words, and whether its scores have the statistics of real ones.

    python benchmarks/midilm_quality.py PREPARED [PART...] --model M [--split validation] [--set top_p=0.9]

PREPARED is what the model was trained from. Tune on the validation split, which also has wordings of its own.
"""

import argparse
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import numpy as np
from habits import habits

import midilm
from midilm.data.preparing import ARRAYS, stored_piece
from midilm.judging.realism import plain_figures
from midilm.music.description import describe_piece
from midilm.music.instruments import INSTRUMENTS
from midilm.music.keys import find_key
from midilm.music.piece import DRUMS, Piece
from midilm.text.captions import listing
from moe_core.corpus.prepared import PreparedData
from moe_core.training.settings import parse_assignments

BARS = 16

# Two pieces of a kind, or two songs for a prompt, often differ by half their notes. So a kind needs some pieces, and
# all of them are used, up to the number of songs.
FEWEST_PIECES, SONGS_PER_KIND = 16, 96

BANDS = [(0,), (0, 42), (73, 46), (40, 41, 42), (24,), (56, 57, 58), (27, 33, DRUMS), (4, 32, 65), (71, 0), (19,)]

OPPOSITES = tomllib.loads(Path(__file__).with_name("opposites.toml").read_text())


@dataclass(frozen=True)
class Trial:
    composer: midilm.Composer
    data: PreparedData
    split: str
    sampling: dict[str, Any]

    def songs(self, prompts: list[str], **options: Any) -> list[midilm.Song]:
        return self.composer.generate(prompts, seed=0, **self.sampling, **options)

    def real(self, count: int | None, is_wanted: Any) -> list[tuple[str, Piece]]:
        """Scores of the split with their genres, drawn as training weighs them."""
        records = [each for each in self.data.records if each.split == self.split and "genre" in each.metadata]
        records = [record for record in records if record.metadata.get("corpus", "open") == "open"]
        pieces = [(each, stored_piece(self.data, each)) for each in records]
        pieces = [(record, piece) for record, piece in pieces if piece.pitched.any() and is_wanted(piece)]
        random = Random(0)
        pieces.sort(key=lambda each: random.expovariate(each[0].weight))
        return [(record.metadata["genre"].split(";")[0], piece) for record, piece in pieces[:count]]


def names(programs: tuple[int, ...]) -> str:
    return listing([INSTRUMENTS[program].name for program in programs])


def words(trial: Trial) -> None:
    """Opposite words with one seed. The second should have quicker onsets, major for minor, or more notes."""
    measures = {
        "calm against energetic": lambda piece: len(np.unique(piece.notes["start"])) / piece.seconds,
        "sad against happy": lambda piece: not find_key(piece.notes[piece.pitched]).minor,
        "sparse against dense": lambda piece: len(piece.notes) / piece.bar_lines[-1],
    }
    for name, sides in OPPOSITES[trial.split].items():
        prompts = ([f"{word} music for {names(band)}" for word in side.split(", ") for band in BANDS] for side in sides)
        measure = measures[name.partition(",")[0]]
        first, second = ([measure(song.piece) for song in trial.songs(each, bars=8)] for each in prompts)
        print(f"{name}: the expected difference in {np.less(first, second).sum()} of {len(first)} pairs")


def figures_of(piece: Piece) -> dict[str, Any]:
    compression = midilm.compression_ratio(piece.notes["start"], piece.notes["pitch"])
    return {"compression": compression} | plain_figures(piece) | habits(piece)


def like(genre: str, piece: Piece) -> str:
    facts, players = describe_piece(piece), names(tuple(sorted(piece.programs, key=piece.programs.index)))
    return f"Genre: {genre}. Players: {players}. {facts.meter}, {facts.tempo:.0f} BPM."


def compare(kind: str, pairs: list[tuple[dict[str, Any], dict[str, Any]]]) -> None:
    means = {name: [fmean(each[side].get(name) or 0 for each in pairs) for side in (0, 1)] for name in pairs[0][1]}
    cells = (
        f"{name} {ours:.2f} against {theirs:.2f}" + (f" ({ours / theirs - 1:+.0%})" if theirs else "")
        for name, (ours, theirs) in means.items()
    )
    print(f"{kind}: {'; '.join(cells)}", flush=True)


def realism(trial: Trial) -> None:
    """The openings of real pieces, against songs of the same genre, instruments, metre, tempo and length."""
    kinds = defaultdict(list)
    for genre, whole in trial.real(
        None, lambda each: len(each.bars) > BARS + each.note_bars[0] and len(each.programs) <= 8
    ):
        kinds[genre].append(whole.excerpt(whole.note_bars[0], whole.note_bars[0] + BARS).without_silent_tracks())

    pairs = []
    for genre, pieces in (each for each in kinds.items() if len(each[1]) >= FEWEST_PIECES):
        real = list(islice(cycle(pieces), SONGS_PER_KIND))
        made = trial.songs([like(genre, piece) for piece in real], bars=BARS)
        pairs += [(figures_of(song.piece), figures_of(piece)) for song, piece in zip(made, real, strict=True)]
        compare(f"{genre}, {min(len(pieces), SONGS_PER_KIND)} pieces", pairs[-SONGS_PER_KIND:])

    compare("all", pairs)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (words, realism)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prepared", type=Path)
    parser.add_argument("parts", nargs="*", help=" ".join(parts))
    parser.add_argument("--model", required=True)
    parser.add_argument("--split", choices=list(OPPOSITES), default="test")
    parser.add_argument("--set", action="append", default=[], help="temperature, top_p or guidance")
    given = parser.parse_args()

    data = PreparedData(given.prepared, ARRAYS)
    for part in given.parts or parts:
        print(f"\n{part}", flush=True)
        parts[part](Trial(midilm.load(given.model), data, given.split, parse_assignments(given.set)))
