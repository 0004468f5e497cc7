"""Timing several things in turn, so that a machine's changing moods fall on all alike, and printing the result."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from moe_core import ops
from moe_core.devices import choose_dtype, keep_freed_memory

HEADER = "| work | ours | peer | theirs | ratio | of the machine's limit |\n|---|---|---|---|---|---|"


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def rate(work: Callable[[], Any], units: float) -> Callable[[], float]:
    """A measurement of how many `units` of work are done in a second."""
    return lambda: units / seconds(work)


def in_turn(measurements: Mapping[str, Callable[[], float]], rounds: int, warm_up: bool = True) -> dict[str, float]:
    """The median of each."""
    taken = [[measure() for measure in measurements.values()] for _ in range(rounds + warm_up)][warm_up:]
    return dict(zip(measurements, map(statistics.median, zip(*taken, strict=True)), strict=True))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def report(work: str, ours: float, peers: Mapping[str, float], share: float | None = None) -> None:
    """A row of the table, against the fastest of the peers. All are rates."""
    best = max(peers, key=peers.__getitem__, default=None)
    against = [best, figure(peers[best]), f"{ours / peers[best]:.2f}×"] if best else ["", "", ""]
    print("| " + " | ".join([work, figure(ours), *against, "" if share is None else f"{share:.0%}"]) + " |", flush=True)


@dataclass(frozen=True)
class Bench:
    """What all parts share. `small` rehearses them on small shapes, and `compiled` adds peers under torch.compile."""

    device: torch.device
    rounds: int
    cache: Path
    corpus: Path | None
    small: bool
    compiled: bool

    @property
    def dtype(self) -> torch.dtype:
        return choose_dtype(None, self.device)

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def paper(self) -> str:
        return "starter" if self.small else "paper"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def bandwidth(self) -> float:
        """Bytes a second: the best of three ways to read a gigabyte, twice each."""
        numbers = torch.ones(2**18, 2**10, device=self.device)
        readers = numbers.sum, partial(torch.mv, numbers, numbers[0]), partial(ops.linear, numbers[:1], numbers)
        return max(rate(read, numbers.nbytes)() for read in readers * 2)

    def flops(self) -> float:
        """Operations a second in the best of some large square products."""
        sides = (1024, 2048) if self.device.type == "cpu" else (4096, 8192)
        squares = [torch.randn(side, side, device=self.device, dtype=self.dtype) for side in sides]
        return max(rate(partial(torch.mm, each, each), 2 * len(each) ** 3)() for each in squares * 4)

    def training_step(self, model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Callable[[], None]:
        """Mixed precision, clipping and fused AdamW, as `train` has them. Peers get its allocator settings too."""
        keep_freed_memory()
        weights = [each for each in model.train().parameters() if each.requires_grad]
        optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)

        def step() -> None:
            with self.autocast():
                total = loss()
            total.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimizer.step()
            optimizer.zero_grad()

        return step
