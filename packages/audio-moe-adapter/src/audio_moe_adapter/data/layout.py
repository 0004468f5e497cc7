"""The splits and classes that directory names state."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from moe_core.corpus.split_names import get_qualifiers, parse_split


def _find_sibling_splits(siblings: set[Path], children: dict[Path, set[Path]]) -> dict[Path, str]:
    candidates = {directory: split for directory in siblings if (split := parse_split(directory.name))}
    is_partition = len(candidates) == len(siblings) and len(set(candidates.values())) > 1

    splits = {}
    for directory, split in candidates.items():
        qualifiers = get_qualifiers(directory.name)
        has_counterpart = any(
            get_qualifiers(other.name) == qualifiers and candidates[other] != split for other in candidates
        )
        # "birds_test" needs two of these three signs. The class "test tone" beside "train horn" has at most one.
        if not qualifiers or has_counterpart + is_partition + (directory in children) >= 2:
            splits[directory] = split
    if len(splits) == len(siblings) or len(set(splits.values())) > 1:
        return splits

    # Among classes, "train" is a class, unless it repeats those classes inside. "test" is never trained on.
    sibling_names = {directory.name for directory in siblings}
    return {
        directory: split
        for directory, split in splits.items()
        if split == "test" or any(child.name in sibling_names for child in children.get(directory, ()))
    }


def find_split_directories(files: Sequence[Path]) -> dict[Path, str]:
    """Return the split of each directory of the relative paths `files` that names one."""
    children: dict[Path, set[Path]] = defaultdict(set)
    for file in files:
        for directory in file.parents[:-1]:
            children[directory.parent].add(directory)
    return {
        directory: split
        for siblings in children.values()
        for directory, split in _find_sibling_splits(siblings, children).items()
    }


def get_directory_split(file: Path, split_directories: dict[Path, str]) -> str:
    """Return the split of the nearest of `split_directories` above `file`, or an empty string."""
    return next((split_directories[parent] for parent in file.parents if parent in split_directories), "")


def infer_labels(files: Sequence[Path], split_directories: dict[Path, str]) -> list[str]:
    """Return each file's class: its directory at the first level where `files` differ, not counting splits."""
    paths = [
        tuple(parent.name for parent in reversed(file.parents[:-1]) if parent not in split_directories)
        for file in files
    ]
    depth = max(map(len, paths), default=1)
    differing = (level for level in range(depth) if len({path[: level + 1] for path in paths if path[level:]}) > 1)
    level = next(differing, depth - 1)
    return ["".join(path[level:][:1]) for path in paths]
