"""`evaluate`: any models and folders of MIDI, scored on one set of captions as the paper does."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from midilm.composer import Composer, load
from midilm.data.preparing import opened, stored_piece
from midilm.judging.captions import FREE_PROMPTS, Caption, find_table, read_captions, write_captions
from midilm.judging.copying import longest_passages
from midilm.judging.page import save_report
from midilm.judging.report import Evaluation, summarize
from midilm.judging.scoring import Judged, score_system
from midilm.judging.similarity import CLAP, Clamp, Clap
from midilm.judging.systems import System, distinct_names, named_files, system_in, written_by
from moe_core import InputError
from moe_core.corpus.locating import locate
from moe_core.corpus.parallel import with_progress
from moe_core.corpus.sources import entries_beside
from moe_core.decoding.sampling import choose_seed
from moe_core.devices import choose_device
from moe_core.errors import require_modules
from moe_core.files import PathLike, atomic_output, require_free, user_path
from moe_core.midi.rendering import audio_path

Several: TypeAlias = PathLike | Composer | Sequence[PathLike | Composer] | None

SEEDS, CAPTIONS = 10, 96

_MOST_REAL_PIECES = 96
_COPIED_BARS = 8
_FIELDS = {"TB": "tempo", "CK": "key", "CT": "meter", "instruments": "programs"}


def _listed(given: Several) -> list[Any]:
    return [] if given is None else [given] if isinstance(given, str | os.PathLike | Composer) else list(given)


def _at_most(count: int, items: Sequence[Any]) -> list[Any]:
    """Always the same ones, in their order."""
    return [items[index] for index in sorted(Random(0).sample(range(len(items)), min(count, len(items))))]


def _choose(captions: list[Caption], folders: list[System], limit: int | None, has_models: bool) -> list[Caption]:
    """Those that the folders have files for. Without folders, the test split, if the table has one."""
    covered = {caption for system in folders for sample in system.samples for caption in sample}
    chosen = [each for each in captions if (each in covered if folders else each.split == "test")] or captions
    return _at_most(limit or (CAPTIONS if has_models else len(chosen)), chosen)


def _restricted(system: System, chosen: list[Caption], every: list[Caption]) -> System:
    samples = [{each: sample[each] for each in chosen if each in sample} for sample in system.samples]
    missing = [each.number for each in every if not all(each in sample for sample in system.samples)]
    which = f"{len(missing):,} of the {len(every):,} captions for {system.name}, from number {min(missing, default=0)}"
    return System(system.name, samples, system.skipped | ({which: "a file is missing"} if missing else {}))


def _real_music(real: PathLike | None, table: Path, captions: list[Caption], folders: list[System]) -> System | None:
    """A folder of it, or else the files that the table names, unless those are what is being scored."""
    if real is not None:
        paths = _at_most(
            _MOST_REAL_PIECES, [entry.path for entry in entries_beside([user_path(real)], with_tables=False)]
        )
        return System("real music", [{Caption(-number, ""): path for number, path in enumerate(paths, 1)}])

    sample = named_files(table.parent, captions)
    scored = {path.resolve() for system in folders for each in system.samples for path in each.values()}
    return System("real music", [sample]) if sample and scored.isdisjoint(map(Path.resolve, sample.values())) else None


def _check_copies(judged: list[Judged], training: Path) -> None:
    pieces = [each for system in judged for each in system.pieces]
    with opened(training) as data:
        records = [record for record in data.records if record.split == "train"]
        named = ((record.name, stored_piece(data, record)) for record in records)
        passages = longest_passages([each.piece for each in pieces], with_progress(named, "Searching", len(records)))

    for scored, passage in zip(pieces, passages, strict=True):
        notes, bars = (passage.notes, passage.bars) if passage else (0, 0.0)
        scored.passage = passage
        scored.marks |= {"shared_notes": notes, "shared_bars": bars, "copies": bars > _COPIED_BARS}


def _add_clap(judged: list[Judged], name: bool | PathLike, device: str | None) -> None:
    if not name:
        raise InputError("it was not asked for")
    clap = Clap(CLAP if name is True else str(name), choose_device(device))
    pieces = [each for system in judged for each in system.pieces if each.caption.text]
    scores = [clap(each.path, each.caption.text) for each in with_progress(pieces, "Listening", len(pieces))]
    for scored, score in zip(pieces, scores, strict=True):
        scored.marks["clap"] = score


def _add_clamp(judged: list[Judged], clamp: Clamp | None) -> None:
    if not clamp:
        raise InputError("no folder of it was named")
    captioned = [system for system in judged if system.pieces[0].caption.text]
    scores = [[clamp({each.caption: each.path for each in own}) for own in system.samples] for system in captioned]
    for system, own in zip(captioned, scores, strict=True):
        system.clamp3 = own


def _reasons_for_failing(judges: dict[str, Callable[[], None]]) -> dict[str, str]:
    """A judge that cannot be had costs only its own score."""
    reasons = {}
    for name, judge in judges.items():
        try:
            judge()
        except InputError as reason:
            reasons[name] = str(reason).rstrip(".")
    return reasons


def evaluate(
    model: Several = None,
    *,
    midi: Several = None,
    captions: PathLike | None = None,
    output: PathLike | None = None,
    seeds: int = SEEDS,
    seed: int = 0,
    limit: int | None = None,
    free: bool | None = None,
    real: PathLike | None = None,
    training: PathLike | None = None,
    clap: bool | PathLike = False,
    clamp3: PathLike | None = None,
    clamp3_python: PathLike | None = None,
    device: str | None = None,
    dtype: str | None = None,
    **writing: Any,
) -> Evaluation:
    """Score each `model` and each `midi` folder, or else the starter. The first is what the others are tested against.

    A model writes `seeds` songs for each of `limit` captions, both enforced and `free` unless that is given. `writing`
    has its length and sampling. `real` music adds distances, and `training` data a check for copies. `output` is a
    new folder for the results, the report and the songs.
    """
    require_modules("Evaluating", "music21", "scipy", "matplotlib")
    if not 1 <= seeds <= 1000:
        raise InputError(f"The number of seeds is from 1 to 1,000, not {seeds}.")
    if limit is not None and limit < 1:
        raise InputError(f"The limit is at least 1 caption, not {limit}.")
    if midi and captions is None:
        raise InputError("A folder is scored against the captions that it was made for. Give those with --captions.")
    if clap:
        audio_path("sound.wav")
    if output is not None:
        require_free(user_path(output))
    corpus, numbers = locate(training) if training else None, range(choose_seed(seed), seed + seeds)
    clamp = Clamp(user_path(clamp3), user_path(clamp3_python) if clamp3_python else None) if clamp3 else None

    table = FREE_PROMPTS if captions is None else find_table(captions)
    every, paths, models = read_captions(table), _listed(midi), _listed(model)
    if not models and not paths:
        models = [load(None, device, dtype)]
    composers = [each if isinstance(each, Composer) else load(each, device, dtype) for each in models]
    names = distinct_names(
        [*(each.name if isinstance(each, Composer) else str(each) for each in models), *map(str, paths)]
    )

    folders = [system_in(user_path(path), every, name) for path, name in zip(paths, names[len(models) :], strict=True)]
    chosen = _choose(every, folders, limit, bool(models))
    folders, reference = (
        [_restricted(each, chosen, every) for each in folders],
        _real_music(real, table, chosen, folders),
    )

    with ExitStack() as stack:
        place = (
            stack.enter_context(atomic_output(user_path(output)))
            if output
            else Path(stack.enter_context(TemporaryDirectory()))
        )
        place.mkdir(exist_ok=True)
        modes = [False, True] if free is None else [free]
        systems = [
            written_by(each, name, mode, chosen, place / "songs", numbers, **writing)
            for each, name in zip(composers, names, strict=False)
            for mode in modes
        ]
        judged = [score_system(each) for each in [*systems, *folders, *filter(None, [reference])]]

        judges = {"CLAP": partial(_add_clap, judged, clap, device), "CLaMP 3": partial(_add_clamp, judged, clamp)}
        absent = _reasons_for_failing({**judges})
        if unstated := [name for name, field in _FIELDS.items() if not any(getattr(each, field) for each in chosen)]:
            absent[", ".join(unstated)] = "the captions have no column for that"
        absent |= {} if reference else {"Distance from real music": "none was given"}
        absent |= {} if corpus else {"Copying": "no training data was given"}
        if corpus:
            _check_copies(judged, corpus)

        evaluation = summarize(chosen, judged, judged[-1] if reference else None, place, absent)
        if output:
            write_captions(chosen, place / "captions.jsonl")
            save_report(evaluation, place)
    return evaluation
