"""Lookup and sums. Torch does them as fast; they are kernels so that a recorded step can hold them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from moe_core.ops.extension import launch, serves_inference


def embed(ids: Tensor, table: Tensor) -> Tensor:
    """The rows of `table` that `ids` name."""
    if ids.dtype != torch.int64 or not serves_inference("embed", ids, table):
        return F.embedding(ids, table)

    output = table.new_empty(*ids.shape, table.shape[1])
    launch("embed", ids.contiguous().view(-1), table.contiguous(), output.view(-1, table.shape[1]))
    return output


def add(left: Tensor, right: Tensor) -> Tensor:
    """The sum of two real tensors of one shape."""
    if not serves_inference("add", left, right):
        return left + right

    output = left.new_empty(left.shape, dtype=torch.promote_types(left.dtype, right.dtype))
    launch("add", *(tensor.contiguous().view(-1, left.shape[-1]) for tensor in (left, right, output)))
    return output


def increment(counters: Tensor) -> None:
    """Add one to a row of int64, in place."""
    if serves_inference("increment", counters):
        launch("increment", counters)
    else:
        counters += 1
