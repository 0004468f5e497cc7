import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from transformers import MixtralConfig
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock

from moe_core import MoE, Router, Routing, balance_loss


def token_by_token(layer, hidden, chosen):
    outputs = []
    for token in hidden.flatten(0, -2):
        scores, experts = (layer.router.weight @ token).topk(chosen)
        total = 0
        for weight, expert in zip(scores.softmax(0), experts, strict=True):
            inner = layer.experts.input_weight[expert] @ token
            inner = F.silu(inner.chunk(2)[0]) * inner.chunk(2)[1] if layer.experts.gated else F.silu(inner)
            total = total + weight * (layer.experts.output_weight[expert] @ inner)
        outputs.append(total)
    return torch.stack(outputs).unflatten(0, hidden.shape[:-1])


@pytest.mark.parametrize("activation", ["swiglu", "silu"])
@pytest.mark.parametrize(("width", "inner", "time"), [(16, 24, 1), (16, 24, 40), (7, 5, 1), (7, 5, 23)])
def test_the_layer_matches_a_plain_loop_with_its_gradients(device, activation, width, inner, time):
    # Two tokens leave at least two of the six experts empty.
    layer = MoE(width, inner, 6, 2, activation, output_size=width + 4).to(device)
    hidden = torch.randn(2, time, width, device=device, requires_grad=True)
    actual, expected = layer(hidden)[0], token_by_token(layer, hidden, 2)
    assert_close(actual, expected)

    leaves, incoming = [hidden, *layer.parameters()], torch.randn_like(actual)
    gradients = [torch.autograd.grad(output, leaves, incoming) for output in (actual, expected)]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        assert_close(layer(hidden)[0], expected)


def test_the_layer_matches_mixtral(device):
    layer, hidden = MoE(32, 48).to(device), torch.randn(2, 30, 32, device=device)
    block = MixtralSparseMoeBlock(MixtralConfig(hidden_size=32, intermediate_size=48)).to(device)
    names = ["gate.weight", "experts.gate_up_proj", "experts.down_proj"]
    block.load_state_dict(dict(zip(names, layer.parameters(), strict=True)))
    assert_close(layer(hidden)[0], block(hidden))


def test_no_token_is_dropped_when_all_choose_one_expert(device):
    layer = MoE(8, 8, 4, 1).to(device)
    hidden = torch.randn(1, 8, device=device).expand(500, 8)
    assert_close(layer(hidden)[0], token_by_token(layer, hidden[:1], 1).expand(500, 8))


@pytest.mark.parametrize("real", [0, 3])
def test_padding_gives_zeros_and_takes_no_gradient(device, real):
    layer, hidden = MoE(8, 8).to(device), torch.randn(1, 6, 8, device=device, requires_grad=True)
    output, routing = layer(hidden, torch.arange(6, device=device)[None] < real)
    output.sum().backward()

    assert_close(output[:, :real], layer(hidden[:, :real])[0])
    assert not output[:, real:].any()
    assert not hidden.grad[:, real:].any()
    assert (routing.experts[:, real:] == -1).all()


def test_scores_are_fp32_under_autocast_and_in_bf16(device):
    router, hidden = Router(64, 8, 2).to(device), torch.randn(50, 64, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        probabilities = router(hidden).probabilities
    assert_close(probabilities, (hidden @ router.weight.T).softmax(-1))

    router, hidden = router.bfloat16(), hidden.bfloat16()
    assert_close(router(hidden).probabilities, (hidden.float() @ router.weight.float().T).softmax(-1))


def test_balance_losses_match_a_case_worked_by_hand():
    routing = Routing(
        probabilities=torch.tensor([[0.6, 0.2, 0.2], [0.4, 0.1, 0.5], [0, 0, 0]]),
        weights=torch.tensor([[0.75, 0.25], [0.5, 0.5], [0, 0]]),
        experts=torch.tensor([[0, 1], [2, 0], [-1, -1]]),
    )
    # Loads are 1.25, 0.25 and 0.5; mean probabilities 0.5, 0.15 and 0.35; shares 1/2, 1/4 and 1/4.
    assert balance_loss(routing, "cv_squared").item() == pytest.approx(13 / 32)
    assert balance_loss(routing, "squared_probabilities").item() == pytest.approx(0.395)
    assert balance_loss(routing, "switch").item() == pytest.approx(1.125)


@pytest.mark.parametrize("kind", ["cv_squared", "squared_probabilities", "switch"])
def test_each_balance_loss_evens_out_a_lopsided_router(kind):
    router, hidden = Router(8, 4, 2), torch.randn(400, 8) + 1
    router.weight.data[0] += 0.3
    optimizer = torch.optim.Adam(router.parameters(), 0.01)

    def busiest():
        return router(hidden).experts[:, 0].bincount().max() / 400

    assert busiest() > 0.9
    for _ in range(150):
        optimizer.zero_grad()
        balance_loss(router(hidden), kind).backward()
        optimizer.step()
    assert busiest() < 0.55


def test_a_sequences_balance_does_not_depend_on_its_batch():
    router, hidden = Router(8, 4, 2), 30 * torch.randn(2, 9, 8)
    losses = balance_loss(router(hidden, torch.arange(9) < torch.tensor([[9], [4]])), per_sequence=True)
    assert_close(losses, torch.stack([balance_loss(router(hidden[0])), balance_loss(router(hidden[1, :4]))]))
