"""Which compiled kernels exist here, and how they are called."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from moe_core.ops.transforms import PLAIN_TENSOR_TYPES, is_intercepted

# The order matches Dtype in csrc/tensor.h.
DTYPES = {torch.float32: 0, torch.bfloat16: 1, torch.int64: 2, torch.int8: 3}

CUDA_KERNELS = frozenset(
    "route permute combine linear expert_linear attend rms_norm activate rotation_at rotate".split()
)

# A kernel joins this set, and so runs by default, once its parity tests have passed on a real GPU.
VERIFIED_CUDA_KERNELS = frozenset(
    "route permute combine linear expert_linear attend rms_norm activate rotation_at rotate".split()
)


def _is_built(name: str) -> bool:
    return find_spec(f"moe_core._{name}") is not None


def cpu_builds() -> list[str]:
    """The installed CPU builds that this processor can run, fastest first."""
    wide = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}.get(torch.backends.cpu.get_cpu_capability(), [])
    wide = ["avx512bf16", *wide] if "avx512" in wide and torch.cpu._is_avx512_bf16_supported() else wide
    return [name for name in [*wide, "portable"] if _is_built(name)]


def has_cuda_build() -> bool:
    """Whether the CUDA kernels were compiled. They may still be switched off."""
    return _is_built("cuda")


@dataclass(frozen=True)
class Kernels:
    """The compiled code in use. Whatever it lacks runs as its PyTorch reference."""

    cpu_build: str
    cpu: ModuleType | None
    cuda: ModuleType | None
    cuda_names: frozenset[str]


def _choose(cpu: str | None, cuda: str | None) -> Kernels:
    builds = [*cpu_builds(), "reference"]
    cpu = cpu or builds[0]
    if cpu not in builds:
        raise ValueError(f"The CPU kernels '{cpu}' are not available here. Choose from: {', '.join(builds)}.")

    selections = {"verified": VERIFIED_CUDA_KERNELS, "all": CUDA_KERNELS, "reference": frozenset[str]()}
    cuda = cuda or "verified"
    if cuda not in selections:
        raise ValueError(f"The CUDA kernels '{cuda}' are unknown. Choose from: {', '.join(selections)}.")
    cuda_names = selections[cuda] if has_cuda_build() else frozenset()

    return Kernels(
        cpu_build=cpu,
        cpu=None if cpu == "reference" else import_module(f"moe_core._{cpu}"),
        cuda=import_module("moe_core._cuda") if cuda_names else None,
        cuda_names=cuda_names,
    )


active = _choose(os.environ.get("MOE_CORE_CPU"), os.environ.get("MOE_CORE_CUDA"))


@contextmanager
def use_kernels(cpu: str | None = None, cuda: str | None = None) -> Iterator[None]:
    """Switch the whole process's kernels for a while, as MOE_CORE_CPU and MOE_CORE_CUDA do for good."""
    global active
    previous, active = active, _choose(cpu, cuda)
    try:
        yield
    finally:
        active = previous


@cache
def is_ampere_or_newer(device: torch.device) -> bool:
    """The CUDA build and torch's grouped products both start at sm_80."""
    return torch.cuda.get_device_capability(device) >= (8, 0)


def serves(name: str, *tensors: Tensor) -> bool:
    """Whether the kernel `name` is compiled, switched on, and able to read these tensors."""
    if is_intercepted(*tensors):
        return False
    device = tensors[0].device
    for tensor in tensors:
        if tensor.dtype not in DTYPES or tensor.device != device:
            return False
    if device.type == "cpu":
        return active.cpu is not None
    if any(each.dtype == torch.int8 for each in tensors):
        return False
    return device.type == "cuda" and name in active.cuda_names and is_ampere_or_newer(device)


def serves_inference(name: str, *tensors: Tensor) -> bool:
    """Like `serves`, for kernels that have no backward pass and know nothing of autocast."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return False
    return serves(name, *tensors) and not torch.is_autocast_enabled(tensors[0].device.type)


@dataclass
class Tape:
    """CPU work that was recorded instead of run, with the tensors that it points into."""

    work: Any
    tensors: list[Tensor] = field(default_factory=list)


recording: ContextVar[Tape | None] = ContextVar("recording", default=None)


def _as_argument(value: Tensor | float | None) -> tuple[int, ...] | float:
    if value is None:
        return ()
    if not isinstance(value, Tensor):
        return value
    if type(value) not in PLAIN_TENSOR_TYPES:
        raise TypeError(f"Kernels take plain tensors, got {type(value).__name__}.")
    if not value.is_contiguous():
        raise ValueError("Kernels take contiguous tensors.")
    return (value.data_ptr(), DTYPES[value.dtype], *value.shape)


def launch(name: str, first: Tensor, *others: Tensor | float | None) -> None:
    """Run a kernel that `serves` these tensors, or add it to the step that is being recorded."""
    tensors = [value for value in (first, *others) if isinstance(value, Tensor)]
    if any(tensor.device != first.device for tensor in tensors):
        raise ValueError(f"{name}: all tensors must be on one device.")
    arguments = [_as_argument(value) for value in (first, *others)]

    if first.is_cuda:
        with torch.cuda.device(first.device):
            getattr(active.cuda, name)(first.device.index, torch.cuda.current_stream().cuda_stream, *arguments)
        return

    work = getattr(active.cpu, name)(*arguments)
    if tape := recording.get():
        tape.work.extend(work)
        tape.tensors += tensors
    else:
        work.run(torch.get_num_threads(), 1, 1)
