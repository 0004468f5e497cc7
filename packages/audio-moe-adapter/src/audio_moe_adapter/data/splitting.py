"""Holding out recordings, with each group and all copies of a recording on one side."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import inf

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.items import Item, Recording, get_path
from audio_moe_adapter.sound import SAMPLE_RATE, Samples, Segment, read_windows
from moe_core import InputError
from moe_core.corpus.linking import link

_MOST_HELD_OUT = 2000

_SKETCH_TOKENS, _SKETCH_WIDTH = 64, 32
_ALIKE = 0.85

_SPECTRUM_SAMPLES = 5 * SAMPLE_RATE
_SPECTRUM_BINS = SAMPLE_RATE // 2
_MIN_SPECTRAL_SIMILARITY = 0.9
_MAX_CACHED_SPECTRA = 8192

# A copy at a sample rate of 8 kHz retains the frequencies below this.
_NARROWBAND_HZ = 3400


def _sketch(features: Tensor, projection: Tensor) -> Tensor:
    """How a recording's start changes over time. Another format, rate or volume leaves that nearly as it is."""
    course = features[:_SKETCH_TOKENS].float() @ projection
    return F.pad(course - course.mean(0), (0, 0, 0, _SKETCH_TOKENS - len(course))).flatten()


def _compute_spectrum(file: Recording) -> Samples:
    """Return the magnitude spectrum of the start of `file` in bins of 1 Hz, with unit norm."""
    samples = next(read_windows(file, _SPECTRUM_SAMPLES, warn=lambda _: None))
    power = np.abs(np.fft.rfft(samples - samples.mean(), _SPECTRUM_SAMPLES)[1:]) ** 2
    return np.sqrt(power.reshape(_SPECTRUM_BINS, -1).sum(1) / max(power.sum(), 1e-20), dtype=np.float32)


def _are_spectra_similar(first: Samples, second: Samples) -> bool:
    low_first, low_second = first[:_NARROWBAND_HZ], second[:_NARROWBAND_HZ]
    if max(low_first @ low_first, low_second @ low_second) > 0.5:
        first, second = low_first, low_second
    return bool(first @ second >= _MIN_SPECTRAL_SIMILARITY * np.linalg.norm(first) * np.linalg.norm(second))


def _find_copies(files: Sequence[Recording], cache: FeatureCache) -> Iterator[tuple[int, int]]:
    """Yield the index pairs that match in both time course and spectrum. All steady sounds match in the first."""
    get_spectrum = lru_cache(_MAX_CACHED_SPECTRA)(lambda index: _compute_spectrum(files[index]))
    for first, second in _find_similar_sketches(files, cache):
        if first != second and _are_spectra_similar(get_spectrum(first), get_spectrum(second)):
            yield first, second


def _find_similar_sketches(files: Sequence[Recording], cache: FeatureCache) -> Iterator[tuple[int, int]]:
    """Yield the index pairs whose sketches match. Only files of nearly equal length are compared."""
    width = cache.get(files[0]).shape[1]
    projection = torch.randn(width, _SKETCH_WIDTH, generator=torch.Generator().manual_seed(0))
    by_length, sketches = defaultdict(list), torch.empty(len(files), _SKETCH_TOKENS * _SKETCH_WIDTH)
    for index, file in enumerate(files):
        features = cache.get(file)
        by_length[len(features)].append(index)
        sketches[index] = F.normalize(_sketch(features, projection), dim=0)

    for length, indices in by_length.items():
        others = torch.tensor([*indices, *by_length.get(length + 1, [])])
        candidates = sketches[others].T
        for rows in torch.tensor(indices).split(256):
            alike = sketches[rows] @ candidates > _ALIKE
            found = alike.nonzero()
            yield from zip(rows[found[:, 0]].tolist(), others[found[:, 1]].tolist(), strict=True)


def group_items(items: Sequence[Item], cache: FeatureCache) -> list[int]:
    """For each item, the first that shares its group or one of its recordings, directly or through others."""
    first_with: dict[object, int] = {}
    pairs, holders = [], dict[str, tuple[Recording, int]]()
    for index, item in enumerate(items):
        marks = [cache.keys[file] for file in item.files] + [(item.group.casefold(),)] * bool(item.group)
        pairs += [(first_with.setdefault(mark, index), index) for mark in marks]
        holders |= {cache.keys[file]: (file, index) for file in item.files}

    files, indices = zip(*holders.values(), strict=True)
    return link(len(items), [*pairs, *((indices[one], indices[other]) for one, other in _find_copies(files, cache))])


def find_test_leaks(items: Sequence[Item], cache: FeatureCache) -> dict[int, Item]:
    """Map the index of each training item that shares samples with a test item to that test item."""

    def list_spans(item: Item) -> Iterator[tuple[str, float, float]]:
        for file in item.files:
            # A file that cannot be read is reported when its features are computed.
            with suppress(InputError):
                cache.compute_key(file)
                span = (file.offset_seconds, file.end_seconds) if isinstance(file, Segment) else (0.0, inf)
                yield cache.file_hashes[get_path(file)], *span

    test_spans = defaultdict(list)
    for item in items:
        for file_hash, start, end in list_spans(item) if item.split == "test" else ():
            test_spans[file_hash].append((start, end, item))

    # Adjacent segments can overlap by the rounding of their times.
    return {
        index: test_item
        for index, item in enumerate(items)
        if test_spans and item.split in ("train", None)
        for file_hash, start, end in list_spans(item)
        for test_start, test_end, test_item in test_spans.get(file_hash, ())
        if min(end, test_end) - max(start, test_start) > 0.02
    }


def assign_splits(items: Sequence[Item], cache: FeatureCache, share: float) -> list[Item]:
    """Given splits stand, and other items follow their group.

    If none is for validation, about `share` of each class is held out from training, and never more than half.
    """
    has_validation = any(item.split == "validation" for item in items)
    if has_validation and all(item.split for item in items):
        return list(items)

    members = defaultdict(list)
    for item, group in zip(items, groups := group_items(items, cache), strict=True):
        members[group].append(item)

    # A group that has a place in both takes the side that is kept from training.
    given = sorted(zip(items, groups, strict=True), key=lambda pair: pair[0].split != "train")
    split_of = {group: item.split for item, group in given if item.split}

    def kind(item: Item) -> tuple[str, str]:
        return item.domain, item.label

    free = [group for group in members if split_of.get(group, "train") == "train" and not has_validation]
    totals = Counter(kind(item) for item in items if item.split in (None, "train"))
    held = Counter[tuple[str, str]]()
    held_out = set()
    share = min(share, _MOST_HELD_OUT / len(items))

    for group in sorted(
        free, key=lambda group: zlib.crc32(min(cache.keys[each.files[0]] for each in members[group]).encode())
    ):
        counts = Counter(map(kind, members[group]))
        is_wanted = any(held[each] < share * totals[each] for each in counts)
        if is_wanted and all(2 * (held[each] + count) <= totals[each] for each, count in counts.items()):
            held_out.add(group)
            held += counts

    return [
        replace(item, split="validation" if group in held_out else item.split or split_of.get(group, "train"))
        for item, group in zip(items, groups, strict=True)
    ]
