"""Prepared data: the arrays of all pieces end to end in memory-mapped files, and a line about each piece."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moe_core.errors import InputError, require_format

FORMAT_VERSION = 1

MANIFEST = "prepared.json"
RECORDS = "pieces.jsonl"
SKIPPED = "skipped.jsonl"


@dataclass(frozen=True)
class Record:
    """One piece. `spans` gives its first and end row in each array; `weight` is how often training draws it."""

    name: str
    split: str
    captions: list[str]
    metadata: dict[str, str]
    weight: float
    programs: list[int]
    spans: dict[str, list[int]]


def is_prepared(path: Path) -> bool:
    return (path / MANIFEST).is_file()


class PreparedData:
    """The output of `prepare`, opened for reading. `dtypes` names the arrays that this kind of model stores."""

    def __init__(self, folder: Path, dtypes: Mapping[str, np.dtype[Any]]) -> None:
        version = json.loads((folder / MANIFEST).read_text("utf-8"))["format_version"]
        require_format(f"The prepared data in {folder}", version, FORMAT_VERSION)

        self.folder, self.dtypes = folder, dtypes
        with (folder / RECORDS).open(encoding="utf-8") as lines:
            self.records = [Record(**json.loads(line)) for line in lines]

        if self.records[0].spans.keys() != dtypes.keys():
            raise InputError(f"{folder} was prepared for another kind of model. Give the MIDI files themselves.")
        self._arrays = {name: np.memmap(folder / f"{name}.bin", dtype, "r") for name, dtype in dtypes.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        # A data worker maps the files again, instead of being sent their contents.
        return PreparedData, (self.folder, self.dtypes)

    def arrays(self, record: Record) -> dict[str, NDArray[Any]]:
        return {name: np.asarray(self._arrays[name][slice(*span)]) for name, span in record.spans.items()}
