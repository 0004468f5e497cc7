"""Each system's music as files: found in a user's folder, or written by a model."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from midilm.composer import PLAIN_SAMPLING, Composer
from midilm.composing.plan import DEFAULT_BARS
from midilm.judging.captions import Caption
from moe_core import InputError
from moe_core.corpus.locating import file_finder
from moe_core.corpus.parallel import with_progress
from moe_core.files import user_path
from moe_core.midi.reading import MIDI_SUFFIXES, find_midi_files

# One seed's file for each caption that has one.
Sample = dict[Caption, Path]

_OWN_PREFIX = "caption-"

# The paper measures with this.


@dataclass(frozen=True)
class System:
    name: str
    samples: list[Sample]
    skipped: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


def named_files(folder: Path, captions: Sequence[Caption]) -> Sample:
    """The files that the captions name, as seen from this folder."""
    find = file_finder(folder, MIDI_SUFFIXES)
    return {each: path for each in captions if each.file and (path := find(each.file)).is_file()}


def _numbered(files: Sequence[Path], captions: Sequence[Caption], prefix: str) -> Sample:
    """Where a file has the number 0, they count from that."""
    found = {int(match[1]): path for path in files if (match := re.fullmatch(rf"{prefix}(\d+)", path.stem))}
    return {each: path for each in captions if (path := found.get(each.number - (0 in found)))}


def _sample_in(folder: Path, captions: Sequence[Caption]) -> Sample:
    """A caption's file has its whole name, or else the last part of that, or else its number, as in 0001.mid."""
    files = [path for path in find_midi_files(folder) if path.parent == folder]

    # A table may name files from elsewhere, which are no part of this system, or from above, as `describe` does.
    find = file_finder(folder, MIDI_SUFFIXES)
    inside = {
        each: find(f"/{each.file}".partition(f"/{folder.name}/")[2]) for each in captions if folder.name in each.file
    }
    whole = inside | named_files(folder, captions)
    whole = {each: path for each, path in whole.items() if path.is_relative_to(folder) and path.is_file()}
    if certain := whole or _numbered(files, captions, _OWN_PREFIX):
        return certain

    by_stem, numbered = {path.stem.casefold(): path for path in files}, _numbered(files, captions, "")
    stems = {each: by_stem[stem] for each in captions if (stem := Path(each.file).stem.casefold()) in by_stem}
    owners = {path: each for each, path in numbered.items()} if len(numbered) >= len(stems) else {}
    for caption, path in stems.items():
        if (other := owners.setdefault(path, caption)).file != caption.file:
            raise InputError(
                f"{path} could belong to caption {other.number} or {caption.number}. Give it the table's whole "
                f"location, or name it by number, as in {_OWN_PREFIX}0001.mid."
            )
    return stems or numbered


def system_in(folder: Path, captions: Sequence[Caption], name: str) -> System:
    """A folder of files, or of one such folder for each seed."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one with a MIDI file for each caption.")

    samples = [_sample_in(folder := folder.resolve(), captions)]
    if not samples[0]:
        inner = {each.name: _sample_in(each, captions) for each in sorted(folder.iterdir()) if each.is_dir()}
        samples = [each for each in inner.values() if each]

        # Folders that share no caption are the parts of one sample, not several seeds.
        merged = {caption: path for each in samples for caption, path in each.items()}
        if len(merged) == sum(map(len, samples)):
            samples = [merged]
        else:
            print(f"The seeds of {name} are: {', '.join(key for key in inner if inner[key])}.", file=sys.stderr)

    if not samples[0]:
        by_name = f"as the table does, such as {captions[0].file}" if captions[0].file else "in a location column"
        raise InputError(
            f"No file in {folder}, or in a folder directly inside it, belongs to a caption. Name each {by_name}, or by "
            "its caption's number, as in 0001.mid."
        )

    strays = sorted(set(find_midi_files(folder)) - {path for each in samples for path in each.values()})
    others = f" and {len(strays) - 1:,} more" * (len(strays) > 1)
    return System(name, samples, {f"{path}{others}": "no caption has that name or number" for path in strays[:1]})


def distinct_names(paths: Sequence[str]) -> list[str]:
    """The last part of each, with as many parts before it as tell them apart."""
    parts = [user_path(each).resolve().parts if user_path(each).exists() else (each,) for each in paths]
    for depth in range(1, max(map(len, parts), default=0) + 2):
        if len(set(names := ["/".join(each[-depth:]) for each in parts])) == len(names):
            return names
    raise InputError("One system is given twice. Give each once.")


def written_by(
    composer: Composer, model: str, free: bool, captions: Sequence[Caption], folder: Path, seeds: range, **options: Any
) -> System:
    """Write a song for each caption and seed into a folder of their own, laid out as `system_in` reads it."""
    name, usable, skipped = f"{model}, {'free' if free else 'enforced'}", [], {}
    for caption in captions:
        try:
            composer.check(caption.text, free)
            usable.append(caption)
        except InputError as reason:
            skipped[f"{name}, caption {caption.number}"] = str(reason).rstrip(".")

    # One length makes the modes compare, whatever a caption says. Only the paper's own format runs to its own end.
    length = {} if free and composer.processor.token_format == "remi+" else {"bars": DEFAULT_BARS}
    options = (
        length | (PLAIN_SAMPLING if free else {}) | {key: value for key, value in options.items() if value is not None}
    )
    own = folder / re.sub(r"[^\w.+]+", "-", name).strip("-.")
    samples = [
        {each: own / f"seed-{seed}" / f"{_OWN_PREFIX}{each.number:04d}.mid" for each in usable} for seed in seeds
    ]

    def songs() -> Iterator[Any]:
        for seed in seeds:
            texts = [each.text for each in usable]
            yield from composer.generate_each(texts, seed=seed, free=free, truncation=True, **options)

    paths = [path for sample in samples for path in sample.values()]
    for song, path in zip(with_progress(songs(), f"Writing {name}", len(paths)), paths, strict=True):
        song.save(path)
    return System(name, samples, skipped, options)
