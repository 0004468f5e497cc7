"""The paper's TB, CT and CK for songs generated with `free=True` from MidiCaps captions.

The corpus has MidiCaps' captions without its label columns. A label is therefore the one that the caption spells
out, and otherwise that of the real file: its first tempo, its first metre, and its key by music21.
"""

import re
from pathlib import Path

from joblib import Memory
from rates import format_rate
from suites import Case, find_songs

from midilm.files.reading import read_piece
from midilm.judging.captions import Caption
from midilm.judging.marks import Answer, commonest_answer, key_by_music21, mark
from midilm.music.keys import Key
from midilm.music.piece import Meter
from midilm.text.stated_key import key_named

_TEMPO = re.compile(r"(\d+(?:\.\d+)?)[ -]?(?:bpm|beats per minute)", re.IGNORECASE)
_METER = re.compile(r"\b(\d+)/(\d+)\b")
_KEY = re.compile(r"\b[A-G][b#]? (?:major|minor)\b")


def _analyze_key(path: Path, contents: bytes) -> Key | None:
    """`contents` is only part of the cache key."""
    return key_by_music21(path)


def _find_key(path: Path, cache: Memory) -> Key | None:
    return cache.cache(_analyze_key)(path, path.read_bytes())


def read_labels(case: Case, cache: Memory) -> Caption:
    real_path = Path(case.label)
    real = Answer.of(read_piece(real_path), None)
    tempo = _TEMPO.search(case.prompt)
    meter = _METER.search(case.prompt)
    key = _KEY.search(case.prompt)
    return Caption(
        number=0,
        text=case.prompt,
        key=key_named(key[0]) if key else _find_key(real_path, cache),
        tempo=float(tempo[1]) if tempo else real.tempo,
        meter=Meter(int(meter[1]), int(meter[2])) if meter else real.meter,
    )


def report_midicaps(directory: Path, split: str, cache: Memory) -> None:
    songs = find_songs(directory, split, "midicaps")
    captions = [read_labels(case, cache) for case, _ in songs]
    systems = {
        "generated songs": [Answer.of(read_piece(path), _find_key(path, cache)) for _, path in songs],
        "always the most common label": [commonest_answer(captions)] * len(captions),
    }
    for name, answers in systems.items():
        all_marks = [mark(answer, caption) for answer, caption in zip(answers, captions, strict=True)]
        numeric = [marks for marks, caption in zip(all_marks, captions, strict=True) if _TEMPO.search(caption.text)]
        for subset, rows in ("all captions", all_marks), ("captions with a tempo number", numeric):
            print(f"{name}, {subset}")
            for metric in "tb", "ct", "ck":
                print(f"  {metric.upper()}: {format_rate(marks[metric] for marks in rows if metric in marks)}")
