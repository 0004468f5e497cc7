"""All that is measured of one file alone, for every file of a system."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from midilm.files.reading import read_piece
from midilm.judging.captions import Caption
from midilm.judging.copying import Passage
from midilm.judging.cosiatec import compression_ratio
from midilm.judging.marks import Answer, Marks, key_by_music21, mark
from midilm.judging.realism import Profile, plain_figures, profile
from midilm.judging.systems import System
from midilm.music.piece import Piece
from moe_core import InputError
from moe_core.corpus.parallel import map_files

_MOST_BARS_FOR_MUSIC21 = 3000


@dataclass
class Scored:
    """Checks that need other files add their marks later. `keyless` says why the key has no marks, if it failed."""

    caption: Caption
    path: Path
    piece: Piece
    marks: Marks
    profile: Profile
    keyless: str
    passage: Passage | None = None


def _score(job: tuple[Caption, Path]) -> Scored | str:
    (caption, path), key, keyless = job, None, ""
    try:
        piece = read_piece(path)
    except InputError as reason:
        return str(reason)

    try:
        if caption.key and len(piece.bars) > _MOST_BARS_FOR_MUSIC21:
            raise InputError(f"it has over {_MOST_BARS_FOR_MUSIC21:,} bars, on which music21 would take minutes")
        key = key_by_music21(path) if caption.key else None
    except InputError as reason:
        keyless = str(reason)

    marks = mark(Answer.of(piece, key), replace(caption, key=None) if keyless else caption)
    marks |= {"cr": compression_ratio(piece.notes["start"], piece.notes["pitch"])} | plain_figures(piece)
    return Scored(caption, path, piece, marks, profile(piece), keyless)


@dataclass
class Judged:
    """A system's files that could be read, by seed, and the reason for each other. `clamp3` has a score for a seed."""

    name: str
    samples: list[list[Scored]]
    skipped: dict[str, str]
    options: dict[str, Any]
    clamp3: list[float] = field(default_factory=list)

    @property
    def pieces(self) -> list[Scored]:
        return [each for sample in self.samples for each in sample]


def score_system(system: System) -> Judged:
    jobs = [job for sample in system.samples for job in sample.items()]
    results = dict(zip(jobs, map_files(_score, jobs, f"Scoring {system.name}", chunk=2), strict=True))
    skipped = system.skipped | {str(path): each for (_, path), each in results.items() if isinstance(each, str)}

    found = [[each for job in sample.items() if isinstance(each := results[job], Scored)] for sample in system.samples]
    if not any(found):
        name, reason = next(iter(skipped.items()))
        raise InputError(f"Nothing of {system.name} can be scored. The first, {name}: {reason}.")
    skipped |= {f"the key of {each.path}": each.keyless for sample in found for each in sample if each.keyless}
    return Judged(system.name, [each for each in found if each], skipped, system.options)
