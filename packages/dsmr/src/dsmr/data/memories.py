"""The rows' memories during training, from step to step and in checkpoints."""

import json
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from safetensors.torch import load_file, save_file

from dsmr.data.streams import Cursor, Streams
from dsmr.model.memory import PerformanceMemory
from dsmr.model.modeling import DsmrForCausalLM
from moe_core.training.task import Batch

_HORIZONS = "horizons.json"


def _row_file(folder: Path, row: int) -> Path:
    return folder / f"row-{row}.safetensors"


class RowMemories:
    """One memory for each micro-batch. Checkpoints hold them by global row, so a run resumes however it is split."""

    def __init__(self, model: DsmrForCausalLM, streams: Streams, dtype: torch.dtype, micro_batch_size: int) -> None:
        self.model, self.streams, self.dtype = model, streams, dtype
        self.memories: dict[tuple[int, ...], PerformanceMemory] = {}
        self.cursors: dict[int, Cursor] = {}

        processes = PartialState()
        own = range(processes.process_index, streams.rows, processes.num_processes)
        self.groups = [tuple(own[first : first + micro_batch_size]) for first in range(0, len(own), micro_batch_size)]

    def _memory(self, rows: tuple[int, ...]) -> PerformanceMemory:
        if rows not in self.memories:
            self.memories[rows] = PerformanceMemory(self.model.config, len(rows), self.dtype, PartialState().device)
        return self.memories[rows]

    def inputs(self, batch: Batch) -> dict[str, Any]:
        places = batch["places"].tolist()
        self.cursors |= {row: Cursor(piece, began) for row, piece, began, _ in places}

        # A row sees nothing stored before its position 0, so this also resets the rows that start a new piece.
        memory = self._memory(tuple(place[0] for place in places))
        memory.lengths.copy_(batch["places"][:, -1])
        return {name: tensor for name, tensor in batch.items() if name != "places"} | {"cache": memory}

    def shrink(self, step: int) -> dict[str, Any] | None:
        config = self.model.config
        if not any(config.horizons):
            return None

        config.halve_horizons(f"step {step} ran out of memory")
        for memory in self.memories.values():
            memory.shorten(config.stored_horizons())
        return {"horizons": config.horizons}

    def save(self, folder: Path) -> None:
        config = self.model.config
        if PartialState().is_main_process:
            (folder / _HORIZONS).write_text(json.dumps([config.horizons, config.horizon_changes]))

        for rows, memory in self.memories.items():
            for index, row in enumerate(rows):
                tensors = {"cursor": torch.tensor([self.cursors[row].piece, self.cursors[row].began])}
                tensors["length"] = memory.lengths[index].clone()
                for number, layer in enumerate(memory.layers):
                    tensors[f"layer.{number}"] = torch.stack([layer.keys[index], layer.values[index]])
                save_file(tensors, _row_file(folder, row))

    def load(self, folder: Path) -> None:
        config = self.model.config
        config.horizons, config.horizon_changes = json.loads((folder / _HORIZONS).read_text())

        for rows in self.groups:
            for index, row in enumerate(rows):
                tensors = load_file(_row_file(folder, row))
                self.streams.cursors[row] = Cursor(*tensors["cursor"].tolist())
                self._memory(rows).lengths[index] = tensors["length"]
                for number, layer in enumerate(self._memory(rows).layers):
                    layer.keys[index], layer.values[index] = tensors[f"layer.{number}"]
