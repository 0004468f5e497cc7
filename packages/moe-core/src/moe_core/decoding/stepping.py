"""One decode step of a model over its memory, at little cost in Python."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from moe_core import ops
from moe_core.memory import LayeredKVMemory
from moe_core.ops.products import FEW_TOKENS
from moe_core.ops.recording import Replay

Logits = NDArray[np.float32]


def has_forward_hooks(model: nn.Module) -> bool:
    """Return True if a call of `model` runs code that a replay would skip: a hook, or a replaced `forward`.

    Accelerate's offloading replaces `forward`.
    """
    if _global_forward_hooks or _global_forward_pre_hooks:
        return True
    return any(
        module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module) for module in model.modules()
    )


class Step:
    """Wraps `forward`, from ids [tokens, 1] to logits [tokens, 1, vocabulary]. `after` is told each step's tokens.

    It is recorded if it can be. With `eager`, or say without the extension or under unmerged LoRA, it is simply called.
    On a CPU, a recorded step has `room` for that many tokens, of any rows. With no room, it takes one for every row.
    If `prefill_logits` is set on an eager step, the memory already holds the next call's tokens, and that call
    returns these logits.
    """

    def __init__(
        self,
        forward: Callable[[Tensor], Tensor],
        memory: LayeredKVMemory,
        after: Callable[[Sequence[int]], None] | None = None,
        eager: bool = False,
    ) -> None:
        self.memory, self.after, self.room = memory, after, 0
        self.prefill_logits: Logits | None = None
        rows, device = len(memory.lengths), memory.lengths.device

        if device.type == "cpu" and rows <= FEW_TOKENS and after is None and not eager:
            try:
                self._record_for_any_rows(forward, min(FEW_TOKENS, rows * (1 + memory.max_rewind)))
                return
            except ops.NotRecordableError:
                pass

        self._ids = torch.zeros(rows, 1, dtype=torch.int64, device=device)
        # A hook may keep its inputs, so each eager call gets its own.
        self._replay: Replay = torch.no_grad()(lambda: forward(self._ids.clone()))
        if not eager:
            with suppress(ops.NotRecordableError):
                self._replay = ops.record(partial(forward, self._ids), device)

    def _record_for_any_rows(self, forward: Callable[[Tensor], Tensor], room: int) -> None:
        ids, rows = torch.zeros(2, room, dtype=torch.int64)
        outputs = []

        def step() -> Tensor:
            outputs.append(ops.convert(forward(ids[:, None]), torch.float32))
            return outputs[0]

        self.memory.step_rows = rows
        try:
            self._replay = ops.record(step, ids.device)
        finally:
            self.memory.step_rows = None

        # These are views, which are far quicker to read and write than tensors.
        self._tokens, self._rows, self._lengths = ids.numpy(), rows.numpy(), self.memory.lengths.numpy()
        self._logits, self.room = outputs[0].numpy()[:, 0], room

    def __call__(self, tokens: Sequence[int], rows: Sequence[int] | None = None) -> Logits:
        """The logits after each token. Where there is `room`, `rows` may say whose each is."""
        if self.room:
            count = len(tokens)
            self._tokens[:count] = tokens
            self._rows[:count] = range(count) if rows is None else rows
            self._replay(count, self.room)
            return self._logits[:count].copy()

        if (logits := self.prefill_logits) is not None:
            self.prefill_logits = None
            return logits

        self._ids.copy_(torch.tensor(tokens)[:, None])
        step_logits = self._replay().to("cpu", torch.float32, copy=True).numpy()[:, 0]
        if self.after:
            self.after(tokens)
        return step_logits

    def take_back(self, row: int, count: int) -> None:
        """Forget the last `count` of the tokens that the latest step gave a row."""
        self._lengths[row] -= count
