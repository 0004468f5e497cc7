"""The songs that each benchmark generates. This module does not import midilm, so it works with any version."""

import csv
import os
import tomllib
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

SPLITS = "validation", "test"
BAR_COUNT = 16
LONG_SECONDS = 300
PROMPTS = tomllib.loads(Path(__file__).with_name("prompts.toml").read_text("utf-8"))

# The keyword arguments of `generate` for each suite.
SUITE_OPTIONS: dict[str, dict[str, Any]] = {
    "patterns": {"bars": BAR_COUNT},
    "genres": {"bars": BAR_COUNT},
    "midicaps": {"bars": BAR_COUNT, "free": True, "truncation": True},
    "long": {"seconds": LONG_SECONDS},
}

_SONGS_PER_GENRE = {"validation": 6, "test": 12}
_CAPTION_COUNTS = {"validation": 48, "test": 96}
_SONGS_PER_LONG_PROMPT = {"validation": 2, "test": 3}


@dataclass(frozen=True)
class Case:
    """A prompt. `label` is its pattern, its genre, its MidiCaps file, or "bands" or "scores" for a long song."""

    prompt: str
    label: str
    is_unseen: bool = False


def _list_pattern_cases(split: str) -> list[Case]:
    cases = []
    for (index, frame), is_unseen in product(enumerate(PROMPTS["pattern_frames"][split]), (False, True)):
        for pattern, words in PROMPTS["patterns"].items():
            phrases = words["unseen"][split] if is_unseen else words["trained"]
            cases.append(Case(frame.format(words["genres"][index], phrases[index % len(phrases)]), pattern, is_unseen))
    return cases


def _list_genre_cases(split: str) -> list[Case]:
    frames = PROMPTS["genre_frames"][split]
    rounds = product(range(_SONGS_PER_GENRE[split]), PROMPTS["genres"].items())
    return [Case(frames[index % len(frames)].format(name), genre) for index, (genre, name) in rounds]


def _list_midicaps_cases(split: str) -> list[Case]:
    corpus_directory = Path(os.environ["DATA"], "midi", "band")
    with (corpus_directory / "metadata.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split and row["caption"]]
    rows = Random(0).sample(rows, _CAPTION_COUNTS[split])
    return [Case(row["caption"], str(corpus_directory / row["file_name"])) for row in rows]


def _list_long_cases(split: str) -> list[Case]:
    prompts = PROMPTS["long"][split]
    cases = []
    for index, score_prompt in enumerate(prompts["scores"]):
        cases += [Case(prompt, "bands") for prompt in prompts["bands"][2 * index : 2 * index + 2]]
        cases.append(Case(score_prompt, "scores"))
    return cases * _SONGS_PER_LONG_PROMPT[split]


def list_cases(suite: str, split: str) -> list[Case]:
    """Return the cases in an order that interleaves their labels, so that any prefix is a fair sample."""
    builders = {
        "patterns": _list_pattern_cases,
        "genres": _list_genre_cases,
        "midicaps": _list_midicaps_cases,
        "long": _list_long_cases,
    }
    return builders[suite](split)


def get_song_path(directory: Path, split: str, suite: str, index: int) -> Path:
    return directory / split / suite / f"{index:03d}.mid"


def find_songs(directory: Path, split: str, suite: str) -> list[tuple[Case, Path]]:
    """Return the cases whose songs exist in `directory`, each with its file."""
    cases = list_cases(suite, split)
    paths = [get_song_path(directory, split, suite, index) for index in range(len(cases))]
    return [(case, path) for case, path in zip(cases, paths, strict=True) if path.exists()]
