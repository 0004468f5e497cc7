"""Each row of a batch plays through whole pieces, segment by segment, and moves on when its own piece ends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from dsmr.data.pieces import Augmentation, Piece, augmented_piece, returning_notes
from dsmr.model.configuration import DsmrConfig
from dsmr.notes import DRUMS, Notes, for_piano
from dsmr.tokens import vocabulary
from dsmr.tokens.encoding import Tokens, encode
from moe_core import InputError
from moe_core.conventions import IGNORED_LABEL
from moe_core.corpus.prepared import PreparedData, Record
from moe_core.training.task import Batch


@dataclass(frozen=True)
class Cursor:
    """Where a row stands: in its `piece`-th piece, whose first segment was that of step `began`."""

    piece: int = 0
    began: int = 0


@dataclass(frozen=True)
class Segment:
    """Some tokens and the one after them. A validation piece is one long segment, in no row."""

    tokens: Tokens
    size: int
    returning: NDArray[np.bool_] | None = None
    row: int = -1
    cursor: Cursor = Cursor()
    position: int = 0
    horizon_share: float = 1.0

    def __len__(self) -> int:
        return self.size


def collate(segments: Sequence[Segment]) -> Batch:
    ids = np.full((len(segments), max(map(len, segments)) + 1), vocabulary.PAD)
    returning = np.zeros(ids.shape, bool)
    for row, segment in enumerate(segments):
        ids[row, : len(segment.tokens)] = segment.tokens
        returning[row, : len(segment.tokens)] = False if segment.returning is None else segment.returning

    # Cues are given to the model, never asked of it.
    labels = np.where(np.isin(ids, [vocabulary.PAD, *vocabulary.CUES]), IGNORED_LABEL, ids)
    batch = {"input_ids": ids[:, :-1], "next_ids": labels[:, 1:], "returning": returning[:, 1:]}
    if segments[0].row < 0:
        batch["attention_mask"] = ids[:, :-1] != vocabulary.PAD
    else:
        batch["horizon_shares"] = np.array([each.horizon_share for each in segments])
        batch["places"] = np.array(
            [[each.row, each.cursor.piece, each.cursor.began, each.position] for each in segments]
        )
    return {name: torch.from_numpy(array.copy()) for name, array in batch.items()}


class Streams:
    """A row's k-th piece depends only on the seed, the row and k. `cursors` spare it from counting from the first."""

    def __init__(self, data: PreparedData, config: DsmrConfig, shares: Augmentation, rows: int, seed: int) -> None:
        self.data, self.shares, self.rows, self.seed = data, shares, rows, seed
        self.ensemble, self.size = config.ensemble, config.segment_size
        self.returns_after = min(config.horizons) + self.size if config.structure_weight else None

        self.records = self._records("train")
        if not self.records:
            raise InputError("The training pieces have only drums. Give piano music, or set ensemble=true.")
        self.totals = np.cumsum([record.weight for record in self.records])

        self.cursors: dict[int, Cursor] = {}
        self._playing: dict[int, tuple[int, Piece, NDArray[np.bool_] | None]] = {}

    def _records(self, split: str) -> list[Record]:
        usable = [each for each in self.data.records if self.ensemble or each.programs != [DRUMS]]
        return [record for record in usable if record.split == split]

    def _notes(self, record: Record) -> Notes:
        notes = self.data.arrays(record)["performances"]
        return notes if self.ensemble else for_piano(notes)

    def _piece(self, row: int, number: int) -> tuple[Piece, NDArray[np.bool_] | None]:
        if row not in self._playing or self._playing[row][0] != number:
            random = np.random.default_rng([self.seed, row, number])
            record = self.records[self.totals.searchsorted(random.random() * self.totals[-1], "right")]
            piece = augmented_piece(self._notes(record), self.shares, self.ensemble, random)
            returning = None if self.returns_after is None else returning_notes(piece.tokens, self.returns_after)
            self._playing[row] = number, piece, returning
        return self._playing[row][1:]

    def draw(self, index: int) -> Segment:
        """The run's `index`-th segment: that of row `index % rows` in step `index // rows`."""
        step, row = divmod(index, self.rows)
        cursor = self.cursors.get(row, Cursor())
        cursor = cursor if cursor.began <= step else Cursor()

        while True:
            piece, returning = self._piece(row, cursor.piece)
            ended = cursor.began + -(-(len(piece.tokens) - 1) // self.size)
            if step < ended:
                break
            cursor = Cursor(cursor.piece + 1, ended)

        self.cursors[row], position = cursor, (step - cursor.began) * self.size
        part = slice(position, position + self.size + 1)
        marks = None if returning is None else returning[part]
        return Segment(piece.tokens[part], self.size, marks, row, cursor, position, piece.horizon_share)

    def validation(self, count: int, longest: int) -> list[Segment]:
        """The openings of held-out pieces as they are, the same for every seed and recipe."""
        records = self._records("validation")
        chosen = np.random.default_rng(0).permutation(len(records))[:count]
        pieces = [encode(self._notes(records[index]), programs=self.ensemble)[: longest + 1] for index in chosen]
        return [Segment(tokens, len(tokens) - 1) for tokens in pieces]
