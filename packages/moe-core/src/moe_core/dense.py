"""Dense layers built on `ops`, so that a step through them can be recorded."""

import torch
from torch import Tensor, nn

from moe_core import ops


class Linear(nn.Linear):
    """A linear layer without bias."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__(input_size, output_size, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight)


class Embedding(nn.Embedding):
    """A plain table of embeddings."""

    def __init__(self, vocab_size: int, hidden_size: int) -> None:
        super().__init__(vocab_size, hidden_size)

    def forward(self, input: Tensor) -> Tensor:
        return ops.embed(input, self.weight)


class RMSNorm(nn.Module):
    """Scale each token to a root mean square of one, then by a learned gain."""

    def __init__(self, hidden_size: int, eps: float = 1e-6) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(hidden_size))

    def forward(self, hidden: Tensor) -> Tensor:
        return ops.rms_norm(hidden, self.weight, self.eps)


class SwiGLU(nn.Module):
    """A gated feed-forward layer: one expert that every token goes through."""

    def __init__(self, hidden_size: int, intermediate_size: int) -> None:
        super().__init__()
        self.gate_up_proj = Linear(hidden_size, 2 * intermediate_size)
        self.down_proj = Linear(intermediate_size, hidden_size)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.down_proj(ops.activate(self.gate_up_proj(hidden), gated=True))
