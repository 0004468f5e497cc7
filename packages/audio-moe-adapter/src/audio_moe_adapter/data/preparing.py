"""From a source to items with cached features and splits, and the record of them that a run keeps."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate import PartialState

from audio_moe_adapter.data.batches import build_example
from audio_moe_adapter.data.examples import Mixing
from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.items import Item
from audio_moe_adapter.data.questions import kinds_of, plain_messages
from audio_moe_adapter.data.sources import Listing, list_items
from audio_moe_adapter.data.splitting import assign_splits, find_test_leaks
from audio_moe_adapter.model.loading import Pair
from moe_core import InputError
from moe_core.corpus.prepared import SKIPPED
from moe_core.files import PathLike, atomic_output
from moe_core.loading import ADAPTER_CONFIG

CLIPS = "clips.jsonl"

# Left for a longer wording of the question, or a slower take.
_SPARE_SHARE = 0.8
_SHOWN = 5


def usable(listing: Listing, pair: Pair, cache: FeatureCache) -> Listing:
    """The items whose files can be read and that fit the language model, with their features cached."""
    refused = cache.fill(*pair, (file for item in listing.items for file in item.files))
    items, skipped = [], dict(listing.skipped)
    for item in listing.items:
        try:
            if reason := next((refused[file] for file in item.files if file in refused), None):
                raise InputError(reason)
            features = [cache.get(file) for file in item.files]
            longest = max(len(build_example(pair[1], plain_messages(item, kind), features)) for kind in kinds_of(item))
            if longest > _SPARE_SHARE * pair[1].context:
                raise InputError(f"its {longest:,} tokens leave too little of the language model's {pair[1].context:,}")
            items.append(item)
        except InputError as error:
            skipped[item.name] = str(error).rstrip(".")

    if not items:
        name, reason = next(iter(skipped.items()))
        raise InputError(f"None of the {len(skipped):,} recordings can be used. The first, {name}: {reason}.")
    return Listing(items, skipped)


def _lines(records: Sequence[dict[str, object]]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def report_skipped(skipped: dict[str, str], where_to_look: str) -> None:
    """Name the first few on standard error."""
    for name, reason in list(skipped.items())[:_SHOWN]:
        print(f"Skipped {name}: {reason}.", file=sys.stderr)
    if len(skipped) > _SHOWN:
        print(f"Skipped {len(skipped):,} in all; {where_to_look}.", file=sys.stderr)


def _report(items: Sequence[Item], skipped: dict[str, str], run: Path, share: float) -> None:
    splits = ", ".join(f"{count:,} {split}" for split, count in Counter(item.split for item in items).most_common())
    classes = len({item.label for item in items if item.label})
    print(f"Recordings: {splits}" + (f", in {classes:,} classes." if classes else "."), file=sys.stderr)
    if share and all(item.split != "validation" for item in items):
        print(
            "None is held out: each class needs two or more groups of recordings that sound different.", file=sys.stderr
        )
    report_skipped(skipped, f"see {run / SKIPPED}")


def _report_conflicts(items: Sequence[Item], cache: FeatureCache) -> None:
    first_with: dict[tuple[str, str], Item] = {}
    pairs = [
        (first_with.setdefault((cache.keys[item.files[0]], item.question), item), item) for item in items if item.label
    ]
    for one, other in [pair for pair in pairs if pair[0].label != pair[1].label][:_SHOWN]:
        print(
            f"{one.name} and {other.name} are one recording, as '{one.label}' and as '{other.label}'.", file=sys.stderr
        )


def _exclude_test_leaks(listing: Listing, cache: FeatureCache) -> Listing:
    """Move to the test split each item that shares samples with a test item, and record the reason."""
    leaks = find_test_leaks(listing.items, cache)
    items = [replace(item, split="test") if index in leaks else item for index, item in enumerate(listing.items)]
    reasons = {
        listing.items[index].name: f"it has the same audio as {test_item.name}, which is in the test split"
        for index, test_item in leaks.items()
    }
    return Listing(items, listing.skipped | reasons)


def _restore_splits(items: Sequence[Item], run: Path) -> list[Item] | None:
    """Return `items` in the splits that `run` recorded, or None if it has no record that fits their own splits."""
    records = [record for record in _records_of(run) if record["file"] is not None]
    if len(records) != len(items):
        return None
    pairs = list(zip(items, (record["split"] for record in records), strict=True))
    if all(item.split in (None, split) or (item.split, split) == ("train", "validation") for item, split in pairs):
        return [replace(item, split=split) for item, split in pairs]
    return None


def _list_inherited_keys(run: Path, base: PathLike) -> list[str]:
    """Return the content keys that `base` was trained on. A resumed `run` has them, even if `base` has changed."""
    if records := _records_of(run):
        return [key for record in records if record["file"] is None for key in record["content"]]
    return sorted(trained_on(base))


def prepare_items(data: PathLike, pair: Pair, cache: FeatureCache, mixing: Mixing, run: Path) -> list[Item]:
    """Every process calls this, and computes its share of the features. A resumed run must find the same items."""
    processes, listing = PartialState(), list_items(data, mixing.where)

    def fill(items: Sequence[Item], takes: int) -> None:
        share = items[processes.process_index :: processes.num_processes]
        cache.fill(*pair, (file for item in share for file in item.files), takes)
        processes.wait_for_everyone()

    if processes.is_main_process:
        listing.print_notices()
    listing = _exclude_test_leaks(listing, cache)

    # Test rows are not even listened to, unless others must follow them into their split.
    if all(item.split for item in listing.items):
        listing = Listing([item for item in listing.items if item.split != "test"], listing.skipped)
    if not listing.items or all(item.split not in (None, "train") for item in listing.items):
        raise InputError(f"No recording of {data} is in the train split. Check its splits.")

    fill(listing.items, 1)
    listing = usable(listing, pair, cache)
    items = _restore_splits(listing.items, run) or assign_splits(listing.items, cache, mixing.hold_out)
    if not (training := [item for item in items if item.split == "train"]):
        raise InputError(f"No usable recording of {data} is left for training. Check its splits and groups.")
    mixing.weights_of(Counter(item.domain for item in training))
    fill(training, 1 + mixing.augmented_takes)

    record = _lines(
        [
            {
                "file": item.name,
                "split": item.split,
                "label": item.label,
                "content": [cache.keys[each] for each in item.files],
            }
            for item in items
        ]
    )
    if inherited := _list_inherited_keys(run, pair[0].name_or_path):
        record += _lines([{"file": None, "split": "train", "content": inherited}])
    if (run / CLIPS).exists() and (run / CLIPS).read_text("utf-8") != record:
        raise InputError(f"{data} has changed since {run} was started. Start a new run, with --model {run}.")

    processes.wait_for_everyone()
    if processes.is_main_process:
        skipped = _lines([{"file": name, "reason": reason} for name, reason in listing.skipped.items()])
        for name, text in {CLIPS: record, SKIPPED: skipped}.items():
            with atomic_output(run / name, force=True) as partial:
                partial.write_text(text, "utf-8")
        _report(items, listing.skipped, run, mixing.hold_out)
        _report_conflicts(items, cache)
    return items


def _records_of(run: PathLike) -> list[dict[str, Any]]:
    if not run:
        return []
    path = (Path(run).resolve().parent if Path(run, ADAPTER_CONFIG).is_file() else Path(run)) / CLIPS
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.is_file() else []


def trained_on(run: PathLike) -> set[str]:
    """The content keys of the recordings that a run's folder says it, or a model that it went on from, learned from."""
    return {key for record in _records_of(run) if record["split"] == "train" for key in record["content"]}


def as_split_by(run: PathLike, listing: Listing) -> Listing:
    """The items that a run knew, in the splits that it gave them."""
    splits = {record["file"]: record["split"] for record in _records_of(run)}
    if not any(splits.get(item.name) == "validation" for item in listing.items):
        raise InputError("This model's training held out none of these recordings. Give the data that it was given.")
    items = [replace(item, split=splits[item.name]) for item in listing.items if item.name in splits]
    return Listing(items, listing.skipped)
