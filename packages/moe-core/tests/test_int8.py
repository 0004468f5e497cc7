import struct
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from moe_core import Attention, LayeredKVMemory, MoE, Placement, SwiGLU, ops
from moe_core.ops.int8 import stored_as
from moe_core.quantizing import quantize


def rounded(rows):
    """By the definition: each row in 127 steps up to its largest number."""
    step = rows.abs().amax(-1, keepdim=True) / 127
    return (rows / step).round() * step


def test_a_row_is_its_levels_then_its_scale(device):
    rows = stored_as(torch.tensor([[254.0, -100.0, 2.9], [0.0, 0.0, 0.0]], device=device), torch.int8)
    assert rows.tolist() == [[127, -50, 1, *struct.unpack("8b", struct.pack("<ff", 2, 0))], [0] * 11]
    assert ops.convert(rows, torch.float32).tolist() == [[254, -100, 2], [0, 0, 0]]


@pytest.mark.parametrize("tokens", [1, 7, 50])
@pytest.mark.parametrize("width", [37, 128])
@torch.no_grad()
def test_int8_layers_compute_what_their_rounded_weights_would(device, tokens, width):
    layers, hidden = nn.ModuleList([SwiGLU(width, 70), MoE(width, 45, 4)]).to(device), torch.randn(tokens, width)
    plain = deepcopy(layers)
    for name, weight in plain.named_parameters():
        weight.copy_(weight if "router" in name else rounded(weight))
    quantize(layers)

    assert sum(each.nbytes for each in layers.state_dict().values()) < 1.3 * sum(map(torch.numel, plain.parameters()))
    assert_close(layers[0](hidden.to(device)), plain[0](hidden.to(device)))
    assert_close(layers[1](hidden.to(device))[0], plain[1](hidden.to(device))[0])


@pytest.mark.parametrize(("segment", "size"), [(1, 64), (8, 64), (8, 22)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@torch.no_grad()
def test_an_int8_memory_stays_close_to_a_real_one_in_passes_and_in_steps(device, segment, size, dtype):
    attention, hidden = Attention(2 * size, 2, 1, 0).to(device, dtype), torch.randn(2, 48, 2 * size).to(device, dtype)

    def streamed(kind):
        memory, outputs = LayeredKVMemory([20], 2, 1, size, segment=segment, dtype=kind, device=device), []
        for part in hidden.split([8, 8, *[1] * 16, 8, 5, 1, 2], dim=1):
            placement = Placement(part, None, size, 1e4, memory)
            outputs.append(attention(part, placement))
            placement.finish()
        return torch.cat(outputs, 1).float(), memory.nbytes

    (ours, small), (expected, large) = streamed(torch.int8), streamed(dtype)
    assert 0 < (ours - expected).norm() < 0.015 * expected.norm()
    assert small < 0.7 * large
