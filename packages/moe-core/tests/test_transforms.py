"""The layers under second derivatives, tracers, function transforms, tensor subclasses and checkpointing."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.distributed.tensor import Replicate, distribute_module, distribute_tensor, init_device_mesh
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from moe_core import Attention, Linear, MoE, Placement, RMSNorm, SwiGLU, balance_loss, ops
from moe_core.ops.causal import attend_blockwise
from moe_core.ops.tiled import attend_tiled, serves_tiles


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.moe, self.mlp = RMSNorm(16), MoE(16, 8, 4, 2), SwiGLU(16, 8)
        nn.init.normal_(self.moe.router.weight)

    def forward(self, hidden):
        return self.mlp(self.moe(self.norm(hidden))[0] + hidden)


class Block(FeedForward):
    def __init__(self):
        super().__init__()
        self.attention = Attention(16, 2, 1, layer=0)

    def forward(self, hidden):
        return super().forward(hidden + self.attention(hidden, Placement(hidden, None, 8, 100.0)))


def compute_derivatives(loss, leaves):
    """Return the gradients of `loss`, then those of their squared norm."""
    first = torch.autograd.grad(loss, leaves, create_graph=True)
    second = torch.autograd.grad(sum(grad.float().square().sum() for grad in first), leaves)
    return [grad.double().cpu() for grad in (*first, *second)]


def assert_relatively_close(actual, expected, tolerance):
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).norm() <= tolerance * expected_tensor.norm()


def test_second_derivatives_match_float64(device):
    block, hidden, targets = Block(), torch.randn(2, 20, 16), torch.randint(16, (2, 20))

    def differentiate(device, dtype):
        model, inputs = copy.deepcopy(block).to(device, dtype), hidden.to(device, dtype).requires_grad_()
        with sdpa_kernel(SDPBackend.MATH):
            loss = ops.cross_entropy(model(inputs), targets.to(device)).sum()
        return compute_derivatives(loss, [inputs, *model.parameters()])

    # No kernel or custom gradient takes float64.
    assert_relatively_close(differentiate(device, torch.float32), differentiate("cpu", torch.float64), 1e-4)


@pytest.mark.parametrize("tiled", [False, True])
def test_second_derivatives_of_attention_over_a_past_match_torch(tiled):
    dtype = torch.bfloat16 if tiled else torch.float32
    leaves = [torch.randn(1, count, 140, 64, dtype=dtype, requires_grad=True) for count in (4, 2, 2)]
    rings = torch.randn(2, 1, 2, 30, 64, dtype=dtype)
    past = rings[..., [*range(25, 30), *range(15)], :]
    if tiled and not serves_tiles(leaves[0]):
        pytest.skip("needs AVX-512 bf16")

    bias = torch.full((1, 140, 140), -torch.inf).triu(1)
    actual = attend_tiled(*leaves, *rings, 25, 20) if tiled else attend_blockwise(*leaves, bias, [past[0]], [past[1]])
    keys, values = (torch.cat([old, new], dim=2).float() for old, new in zip(past, leaves[1:], strict=True))
    with sdpa_kernel(SDPBackend.MATH):
        expected = F.scaled_dot_product_attention(
            leaves[0].float(), keys, values, F.pad(bias, (20, 0)), enable_gqa=True
        )
    derivatives = [compute_derivatives(output.float().square().sum(), leaves) for output in (actual, expected)]
    assert_relatively_close(*derivatives, 0.05 if tiled else 1e-4)


TRACERS = {
    "make_fx": lambda block, inputs: make_fx(block)(inputs),
    "pre_dispatch": lambda block, inputs: make_fx(block, pre_dispatch=True)(inputs),
    "fake": lambda block, inputs: make_fx(block, tracing_mode="fake", _allow_non_fake_inputs=True)(inputs),
    "jit": lambda block, inputs: torch.jit.trace(block, inputs, check_trace=False),
    "export": lambda block, inputs: torch.export.export(block, (inputs,)).module(),
    "functionalize": lambda block, inputs: torch.func.functionalize(block),
    "compile": lambda block, inputs: torch.compile(block, backend="aot_eager"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("grad_enabled", [False, True])
def test_a_traced_block_is_right_for_inputs_with_another_routing(tracer, grad_enabled):
    block, hidden = Block(), torch.randn(2, 9, 16)
    with torch.set_grad_enabled(grad_enabled):
        traced = TRACERS[tracer](block, torch.ones_like(hidden))
        assert_close(traced(hidden), block(hidden))


def test_traced_dispatch_operations_are_right_for_another_routing():
    weight, hidden = torch.randn(4, 8, 8), torch.randn(50, 8)

    def multiply(experts):
        plan = ops.plan_dispatch(experts, 4)
        rows = ops.grouped_linear(ops.permute(hidden, plan.slots, plan.rows), weight, plan.ends)
        return ops.combine(rows, plan.slots, torch.ones(50, 1))

    experts = torch.randint(4, (50, 1))
    actual = make_fx(multiply)(torch.zeros_like(experts))(experts)
    assert_close(actual, (weight[experts[:, 0]] @ hidden[..., None])[..., 0])


@pytest.mark.filterwarnings("ignore")
def test_function_transforms_match_plain_autograd():
    block, hidden, tangent = Block(), torch.randn(1, 3, 16), torch.randn(1, 3, 16)
    jacobian = torch.autograd.functional.jacobian(block, hidden)
    assert_close(torch.autograd.functional.jacobian(block, hidden, vectorize=True), jacobian)
    assert_close(torch.func.jacrev(block)(hidden), jacobian)
    assert_close(torch.vmap(block)(torch.stack([hidden, tangent])), torch.stack([block(hidden), block(tangent)]))

    with torch.no_grad(), forward_ad.dual_level():
        actual = forward_ad.unpack_dual(block(forward_ad.make_dual(hidden, tangent))).tangent
    assert_close(actual, (jacobian * tangent).sum((3, 4, 5)))


@torch.no_grad()
def test_a_dispatch_mode_sees_every_product():
    with FlopCounterMode(display=False) as counter:
        Linear(16, 8)(torch.ones(3, 16))
    assert counter.get_total_flops() == 2 * 3 * 16 * 8


@pytest.mark.parametrize("grad_enabled", [False, True])
def test_a_wrapper_subclass_gets_the_reference(grad_enabled):
    block, first, second = FeedForward(), torch.randn(5, 16), torch.randn(5, 16)
    with torch.set_grad_enabled(grad_enabled):
        actual = block(TwoTensor(first, second))
        assert_close([actual.a, actual.b], [block(first), block(second)])


@pytest.fixture
def mesh():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


@pytest.mark.parametrize("grad_enabled", [False, True])
def test_a_dtensor_gets_the_reference(mesh, grad_enabled):
    block, hidden = FeedForward(), torch.randn(2, 5, 16)
    distributed = distribute_module(copy.deepcopy(block), mesh)
    with torch.set_grad_enabled(grad_enabled):
        actual, expected = distributed(distribute_tensor(hidden, mesh, [Replicate()])).full_tensor(), block(hidden)
    assert_close(actual, expected)

    if grad_enabled:
        (actual.sum() + expected.sum()).backward()
        for distributed_weight, weight in zip(distributed.parameters(), block.parameters(), strict=True):
            assert_close(distributed_weight.grad.full_tensor(), weight.grad)


@pytest.mark.parametrize("prepare", ["nothing", "view", "norm"])
def test_the_balance_loss_keeps_its_gradient_through_a_reentrant_checkpoint(device, prepare):
    block, hidden = FeedForward().to(device), torch.randn(2, 9, 16, device=device)
    prepare_input = {"nothing": nn.Identity(), "view": nn.Flatten(0, -2), "norm": block.norm}[prepare]

    def run_layer(hidden):
        return block.moe(prepare_input(hidden))

    def compute_gradients(call):
        block.zero_grad()
        inputs = hidden.clone().requires_grad_()
        middle, first_routing = call(2 * inputs)
        output, second_routing = call(middle)
        (output.square().mean() + balance_loss(first_routing) + 3 * balance_loss(second_routing, "switch")).backward()
        return [inputs.grad, *(weight.grad for weight in block.parameters())]

    actual = compute_gradients(lambda hidden: checkpoint(run_layer, hidden, use_reentrant=True))
    assert_close(actual, compute_gradients(run_layer))


def test_a_routing_has_no_graph_under_no_grad():
    with torch.no_grad():
        assert not MoE(16, 8)(torch.randn(3, 16))[1].probabilities.requires_grad


def test_a_top_1_router_learns_from_the_task_and_its_weights_stay_one(device):
    layer, hidden = MoE(8, 8, 2, 1).to(device), torch.randn(400, 8, device=device)
    labels = (hidden[:, 0] > 0).long()
    with torch.no_grad():
        inner = ops.activate(torch.einsum("toi,ti->to", layer.experts.input_weight[labels], hidden), gated=True)
        targets = torch.einsum("toi,ti->to", layer.experts.output_weight[labels], inner)

    optimizer = torch.optim.Adam(layer.router.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        output, routing = layer(hidden)
        F.mse_loss(output, targets).backward()
        optimizer.step()
        assert (routing.weights == 1).all()
    assert (routing.experts[:, 0] == labels).float().mean() > 0.9


def test_the_default_balance_loss_evens_out_a_top_1_router():
    router, hidden = MoE(8, 8, 4, 1).router, torch.randn(400, 8) + 1
    router.weight.data[0] += 0.3
    optimizer = torch.optim.Adam(router.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        balance_loss(router(hidden)).backward()
        optimizer.step()
    assert router(hidden).experts.flatten().bincount().max() < 0.4 * 400
