"""The best device and precision at hand."""

import ctypes
import platform
import sys
from pathlib import Path

import torch

from moe_core.errors import InputError

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_SHORT_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"The device '{name}' is not available here. Use cpu, or leave it out.") from None


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 in hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def free_bytes(device: torch.device) -> int:
    """The memory that a device could still give."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused

    import psutil

    return psutil.virtual_memory().available


def peak_bytes(device: torch.device) -> int:
    """The most that this process has held: in tensors on a GPU, and in all on the host."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset

    if sys.platform == "linux":
        # Here ru_maxrss would start from the parent's peak.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def keep_freed_memory() -> None:
    """Stop glibc from giving a step's tensors back to the system, only to fault their pages in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def is_out_of_memory(error: BaseException) -> bool:
    """Only a GPU's allocator has an error class for this."""
    words = "can't allocate memory", "not enough memory", "out of memory"
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(each in str(error) for each in words)


def choose_precision(name: str | torch.dtype | None, device: torch.device) -> tuple[torch.dtype, bool]:
    """The dtype to compute in, and whether weights and memory are to be int8."""
    is_int8 = str(name).lower().removeprefix("torch.") == "int8"
    return choose_dtype(None if is_int8 else name, device, also=", int8"), is_int8


def choose_dtype(name: str | torch.dtype | None, device: torch.device, also: str = "") -> torch.dtype:
    """The named precision, or else bf16 where that is fast and fp32 elsewhere. `also` is for the message."""
    if name is None or name == "auto":
        return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    if isinstance(name, torch.dtype):
        return name

    name = _SHORT_NAMES.get(name.lower(), name.lower())
    if name not in _DTYPES:
        raise InputError(f"The dtype '{name}' is unknown. Choose from: {', '.join(_DTYPES)}{also}.")
    return _DTYPES[name]
