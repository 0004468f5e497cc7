"""`python -m moe_core` says which kernels are in use."""

from importlib.metadata import version

import torch

from moe_core.ops import extension


def _cpu_path() -> str:
    if extension.active.cpu is not None:
        return f"compiled kernels ({extension.active.cpu_build}), {torch.get_num_threads()} threads"
    if extension.cpu_builds():
        return "PyTorch reference, as MOE_CORE_CPU asks"
    return "PyTorch reference. The extension was not built: install a C++ compiler and reinstall moe-core for speed."


def _cuda_path() -> str:
    if not extension.has_cuda_build():
        return "PyTorch reference. The CUDA kernels were not built: they need nvcc at install time."
    if not torch.cuda.is_available():
        return "kernels built, but torch sees no GPU"

    on = ", ".join(sorted(extension.active.cuda_names)) or "none"
    off = ", ".join(sorted(extension.CUDA_KERNELS - extension.active.cuda_names))
    return f"compiled kernels: {on}" + (
        f". PyTorch reference for {off}; MOE_CORE_CUDA=all turns on all." if off else ""
    )


if __name__ == "__main__":
    print(f"moe-core {version('moe-core')}, torch {torch.__version__}")
    print(f"CPU: {_cpu_path()}")
    print(f"CUDA: {_cuda_path()}")
