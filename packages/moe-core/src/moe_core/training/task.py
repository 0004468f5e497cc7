"""What a model gives the training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

Batch = dict[str, Tensor]


class Carried(Protocol):
    """What the rows of a batch carry from one step to the next, such as their memory."""

    def inputs(self, batch: Batch) -> dict[str, Any]:
        """The model's arguments for a batch. Asked again in the same step, it starts from the same state."""

    def shrink(self, step: int) -> dict[str, Any] | None:
        """Take less memory from now on, and return the settings that changed. None means that nothing is left."""

    def save(self, folder: Path) -> None:
        """Store this process's rows in a checkpoint."""

    def load(self, folder: Path) -> None:
        """Go on from a checkpoint, whichever processes wrote it."""


@dataclass(frozen=True)
class Task:
    """A model's data. Examples have a length; batches are the model's keyword arguments.

    `draw(n)` is the run's n-th example, and depends on nothing else. That is what makes a resumed run exact, and the
    result independent of the number of processes. A batch has `labels`, or `next_ids`: labels shifted already.
    The model divides its `loss` by `num_items_in_batch`, and also returns the plain `cross_entropy`, divided likewise.

    With `carried`, examples of one length keep their micro-batch from step to step, and a step that runs out of memory
    is taken again with less. Checkpoints leave out the `pretrained` weights: frozen ones that are loaded by name.
    """

    draw: Callable[[int], Any]
    collate: Callable[[Sequence[Any]], Batch]
    validation: Sequence[Any]
    carried: Carried | None = None
    pretrained: Sequence[Tensor] = ()
