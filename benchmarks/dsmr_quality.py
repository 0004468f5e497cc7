"""Whether a dsmr model beats counting, goes on as its prompt went, and plays five minutes of its own.

    python benchmarks/dsmr_quality.py PREPARED PERFORMANCES FILE... [--parts PART...] [--model M] [--set top_p=0.9]

PREPARED is what the model was trained from, and PERFORMANCES prepared real playing, whose train split the 5-gram
counts. The FILEs are performances that neither has seen.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from breakdowns import tally
from ngram import ngram_loss

import dsmr
from dsmr.data.preparing import ARRAYS
from dsmr.notes import Notes, chord_numbers, for_piano, keys_of, notes_of_score, read_notes
from dsmr.tokens import vocabulary
from dsmr.tokens.encoding import encode
from midilm.judging.copying import longest_passages
from midilm.music import piece as pieces
from midilm.music.keys import KEY_PROFILES, Key
from moe_core.corpus.prepared import PreparedData
from moe_core.training.settings import parse_assignments

SECONDS = 30


@dataclass(frozen=True)
class Trial:
    pianist: dsmr.Pianist
    prepared: Path
    performances: Path
    real: list[Notes]
    sampling: dict[str, Any]


def training_notes(folder: Path) -> list[Notes]:
    data = PreparedData(folder, ARRAYS)
    found = (for_piano(data.arrays(each)["performances"]) for each in data.records if each.split == "train")
    return [notes for notes in found if len(keys_of(notes))]


def counting(trial: Trial) -> None:
    """To set beside `dsmr evaluate` on the same files."""
    nats = ngram_loss([*map(encode, training_notes(trial.performances))], [*map(encode, trial.real)], vocabulary.SIZE)
    print(f"a 5-gram: {nats / sum(len(keys_of(each)) for each in trial.real):.2f} nats per note")


def between(notes: Notes, first: float, end: float) -> Notes:
    return notes[(notes["start"] >= first) & (notes["start"] < end)]


def key_of(keys: Notes) -> Key:
    times = np.bincount(keys["key"] % 12, (keys["end"] - keys["start"]).clip(0.1, 2), 12)
    minor, tonic = divmod(int((KEY_PROFILES @ times).argmax()), 12)
    return Key.on(tonic, bool(minor))


def likeness(before: Notes, after: Notes) -> list[bool]:
    """A neighbouring key has a signature within one sharp or flat, or the same tonic."""
    (before, one), (after, other) = ((keys_of(each), key_of(keys_of(each))) for each in (before, after))
    ratios = len(after) / len(before), after["velocity"].mean() / before["velocity"].mean()
    is_near = (one.sharps - other.sharps) % 12 in (11, 0, 1) or one.tonic == other.tonic
    return [is_near, *(abs(ratio - 1) <= 0.3 for ratio in ratios)]


def continuing(trial: Trial) -> None:
    """Thirty seconds after each of three prompts from a piece, against the prompt's last thirty."""
    ours, theirs = [], []
    for notes, start in ((each, start) for each in trial.real for start in (0, 60, 120)):
        prompt, sequel = (between(notes, start + n * SECONDS, start + (n + 1) * SECONDS) for n in (0, 1))
        if start + 2 * SECONDS < notes["start"][-1] and min(len(keys_of(prompt)), len(keys_of(sequel))) > 20:
            prompt["end"] = prompt["end"].clip(max=start + SECONDS + 0.2)
            longer = trial.pianist.continue_(
                dsmr.Performance.from_notes(prompt), SECONDS + 15, seed=len(ours), **trial.sampling
            )
            join = longer.facts["joins_at"]
            ours.append(likeness(prompt, between(notes_of_score(longer.to_score()), join, join + SECONDS)))
            theirs.append(likeness(prompt, sequel))

    for name, marks in {"the model": ours, "the pianist": theirs}.items():
        key, density, loudness = np.mean(marks, 0)
        print(
            f"{name}, {len(marks)} prompts: key {key:.0%}; within 30%: density {density:.0%}, loudness {loudness:.0%}"
        )


def as_line(notes: Notes) -> tuple[pieces.Piece, Any]:
    """A piece with a chord in each bar, so that copies are found whatever their timing, and each chord's second."""
    keys = keys_of(notes)
    line = np.zeros(len(keys), pieces.NOTE)
    line["start"], line["pitch"] = chord_numbers(keys), keys["key"]
    bars = np.ones(line["start"][-1] + 1, pieces.BAR)
    return pieces.Piece(line, bars, np.zeros(1, pieces.TEMPO), (0,)), keys["start"][
        np.diff(line["start"], prepend=-1) > 0
    ]


def stamina(trial: Trial) -> None:
    """Five minutes after each piece's first thirty seconds, beside the pieces themselves."""
    prompts = [dsmr.Performance.from_notes(between(each, 0, SECONDS)) for each in trial.real]
    played = [trial.pianist.continue_(each, 300, seed=n, **trial.sampling) for n, each in enumerate(prompts)]
    print("the model:", tally(each.to_score() for each in played))
    print("the pianists:", tally(dsmr.Performance.from_notes(between(each, 0, 330)).to_score() for each in trial.real))

    own = [between(notes_of_score(each.to_score()), each.facts["joins_at"], np.inf) for each in played]
    for name, sides in {"the model": own, "the pianists": [between(each, SECONDS, 330) for each in trial.real]}.items():
        rates = [np.median([len(keys_of(between(each, n, n + 60))) / 60 for each in sides]) for n in range(30, 300, 60)]
        print(f"{name}, notes a second by minute: {np.round(rates, 1)}")

    lines, times = zip(*map(as_line, own), strict=True)
    found = longest_passages(lines, (("", as_line(each)[0]) for each in training_notes(trial.prepared)))
    seconds = [np.ptp(at[each.bar - 1 :][: each.notes]) if each else 0 for each, at in zip(found, times, strict=True)]
    copies = sum(each > 20 for each in seconds)
    print(f"{copies} of {len(seconds)} share over 20 s with training; at most {max(seconds):.1f}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (counting, continuing, stamina)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("prepared", "performances"):
        parser.add_argument(name, type=Path)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--model", default="starter")
    parser.add_argument("--set", action="append", default=[], help="temperature or top_p")
    given = parser.parse_args()

    real = [read_notes(each) for each in given.files]
    for part in given.parts:
        print(f"\n{part}", flush=True)
        parts[part](
            Trial(dsmr.load(given.model), given.prepared, given.performances, real, parse_assignments(given.set))
        )
