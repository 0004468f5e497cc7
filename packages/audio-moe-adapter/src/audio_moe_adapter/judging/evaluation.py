"""`evaluate`: a model's free replies about a data set or benchmark, marked, beside any baselines."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.items import Item
from audio_moe_adapter.data.preparing import as_split_by, trained_on, usable
from audio_moe_adapter.data.sources import Listing, list_items
from audio_moe_adapter.judging.baselines import transcribe
from audio_moe_adapter.judging.examining import Examiner, Trial, make_trials
from audio_moe_adapter.judging.report import UNPARSED, Evaluation, Reply, Score, System
from audio_moe_adapter.model.chat import plain_text
from audio_moe_adapter.model.loading import Pair
from moe_core import InputError
from moe_core.corpus.tables import JSON_SUFFIXES, SPLITS, read_json_records
from moe_core.files import PathLike
from moe_core.training.recipe import split_names

BASELINES = ("probe", "shuffled", "text", "cascade")


def _choose_rows(
    listing: Listing, pair: Pair, cache: FeatureCache, split: str | None, limit: int | None, rng: Random
) -> tuple[Listing, list[Item], str]:
    """The items to score, those that are for learning from, and words for the choice."""
    if split is not None and split.lower() == "held-out":
        listing, split = as_split_by(pair[0].name_or_path, listing), "validation"
    if split is not None and split.lower() not in SPLITS:
        raise InputError(f"The split is train, validation, test or held-out, not '{split}'.")
    present = {item.split for item in listing.items}
    chosen = (
        SPLITS[split.lower()] if split else next((each for each in ("test", "validation") if each in present), None)
    )

    items = [item for item in listing.items if chosen in (None, item.split)]
    if not items:
        raise InputError(f"No recording is in the {chosen} split. Leave out the split, or check the data.")
    known = [item for item in listing.items if item.split == "train" and chosen not in (None, "train")]

    learned, notes = set() if chosen == "train" else trained_on(pair[0].name_or_path), []
    if learned:
        items = (listing := usable(Listing(items, listing.skipped), pair, cache)).items
        is_seen = [any(cache.keys[file] in learned for file in item.files) for item in items]
        if all(is_seen):
            raise InputError("The model was trained on all of these recordings. Give others.")
        known += [item for item, seen in zip(items, is_seen, strict=True) if seen]
        items = [item for item, seen in zip(items, is_seen, strict=True) if not seen]
        notes += [f", leaving out {sum(is_seen):,} that the model was trained on"] * any(is_seen)

    if limit is not None and limit < len(items):
        items = [items[index] for index in sorted(rng.sample(range(len(items)), limit))]
    words = "".join([f" of the {chosen} split" if chosen else "", *notes])
    return usable(Listing(items, listing.skipped), pair, cache), known, words


def evaluate(
    pair: Pair,
    data: PathLike,
    *,
    split: str | None = None,
    where: str = "",
    question: str = "",
    shots: int = 0,
    against: str | Sequence[str] = (),
    limit: int | None = None,
    max_new_tokens: int | None = None,
    seed: int = 0,
    cache: str = "",
) -> Evaluation:
    """Score greedy replies on the test split, or else the validation split, or else all that was not trained on.

    The `split` "held-out" is whatever the model's own run validated on.
    `question` replaces the usual one for rows that have none. `against` names BASELINES. `limit` takes a random sample.
    """
    baselines = set(split_names(against if isinstance(against, str) else ",".join(against)))
    if unknown := baselines - set(BASELINES):
        raise InputError(f"There is no baseline '{min(unknown)}'. Choose from: {', '.join(BASELINES)}.")
    if shots < 0 or (limit is not None and limit < 1):
        raise InputError("shots must be at least 0, and limit at least 1.")

    features, rng, whole = FeatureCache(*pair, cache), Random(seed), list_items(data, include_unanswered=True)
    listing = list_items(data, where, include_unanswered=True) if where else whole
    listing.print_notices()
    listing, known, rows = _choose_rows(listing, pair, features, split, limit, rng)
    items = [item for item in listing.items if not item.is_unanswered]
    unanswered = [item for item in listing.items if item.is_unanswered]
    known = [item for item in known if not item.is_unanswered]
    if not items and (baselines or (shots and not known)):
        raise InputError(f"The rows of {data} have no answers, which against and shots need. Leave those out.")
    known = usable(Listing(known, {}), pair, features).items if known and (shots or "probe" in baselines) else []

    # A benchmark has no training rows, so its shots are taken out of it.
    if shots and not known:
        if shots >= len(items):
            raise InputError(f"{shots} shots leave none of the {len(items)} recordings to score. Ask for fewer.")
        taken = set(rng.sample(range(len(items)), shots))
        spare = [items[index] for index in sorted(taken)]
        items = [each for index, each in enumerate(items) if index not in taken]
    else:
        spare = known

    trials = make_trials(items, spare, plain_text(question), shots, seed)
    examiner = Examiner(pair, features, {item.label for item in whole.items if item.label}, max_new_tokens, seed)
    predictions = _predict(examiner, make_trials(unanswered, spare, "", shots, seed)) if unanswered else []
    responses = examiner.listening(trials) if trials else []
    systems, gap = _compare(examiner, trials, responses, known, baselines)
    evaluation = _report(
        f"{len(trials):,} recordings{rows}", trials, examiner.marked(trials, responses), systems, gap, listing.skipped
    )
    return replace(evaluation, predictions=predictions)


def _predict(examiner: Examiner, trials: list[Trial]) -> list[dict[str, Any]]:
    """Return each trial's row with its `model_prediction`. A JSON record with an `id` keeps its original fields."""
    tables = {trial.item.table for trial in trials}
    records: dict[object, dict[str, Any]] = {
        (table, str(record["id"])): record
        for table in tables
        if table and table.suffix.lower() in JSON_SUFFIXES
        for record in read_json_records(table)
        if "id" in record
    }
    return [
        records.get((trial.item.table, trial.item.row.get("id", "")), trial.item.row) | {"model_prediction": reply}
        for trial, reply in zip(trials, examiner.listening(trials), strict=True)
    ]


def _compare(
    examiner: Examiner, trials: list[Trial], responses: list[str], known: list[Item], baselines: set[str]
) -> tuple[dict[str, System], float | None]:
    """The model and its baselines, and the modality gap. Spoken questions are always put as text too."""
    systems, gap = {"model": examiner.system(trials, responses)}, None
    if "probe" in baselines:
        labelled = [each for each in trials if each.expected == each.item.label]
        if not labelled or not (known := [item for item in known if item.label]):
            raise InputError("The probe needs labels, and training rows to learn them from. This data lacks them.")
        systems["probe"] = examiner.system(labelled, examiner.probed(labelled, known))

    if "shuffled" in baselines:
        systems["shuffled"] = examiner.system(trials, examiner.shuffled(trials))

    if "text" in baselines or any(each.item.is_spoken for each in trials):
        pairs = [pair for pair in zip(trials, responses, strict=True) if not pair[0].is_transcript]
        if not (pairs := [pair for pair in pairs if all(item.text for item, _ in pair[0].sources)]):
            raise InputError("The text baseline needs rows with both a transcript and a label or answer.")
        written, heard = zip(*pairs, strict=True)
        systems["text"] = examiner.system(written, examiner.reading(written, lambda item, _: item.text))
        reading, hearing = systems["text"].score, examiner.system(written, heard).score
        gap = reading.accuracy - hearing.accuracy if reading and hearing else None

    if "cascade" in baselines:
        words = transcribe(examiner.pair, [file for each in trials for _, file in each.sources])
        read = iter(examiner.reading([each for each in trials if not each.is_transcript], lambda _, file: words[file]))
        relayed = [words[each.item.files[0]] if each.is_transcript else next(read) for each in trials]
        systems["cascade"] = examiner.system(trials, relayed)
    return systems, gap


def _report(
    rows: str,
    trials: list[Trial],
    marked: list[Reply],
    systems: dict[str, System],
    gap: float | None,
    skipped: dict[str, str],
) -> Evaluation:
    by_class, scored = defaultdict(list), []
    for trial, reply in zip(trials, marked, strict=True):
        scored += [] if trial.is_transcript else [reply]
        if trial.expected == trial.item.label:
            by_class[trial.expected].append(reply)

    own, classes = systems["model"], sorted(by_class, key=lambda name: (by_class[name][0].domain, name))
    return Evaluation(
        rows=rows,
        accuracy=own.score.accuracy if own.score else None,
        word_error_rate=own.word_error_rate,
        modality_gap=gap,
        systems=systems,
        recall={name: Score.of(each.is_right for each in by_class[name]) for name in classes},
        confusion={name: dict(Counter(each.read_as or UNPARSED for each in by_class[name])) for name in classes},
        misjudged=[each for each in scored if not each.is_right],
        unparsed=[each for each in scored if each.read_as is None],
        skipped=skipped,
        replies=marked,
    )
