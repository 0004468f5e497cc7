"""Matrix products: dense, grouped by expert, and for the few tokens of a decode step. Weights may be int8 rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from moe_core.ops.extension import is_ampere_or_newer, launch, serves_inference
from moe_core.ops.int8 import convert
from moe_core.ops.transforms import is_transformed

# Up to here, reading the weights takes longer than multiplying by them, and the kernels beat a BLAS.
FEW_TOKENS = 32

# The CUDA kernel reads a dense matrix once for each token.
_FEW_DENSE_TOKENS_ON_GPU = 2


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which a product with `tensor` runs: autocast's, when that is on."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def linear(inputs: Tensor, weight: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`inputs @ weight.T`. With `dtype`, the product is taken and returned in it, whatever autocast says."""
    few = FEW_TOKENS if inputs.is_cpu else _FEW_DENSE_TOKENS_ON_GPU
    if inputs.shape[:-1].numel() <= few and serves_inference("linear", inputs, weight):
        output = inputs.new_empty(*inputs.shape[:-1], len(weight), dtype=dtype)
        flat = inputs.contiguous().view(-1, inputs.shape[-1])
        launch("linear", flat, weight.contiguous(), output.view(-1, len(weight)))
        return output

    weight = weight if weight.is_floating_point() else convert(weight, dtype or inputs.dtype)
    if dtype is None:
        return F.linear(inputs, weight)
    with torch.autocast(inputs.device.type, enabled=False):
        return F.linear(inputs.to(dtype), weight.to(dtype))


def grouped_linear(rows: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
    """Multiply each expert's run of `rows` by its matrix in `weight`, [experts, out, in]."""
    dtype = compute_dtype(rows)
    rows, weight = rows.to(dtype), weight.to(dtype) if weight.is_floating_point() else weight

    if is_transformed(rows, weight, ends):
        # Every matrix multiplies every row, so that no shape depends on `ends`.
        experts = (torch.arange(len(rows), device=rows.device)[:, None] >= ends[:-1]).sum(1, keepdim=True)
        output = F.linear(rows, convert(weight[0], dtype))
        for index in range(1, len(weight)):
            output = F.linear(rows, convert(weight[index], dtype)).where(experts == index, output)
        return output

    # grouped_mm wants 16-byte strides, has no fp64, and on a GPU is documented only for bf16.
    aligned = weight.dtype == dtype and all(size * dtype.itemsize % 16 == 0 for size in weight.shape[1:])
    # Its shape inference, which `torch.compile` runs, takes only bf16.
    on_cpu = rows.is_cpu and (dtype == torch.bfloat16 if torch.compiler.is_compiling() else dtype != torch.float64)
    on_gpu = rows.is_cuda and dtype == torch.bfloat16 and is_ampere_or_newer(rows.device)
    if aligned and len(rows) and (on_cpu or on_gpu):
        return F.grouped_mm(rows, weight.transpose(1, 2), offs=ends)

    runs = rows.tensor_split(ends[:-1].tolist())
    return torch.cat([F.linear(run, convert(matrix, dtype)) for run, matrix in zip(runs, weight, strict=True)])


def expert_linear(inputs: Tensor, weight: Tensor, experts: Tensor) -> Tensor:
    """Multiply a few tokens by their experts' matrices without sorting them, giving [tokens · chosen, out].

    `experts` is [tokens, chosen], where -1 gives zeros. `inputs` has a row per token, or one per token and expert.
    """
    if serves_inference("expert_linear", inputs, weight, experts):
        output = inputs.new_empty(experts.numel(), weight.shape[1])
        launch("expert_linear", inputs.contiguous(), weight.contiguous(), experts.contiguous(), output)
        return output

    pairs = experts.flatten()
    inputs = inputs.repeat_interleave(len(pairs) // len(inputs), dim=0)
    return torch.einsum("poi,pi->po", convert(weight[pairs], inputs.dtype), inputs) * (pairs >= 0)[:, None]
