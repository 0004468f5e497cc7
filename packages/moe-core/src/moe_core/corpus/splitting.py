"""Holding out pieces for validation, with all copies of a piece on one side."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from moe_core.corpus.linking import link

VALIDATION_SHARE = 0.05

_PHRASE_INTERVALS = 12
_HASH_POWERS = 1_000_003 ** np.arange(1, _PHRASE_INTERVALS + 1, dtype=np.int64)
_HASH_MODULUS = 2**61 - 1
_FINGERPRINT_SIZE = 48
_SHARED_PART = 0.3

# A phrase that this many different pieces hold, such as a scale, says nothing about copying.
_COMMONPLACE = 200

Fingerprint = frozenset[int]


def fingerprint(notes: NDArray[Any]) -> Fingerprint:
    """A sample of the hashes of a piece's phrases: runs of intervals in the top line of each track, and of all.

    `notes` has whole numbers for `start`, `pitch` and `track`, in order of start.
    Key, tempo, dynamics, instruments and the order of tracks do not change it, and an edit changes it little.
    """
    hashes = []
    for part in [notes, *(notes[notes["track"] == track] for track in np.unique(notes["track"]))]:
        top = np.maximum.reduceat(part["pitch"], np.unique(part["start"], return_index=True)[1]).astype(np.int64)
        if len(top) > _PHRASE_INTERVALS:
            phrases = sliding_window_view(np.diff(top), _PHRASE_INTERVALS)
            different_intervals = 1 + (np.diff(np.sort(phrases), axis=1) != 0).sum(1)
            hashes.append((phrases[different_intervals >= 4] + 128) @ _HASH_POWERS % _HASH_MODULUS)

    if sample := np.unique(np.concatenate([np.zeros(0, np.int64), *hashes]))[:_FINGERPRINT_SIZE].tolist():
        return frozenset(sample)

    # Too short or too plain for phrases: only its exact copies match.
    ordered = np.sort(notes[["start", "pitch"]])
    return frozenset([zlib.crc32(np.diff([ordered["start"], ordered["pitch"]]).astype("<i8").tobytes())])


def _copies(fingerprints: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
    """Pairs of pieces of which one is a copy of the other."""
    holders: dict[int, list[int]] = defaultdict(list)
    first_with: dict[Fingerprint, int] = {}
    for index, phrases in enumerate(fingerprints):
        if first_with.setdefault(phrases, index) != index:
            yield first_with[phrases], index
            continue

        shared = Counter(other for each in phrases if len(holders[each]) < _COMMONPLACE for other in holders[each])
        for other, count in shared.items():
            if count >= max(3, _SHARED_PART * min(len(phrases), len(fingerprints[other]))):
                yield other, index
        for phrase in phrases:
            holders[phrase].append(index)


def assign_splits(given: Sequence[str | None], fingerprints: Sequence[Fingerprint]) -> list[str]:
    """Given splits stand. Other pieces follow their copies, and are held out at random if validation has none."""
    groups = link(len(fingerprints), _copies(fingerprints))
    # Where copies are marked differently, an unmarked one follows the split that is held out most strictly.
    marked = list(zip(groups, given, strict=True))
    split_of = {group: name for name in ("train", "validation", "test") for group, split in marked if split == name}

    if "validation" not in given:
        free = sorted(set(groups) - set(split_of), key=lambda group: zlib.crc32(str(min(fingerprints[group])).encode()))
        held_out = max(1, round(VALIDATION_SHARE * len(free))) if len(free) > 1 else 0
        split_of |= dict.fromkeys(free[:held_out], "validation")

    return [split or split_of.get(group, "train") for group, split in zip(groups, given, strict=True)]
