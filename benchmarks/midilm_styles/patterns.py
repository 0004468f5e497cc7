"""The fraction of songs that have the rhythm pattern that their prompt names."""

import re
from importlib.resources import files
from pathlib import Path

from rates import format_rate
from suites import PROMPTS, Case, find_songs, list_cases

from midilm.files.reading import read_piece
from midilm.music.patterns import find_patterns
from midilm.text.captions import WORDS

# Only after these can a training caption have a title or a composer, and so any word.
_FREE_TEXT_MARKER = re.compile(r",|\b(called|titled|by|like|style)\b")


def _split_words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def _normalize_phrase(text: str) -> str:
    return f" {' '.join(word for word in _split_words(text) if word not in ('a', 'an', 'the'))} "


def check_wording(cases: list[Case], frames: list[str]) -> None:
    """Raise ValueError if a training caption could equal a prompt, or if a case's `is_unseen` is wrong."""
    sources = "text/captions.py", "text/wording.toml", "music/instruments.csv"
    vocabulary = {word for name in sources for word in _split_words((files("midilm") / name).read_text("utf-8"))}
    for frame in frames:
        if vocabulary.issuperset(_split_words(frame)):
            raise ValueError(f"Training captions have every word of the frame {frame!r}.")

    for case in cases:
        if _FREE_TEXT_MARKER.search(case.prompt):
            raise ValueError(f"A training caption with a title or a composer could equal {case.prompt!r}.")
        prompt = _normalize_phrase(case.prompt)
        matches = [phrase for phrase in WORDS["pattern"][case.label] if _normalize_phrase(phrase) in prompt]
        if bool(matches) == case.is_unseen:
            raise ValueError(f"{case.prompt!r} has is_unseen={case.is_unseen} and the trained phrases {matches}.")


def report_patterns(directory: Path, split: str) -> None:
    check_wording(list_cases("patterns", split), PROMPTS["pattern_frames"][split])
    songs = find_songs(directory, split, "patterns")
    results = [(case, case.label in find_patterns(read_piece(path))) for case, path in songs]

    print(f"all: {format_rate(is_hit for _, is_hit in results)}")
    for name, is_unseen in ("trained phrases", False), ("unseen phrases", True):
        print(f"{name}: {format_rate(is_hit for case, is_hit in results if case.is_unseen == is_unseen)}")
    for pattern in PROMPTS["patterns"]:
        print(f"  {pattern}: {format_rate(is_hit for case, is_hit in results if case.label == pattern)}")
