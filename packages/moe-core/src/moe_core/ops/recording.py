"""Record one step's operations once and replay them, so that Python costs nothing per token."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from moe_core.ops import extension
from moe_core.ops.transforms import RecordingMode, is_intercepted

# These touch no values, so leaving them out of a replay changes nothing.
_WITHOUT_EFFECT = {getattr(torch.ops.aten, name) for name in ("empty", "empty_like", "new_empty", "promote_types")}


Replay = Callable[..., Tensor]


class NotRecordableError(RuntimeError):
    """The step does something that a replay would leave out."""


class _OnlyKernels(RecordingMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (func.is_view or func.overloadpacket in _WITHOUT_EFFECT):
            raise NotRecordableError(f"A recorded step may only call moe_core.ops, but this one calls {func}.")
        return func(*args, **(kwargs or {}))


class _NoWaiting(RecordingMode):
    """Refuses, before it can spoil a capture, what would make the host wait for the GPU."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Sorting tokens by expert starts with this, and ends by reading the experts' counts.
        if func.overloadpacket in (torch.ops.aten.cumsum, torch.ops.aten._local_scalar_dense, torch.ops.aten.nonzero):
            raise NotRecordableError(f"A CUDA graph cannot hold this step, because it calls {func}.")
        return func(*args, **(kwargs or {}))


def record(step: Callable[[], Tensor], device: torch.device) -> Replay:
    """Return a function that redoes `step` on the same buffers. Recording itself changes none of them.

    Write new inputs into the tensors that `step` read. Each replay overwrites the tensor that it returns.
    On a CPU, `replay(tokens, recorded)` redoes only the first so many of the tokens that the step was recorded with.
    """
    if is_intercepted():
        raise NotRecordableError("A tracer, a function transform or a dispatch mode would not see the replays.")

    # Inference mode would show a copying `reshape` as a view.
    with torch.inference_mode(False), torch.no_grad():
        if device.type == "cpu" and extension.active.cpu is not None:
            return _record_work(step, extension.Tape(extension.active.cpu.Work()))
        if device.type == "cuda" and {"expert_linear", "attend"} <= extension.active.cuda_names:
            return _record_graph(step, device)
    raise NotRecordableError(f"Recording needs the compiled kernels for {device.type}.")


def _record_work(step: Callable[[], Tensor], tape: extension.Tape) -> Replay:
    outer = extension.recording.set(tape)
    try:
        with _OnlyKernels():
            output = step()
    finally:
        extension.recording.reset(outer)

    def replay(tokens: int = 1, recorded: int = 1) -> Tensor:
        tape.work.run(torch.get_num_threads(), tokens, recorded)
        return output

    return replay


def _record_graph(step: Callable[[], Tensor], device: torch.device) -> Replay:
    # cuBLAS cannot start up during a capture.
    torch.ones(8, 8, device=device) @ torch.ones(8, 8, device=device)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph), _NoWaiting():
        output = step()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
