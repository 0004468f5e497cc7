"""Every kernel against its PyTorch reference, in values and gradients."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from moe_core import LayeredKVMemory, ops
from moe_core.ops import extension
from moe_core.ops.segment import Span
from moe_core.ops.tiled import attend_packed, serves_tiles

pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])

SIZES = [(1, 1), (3, 7), (5, 64), (70, 131), (2, 1100)]


def tolerance(dtype):
    return {"atol": 2e-4, "rtol": 2e-4} if dtype == torch.float32 else {"atol": 3e-2, "rtol": 2e-2}


def as_list(result):
    return list(result) if isinstance(result, tuple) else [result]


def run(operation, inputs, gradients):
    inputs = [each.detach().requires_grad_(gradients and each.is_floating_point()) for each in inputs]
    outputs = as_list(operation(*inputs))
    if not gradients:
        return outputs

    reals = [each for each in outputs if each.is_floating_point()]
    incoming = [torch.arange(each.numel()).sin().bfloat16().view(each.shape).to(each) for each in reals]
    return outputs + list(torch.autograd.grad(reals, [each for each in inputs if each.requires_grad], incoming))


def check(name, operation, inputs, device, dtype, gradients=True):
    """The kernel in `dtype` against the reference in fp32, on the same rounded inputs."""
    inputs = [each.to(device) for each in inputs]
    if not extension.serves(name, *inputs):
        assert name not in extension.CUDA_KERNELS
        pytest.skip("has only a CPU build")

    actual = run(operation, inputs, gradients)
    with ops.use_kernels(cpu="reference", cuda="reference"):
        expected = run(operation, [each.float() if each.is_floating_point() else each for each in inputs], gradients)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours.to(theirs.dtype), theirs, **tolerance(dtype))


def some_experts(tokens, chosen, count):
    """Expert 0 is never chosen, and every third token is padding."""
    experts = torch.rand(tokens, count - 1).argsort(1)[:, :chosen] + 1
    experts[2::3] = -1
    return experts


@pytest.mark.parametrize(("tokens", "count", "chosen"), [(0, 4, 2), (1, 1, 1), (3, 8, 2), (130, 7, 7), (300, 33, 4)])
def test_route(compiled, dtype, tokens, count, chosen):
    # Rounding to bf16 makes ties, which must break the same way.
    logits = (4 * torch.randn(tokens, count)).to(dtype).float()
    check("route", lambda logits: ops.route(logits, chosen), [logits], compiled, torch.float32)


@pytest.mark.parametrize(("tokens", "width"), SIZES)
def test_permute(compiled, dtype, tokens, width):
    plan = ops.plan_dispatch(some_experts(tokens, 2, 5).to(compiled), 5)
    inputs = [torch.randn(tokens, width, dtype=dtype), plan.slots]
    check("permute", partial(ops.permute, rows=plan.rows), inputs, compiled, dtype)


@pytest.mark.parametrize(("tokens", "width"), SIZES)
def test_combine(compiled, dtype, tokens, width):
    plan = ops.plan_dispatch(some_experts(tokens, 3, 5).to(compiled), 5)
    weights = torch.rand(tokens, 3)
    check("combine", ops.combine, [torch.randn(plan.rows, width, dtype=dtype), plan.slots, weights], compiled, dtype)

    in_order = [torch.randn(3 * tokens, width, dtype=dtype), weights]
    check("combine", lambda rows, weights: ops.combine(rows, None, weights), in_order, compiled, dtype)


@pytest.mark.parametrize(
    ("tokens", "width", "height"), [(1, 1, 1), (1, 256, 384), (3, 37, 5), (7, 72, 131), (32, 19, 4)]
)
@pytest.mark.parametrize("shared_input", [True, False])
def test_expert_linear(compiled, dtype, tokens, width, height, shared_input):
    inputs = torch.randn(tokens if shared_input else 2 * tokens, width, dtype=dtype)
    weight = torch.randn(4, height, width, dtype=dtype) * width**-0.5
    check("expert_linear", ops.expert_linear, [inputs, weight, some_experts(tokens, 2, 4)], compiled, dtype, False)


@pytest.mark.parametrize(
    ("tokens", "width", "height"), [(1, 1, 1), (2, 256, 515), (1, 2056, 9), (2, 1100, 9), (7, 37, 5), (32, 16, 130)]
)
def test_linear(compiled, dtype, tokens, width, height):
    inputs = [torch.randn(tokens, width, dtype=dtype), torch.randn(height, width, dtype=dtype) * width**-0.5]
    check("linear", ops.linear, inputs, compiled, dtype, gradients=False)


@pytest.mark.parametrize(
    ("heads", "groups", "size", "horizon"), [(1, 1, 2, 0), (6, 2, 22, 5), (4, 1, 64, 70), (3, 3, 80, 9)]
)
def test_attend(compiled, dtype, heads, groups, size, horizon):
    def stream(kind):
        memory = LayeredKVMemory([horizon], 3, groups, size, max_pinned=4, max_rewind=2, dtype=kind, device=compiled)
        memory.pin(torch.tensor([0, 4, 1]))
        positions = torch.tensor([[-1] * 4, [0, 1, 2, 3], [0, 1, -1, -1]], device=compiled)
        memory.write(0, *prefix, positions)
        memory.advance((positions >= 0).sum(1))

        outputs = []
        for step in steps:
            outputs.append(ops.attend(step.to(kind), memory.layers[0]))
            memory.advance()
        return torch.stack(outputs).float(), memory.layers[0].keys.float(), memory.layers[0].values.float()

    prefix = torch.randn(2, 3, groups, 4, size, dtype=dtype, device=compiled)
    steps = torch.randn(2 * horizon + 9, 3, heads + 2 * groups, size, dtype=dtype, device=compiled)
    assert extension.serves_inference("attend", steps, prefix)
    actual = stream(dtype)
    with ops.use_kernels(cpu="reference", cuda="reference"):
        assert_close(actual, stream(torch.float32), **tolerance(dtype))


@pytest.mark.parametrize(("size", "horizon", "kept"), [(64, 2000, 16), (22, 700, 11), (256, 0, 16), (8, 300, 1)])
def test_attend_over_long_memories_of_segments(compiled, dtype, size, horizon, kept):
    def attended(kind):
        memory = LayeredKVMemory([horizon], 5, 2, size, segment=16, kept=[kept], dtype=kind, device=compiled)
        memory.advance(torch.tensor([0, 15, 16, 1500, 1_000_003], device=compiled))
        memory.layers[0].keys.copy_(stored[0])
        memory.layers[0].values.copy_(stored[1])
        return ops.attend(heads.to(kind), memory.layers[0]).float(), memory.layers[0].keys.float()

    stored = torch.randn(2, 5, 2, horizon + 16, size, dtype=dtype)
    heads = 3 * torch.randn(5, 8, size, dtype=dtype, device=compiled)
    actual = attended(dtype)
    with ops.use_kernels(cpu="reference", cuda="reference"):
        assert_close(actual, attended(torch.float32), **tolerance(dtype))


@pytest.mark.parametrize("time", [1, 7, 150])
@pytest.mark.parametrize("size", [16, 64])
def test_attend_segment_matches_the_plain_formula(compiled, dtype, time, size):
    memory = LayeredKVMemory([400], 3, 2, size, segment=150, dtype=dtype, device=compiled).layers[0]
    memory.keys.normal_()
    memory.values.normal_()
    spans = [Span(0, 0), Span(20, 100), Span(500, 400)]

    def plain(queries, keys, values):
        rows = []
        for row, (oldest, count) in enumerate(spans):
            slots = [(oldest + slot) % 550 for slot in range(count)]
            seen = torch.cat([memory.keys[row][:, slots].float(), keys[row]], 1).repeat_interleave(3, 0)
            mixed = torch.cat([memory.values[row][:, slots].float(), values[row]], 1).repeat_interleave(3, 0)
            later = torch.ones(time, count + time, device=compiled).triu(count + 1).bool()
            rows.append((queries[row] @ seen.mT / size**0.5).masked_fill(later, -torch.inf).softmax(-1) @ mixed)
        return torch.stack(rows)

    inputs = [torch.randn(3, heads, time, size, dtype=dtype, device=compiled) for heads in (6, 2, 2)]
    actual = run(partial(ops.attend_segment, memory=memory, spans=spans), inputs, gradients=True)
    with torch.no_grad():
        assert_close(ops.attend_segment(*inputs, memory, spans), actual[0])
    for ours, theirs in zip(actual, run(plain, [each.float() for each in inputs], gradients=True), strict=True):
        assert_close(ours.float(), theirs, **tolerance(dtype))


@pytest.mark.parametrize(("tokens", "width"), SIZES[1:])
def test_rms_norm(compiled, dtype, tokens, width):
    inputs = [torch.randn(tokens, width, dtype=dtype), torch.randn(width, dtype=dtype)]
    check("rms_norm", partial(ops.rms_norm, eps=1e-6), inputs, compiled, dtype)


@pytest.mark.parametrize(("tokens", "width"), SIZES)
@pytest.mark.parametrize("gated", [True, False])
def test_activate(compiled, dtype, tokens, width, gated):
    inputs = 3 * torch.randn(tokens, 2 * width, dtype=dtype)
    inputs[-1, 0], inputs[0, 0] = 200, -200
    check("activate", partial(ops.activate, gated=gated), [inputs], compiled, dtype)


@pytest.mark.parametrize("size", [2, 22, 64])
def test_rotary(compiled, dtype, size):
    positions = torch.tensor([0, 1, 77, 5_000_000])
    check("rotation_at", lambda at: ops.rotation_at(at, size, 1e4), [positions], compiled, torch.float32, False)

    rotation = ops.rotation_at(positions, size, 1e4).to(compiled)
    check(
        "rotate", lambda heads: ops.rotate(heads, rotation, 3), [torch.randn(4, 5, size, dtype=dtype)], compiled, dtype
    )


@pytest.mark.parametrize(("tokens", "width"), SIZES)
def test_cross_entropy(compiled, dtype, tokens, width):
    logits, targets = 30 * torch.randn(tokens, width, dtype=dtype), torch.randint(width, (tokens,))
    targets[1::3] = -100
    check("cross_entropy", ops.cross_entropy, [logits, targets], compiled, dtype)


def test_embed_and_add(compiled, dtype):
    table = torch.randn(9, 13, dtype=dtype)
    check("embed", ops.embed, [torch.randint(9, (2, 70)), table], compiled, dtype, gradients=False)
    check("add", ops.add, [table, table.flip(0)], compiled, dtype, gradients=False)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (5, 5), (130, 130), (300, 341)])
def test_causal_attention_matches_the_plain_formula(dtype, queries, keys):
    bias = torch.full((2, queries, keys), -torch.inf).triu(keys - queries + 1)
    bias[1, 2:, 1:2] = -torch.inf

    def plain(queries, keys, values):
        keys, values = keys.repeat_interleave(3, 1), values.repeat_interleave(3, 1)
        return (queries @ keys.mT / 4 + bias[:, None]).softmax(-1) @ values

    inputs = [torch.randn(2, heads, time, 16, dtype=dtype) for heads, time in ((6, queries), (2, keys), (2, keys))]
    actual = run(partial(ops.causal_attention, bias=bias.to(dtype)), inputs, gradients=True)
    for ours, theirs in zip(actual, run(plain, [each.float() for each in inputs], gradients=True), strict=True):
        assert_close(ours.float(), theirs, **tolerance(dtype))


@pytest.mark.parametrize("time", [1, 70, 300])
def test_packed_attention_matches_the_plain_formula_wherever_padding_lies(dtype, time):
    inputs = [torch.randn(3, heads, time, 64, dtype=dtype) for heads in (4, 2, 2)]
    if not serves_tiles(inputs[0]):
        pytest.skip("needs bf16, and a processor that multiplies it")
    real = torch.rand(3, time) < torch.tensor([[1.0], [0.7], [0.1]])
    hidden = ~(real[:, None] | torch.eye(time, dtype=torch.bool)) | torch.ones(time, time).triu(1).bool()

    def plain(queries, keys, values):
        scores = (queries @ keys.repeat_interleave(2, 1).mT / 8).masked_fill(hidden[:, None], -torch.inf)
        return scores.softmax(-1) @ values.repeat_interleave(2, 1) * real[:, None, :, None]

    actual = run(lambda *heads: attend_packed(*heads, real) * real[:, None, :, None], inputs, gradients=True)
    for ours, theirs in zip(actual, run(plain, [each.float() for each in inputs], gradients=True), strict=True):
        assert_close(ours.float(), theirs, **tolerance(dtype))
