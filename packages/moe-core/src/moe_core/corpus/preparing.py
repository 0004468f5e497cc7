"""Reading a source's files once, into the form that training draws from."""

import json
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from moe_core.corpus.annotations import AnnotationReader
from moe_core.corpus.parallel import map_files
from moe_core.corpus.prepared import FORMAT_VERSION, MANIFEST, RECORDS, SKIPPED, Record
from moe_core.corpus.sources import Entry, open_source
from moe_core.corpus.splitting import Fingerprint, assign_splits
from moe_core.corpus.tables import given_weight
from moe_core.errors import InputError
from moe_core.files import PARTIAL, PathLike, atomic_output, require_free, user_path
from moe_core.signals import exiting_on_termination
from moe_core.temporary import claim_directory, remove_abandoned

_KEPT_METADATA = ("title", "composer", "genre", "source")


@dataclass(frozen=True)
class Reading:
    """What a model keeps of one file. `weight` is multiplied by any that the user's table gives."""

    entry: Entry
    arrays: dict[str, NDArray[Any]]
    notes: int
    programs: list[int]
    fingerprint: Fingerprint
    weight: float = 1.0


@dataclass(frozen=True)
class Report:
    """What was prepared: pieces in each split, the reason for each skipped file, and notices of unused input."""

    folder: Path
    pieces: dict[str, int]
    captioned: int
    notes: int
    skipped: dict[str, str]
    notices: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        splits = ", ".join(f"{count:,} {split}" for split, count in self.pieces.items())
        text = f"Prepared {self.notes:,} notes in {self.folder}. Pieces: {splits}"
        text += f"; {self.captioned:,} with a given caption." if self.captioned else "."
        text += f" Skipped {len(self.skipped):,}; see {self.folder / SKIPPED}." if self.skipped else ""
        return "\n".join([text, *self.notices])


def _try(read: Callable[[Entry], Reading], entry: Entry) -> Reading | str:
    try:
        reading = read(entry)
        return replace(reading, weight=given_weight(reading.entry.metadata) * reading.weight)
    except InputError as reason:
        return str(reason)


@exiting_on_termination()
def prepare_corpus(
    data: PathLike,
    output: PathLike,
    arrays: Collection[str],
    read: Callable[[Entry], Reading],
    reweight: Callable[[list[Record]], list[Record]] | None = None,
    ignored_columns: Collection[str] = (),
) -> Report:
    """Store the named `arrays` of each file in a new folder. `read` runs in workers, and skips with an InputError.

    `reweight` gets all records once they have their splits, and returns those to store. The report names
    `ignored_columns`, which this model does not use, if a table has them.
    """
    records, fingerprints, skipped = [], [], {}
    rows, notes = dict.fromkeys(arrays, 0), 0

    require_free(user_path(output))
    remove_abandoned(user_path(output).resolve().parent, PARTIAL)
    reader = AnnotationReader(ignored_columns=ignored_columns)
    with open_source(data, reader) as entries, atomic_output(user_path(output)) as directory, ExitStack() as stack:
        stack.enter_context(claim_directory(directory))
        files = {name: stack.enter_context((directory / f"{name}.bin").open("wb")) for name in arrays}

        for entry, reading in zip(entries, map_files(partial(_try, read), entries, "Reading"), strict=True):
            if isinstance(reading, str):
                skipped[entry.name] = reading
                continue

            spans = {name: [rows[name], rows[name] + len(reading.arrays[name])] for name in arrays}
            for name, file in files.items():
                file.write(reading.arrays[name].tobytes())
                rows[name] = spans[name][1]

            said = reading.entry
            metadata = {key: said.metadata[key] for key in _KEPT_METADATA if key in said.metadata}
            records.append(
                Record(
                    entry.name, said.split or "", [*said.captions], metadata, reading.weight, reading.programs, spans
                )
            )
            fingerprints.append(reading.fingerprint)
            notes += reading.notes

        if not records:
            name, reason = next(iter(skipped.items()))
            raise InputError(f"None of the {len(skipped):,} files of {data} can be used. The first, {name}: {reason}.")

        splits = assign_splits([record.split or None for record in records], fingerprints)
        if "train" not in splits:
            raise InputError(f"No piece of {data} is in the train split. Check its split column.")

        records = [replace(record, split=split) for record, split in zip(records, splits, strict=True)]
        write_index(directory, reweight(records) if reweight else records, skipped)

    captioned = sum(bool(record.captions) for record in records)
    return Report(user_path(output), dict(Counter(splits).most_common()), captioned, notes, skipped, reader.notices)


def write_index(output_directory: Path, records: list[Record], skipped: dict[str, str]) -> None:
    """Write all files of prepared data except its arrays. `skipped` maps file names to reasons."""
    _write_lines(output_directory / RECORDS, [asdict(record) for record in records])
    _write_lines(output_directory / SKIPPED, [{"file": name, "reason": reason} for name, reason in skipped.items()])
    _write_lines(output_directory / MANIFEST, [{"format_version": FORMAT_VERSION}])


def _write_lines(path: Path, lines: list[dict[str, object]]) -> None:
    path.write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8")
