"""The expert layer's forward and backward passes, against transformers' grouped experts and, on a GPU, Liger's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timing import Bench, in_turn, rate, report
from transformers import MixtralConfig
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

from moe_core import MoE

# Width, expert width, and experts for each token. The peers have only SwiGLU, so the adapter's shape gets that too.
SHAPES = {"MIDILM's": (1024, 4096, 2), "the adapter's": (2560, 1280, 4)}


def _at_shape(bench: Bench, name: str, width: int, inner: int, chosen: int) -> None:
    tokens = 1024 if bench.device.type == "cpu" else 16_384
    config = MixtralConfig(hidden_size=width, intermediate_size=inner, experts_implementation="grouped_mm")
    with bench.device:
        layer, hidden = MoE(width, inner, 8, chosen).to(bench.dtype), torch.randn(tokens, width, dtype=bench.dtype)
    with torch.no_grad():
        routing = layer.router(hidden)
    inputs = hidden.requires_grad_(), routing.experts, routing.weights.requires_grad_()

    def sharing_weights(kind: Any) -> Callable[[], torch.Tensor]:
        with torch.device("meta"):
            peer = kind(config)
        peer.gate_up_proj, peer.down_proj = layer.experts.input_weight, layer.experts.output_weight
        return partial(peer, *inputs)

    def step(forward: Callable[[], torch.Tensor]) -> None:
        output = forward()
        torch.autograd.grad(output, [hidden, routing.weights, *layer.experts.parameters()], output.detach())

    peers = {"transformers' grouped experts": sharing_weights(MixtralExperts)}
    if bench.device.type == "cuda":
        from liger_kernel.transformers.swiglu import LigerExperts

        peers["Liger"] = sharing_weights(LigerExperts)

    forwards = {"ours": partial(layer.experts, hidden, routing)} | peers
    speeds = in_turn({key: rate(partial(step, each), tokens) for key, each in forwards.items()}, bench.rounds)
    share = 18 * chosen * width * inner * speeds["ours"] / bench.flops()
    for peer in peers:
        report(f"experts at {name} shape, forward and backward", speeds["ours"], {peer: speeds[peer]}, share)


def experts(bench: Bench) -> None:
    for name, (width, inner, chosen) in SHAPES.items():
        _at_shape(bench, name, width // (8 if bench.small else 1), inner // (8 if bench.small else 1), chosen)
