"""The paper's adapter, and the dense baseline that it is compared with."""

from typing import Literal

from torch import Tensor, nn

from moe_core import InputError, MoE, ops
from moe_core.dense import Linear
from moe_core.routing import Routing

Layout = Literal["parallel", "serial"]

# The dense baseline ends in a norm. With this gain it starts at the scale of the sparse adapter's output.
DENSE_OUTPUT_GAIN = 0.2


class FeedForward(nn.Module):
    """LayerNorm, then two linear layers around a SiLU."""

    def __init__(self, input_size: int, intermediate_size: int, output_size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(input_size)
        self.up_proj = Linear(input_size, intermediate_size)
        self.down_proj = Linear(intermediate_size, output_size)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.down_proj(ops.activate(self.up_proj(self.norm(hidden)), gated=False))


def _without_padding(output: Tensor, mask: Tensor | None) -> Tensor:
    return output if mask is None else output.where(mask.bool()[..., None], 0)


class MoeAdapter(nn.Module):
    """Routed experts and a shared block, from audio features to a language model's embeddings.

    `serial` feeds the experts' sum to the shared block, as the paper describes. `parallel` adds the two, which gives
    the parameter counts that it reports. The widths default to the paper's, scaled to `input_size`.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        num_experts: int = 8,
        experts_per_token: int = 4,
        expert_size: int | None = None,
        shared_size: int | None = None,
        layout: Layout = "parallel",
    ) -> None:
        super().__init__()
        if layout not in ("parallel", "serial"):
            raise InputError(f"The layout is parallel or serial, not {layout!r}.")

        self.input_size, self.output_size, self.layout = input_size, output_size, layout
        mixed_size = output_size if layout == "parallel" else input_size
        expert_size = expert_size or max(1, input_size // 2)

        self.norm = nn.LayerNorm(input_size)
        self.moe = MoE(input_size, expert_size, num_experts, experts_per_token, "silu", mixed_size)
        self.shared = FeedForward(input_size, shared_size or 4 * input_size, output_size)

    def forward(self, hidden: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Routing]:
        """Adapt `hidden`, [..., input], and say how it was routed. Padding, where `mask` is false, gives zeros."""
        mixed, routing = self.moe(self.norm(hidden), mask)
        output = mixed + self.shared(hidden) if self.layout == "parallel" else self.shared(mixed)
        return _without_padding(output, mask), routing

    def count_weights(self, active: bool = False) -> int:
        """The numbers in all matrices, or in those that one token passes through."""
        experts = sum(each.numel() for each in self.moe.experts.parameters())
        total = sum(each.numel() for each in self.parameters() if each.dim() > 1)
        router = self.moe.router
        return total - experts + experts * router.experts_per_token // len(router.weight) if active else total


class DenseAdapter(nn.Module):
    """The baseline: one wide feed-forward block between two norms. The width defaults to the paper's, scaled."""

    def __init__(self, input_size: int, output_size: int, intermediate_size: int | None = None) -> None:
        super().__init__()
        self.shared = FeedForward(input_size, intermediate_size or 8 * input_size, output_size)
        self.output_norm = nn.LayerNorm(output_size)
        nn.init.constant_(self.output_norm.weight, DENSE_OUTPUT_GAIN)

    @classmethod
    def matching(cls, sparse: MoeAdapter) -> "DenseAdapter":
        """The dense twin: as many weights as the experts and the shared block of `sparse` have."""
        weights = sparse.count_weights() - sparse.moe.router.weight.numel()
        return cls(sparse.input_size, sparse.output_size, round(weights / (sparse.input_size + sparse.output_size)))

    def forward(self, hidden: Tensor, mask: Tensor | None = None) -> tuple[Tensor, None]:
        """As MoeAdapter's, with no routing."""
        return _without_padding(self.output_norm(self.shared(hidden)), mask), None
