"""The real pieces of prepared data."""

from pathlib import Path
from random import Random

from midilm.data.preparing import ARRAYS, stored_piece
from midilm.music.piece import Piece
from moe_core.corpus.prepared import PreparedData, Record

# The name of each group of real pieces, and its `corpus` in the metadata.
CORPORA = {"bands": "band", "scores": "open"}


class Corpus:
    """Prepared data in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.data = PreparedData(directory, ARRAYS)

    def list_records(self, split: str, group: str | None = None) -> list[Record]:
        """Return one record for each piece of `split`, in a fixed random order. `group` is a key of CORPORA."""
        # A piece with a caption of its own has two records.
        records = {record.name: record for record in self.data.records if record.split == split}
        selected = [
            record for _, record in sorted(records.items()) if not group or record.metadata["corpus"] == CORPORA[group]
        ]
        Random(0).shuffle(selected)
        return selected

    def read_piece(self, record: Record) -> Piece:
        return stored_piece(self.data, record)
