"""Rows of real numbers stored as int8, for weights and for memory.

A row holds round(number / scale), and then a trailer: the scale in fp32, and four spare bytes that keep rows aligned.
Since each row carries its own scale, whatever moves or selects rows needs to know nothing of this.
"""

import torch
from torch import Tensor

from moe_core.ops.extension import DTYPES, launch, serves_inference

# This matches INT8_TRAILER in csrc/tensor.h.
TRAILER = 8


def stored_width(width: int, dtype: torch.dtype | None) -> int:
    return width + TRAILER if dtype == torch.int8 else width


def stored_as(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """Real `rows`, [..., width], in any dtype."""
    if dtype != torch.int8:
        return rows.to(dtype)

    scales = rows.abs().amax(-1, keepdim=True).float() / 127
    levels = (rows / scales).nan_to_num_(0).round_().to(torch.int8)
    return torch.cat([levels, torch.cat([scales, torch.zeros_like(scales)], -1).view(torch.int8)], -1)


def split_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the levels, [..., width], and the fp32 scales, [..., 1], of int8 `rows`."""
    width = rows.shape[-1] - TRAILER
    scales = rows[..., width : width + 4].clone(memory_format=torch.contiguous_format).view(torch.float32)
    return rows[..., :width], scales


def convert(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """Real or int8 `rows` as real numbers of `dtype`."""
    if rows.dtype == dtype:
        return rows

    width = rows.shape[-1] - stored_width(0, rows.dtype)
    if dtype in DTYPES and serves_inference("convert", rows):
        output = rows.new_empty(*rows.shape[:-1], width, dtype=dtype)
        launch("convert", rows.contiguous().view(-1, rows.shape[-1]), output.view(-1, width))
        return output

    if rows.is_floating_point():
        return rows.to(dtype)
    levels, scales = split_rows(rows)
    return (levels * scales).to(dtype)
