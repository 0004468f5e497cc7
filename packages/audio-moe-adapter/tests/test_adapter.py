import pytest
import torch
import torch.nn.functional as F

from audio_moe_adapter import AudioMoeConfig, AudioMoeForConditionalGeneration, DenseAdapter, MoeAdapter
from moe_core.balance import balance_loss


def matrices(module):
    return sum(each.numel() for each in module.parameters() if each.dim() > 1)


def test_the_papers_parameter_counts():
    with torch.device("meta"):
        parallel, serial = MoeAdapter(2560, 2048), MoeAdapter(2560, 2048, layout="serial")
        twins = DenseAdapter(2560, 2048), DenseAdapter.matching(parallel), DenseAdapter.matching(serial)

    assert (matrices(parallel), parallel.count_weights(active=True)) == (94_392_320, 70_799_360)
    assert (round(matrices(serial) / 1e6, 1), round(serial.count_weights(active=True) / 1e6, 1)) == (99.6, 73.4)
    assert matrices(twins[0]) == matrices(twins[1]) == 94_371_840
    assert matrices(twins[2]) == pytest.approx(matrices(serial), rel=3e-4)


def test_the_paper_preset_has_the_papers_shape_without_any_download():
    config = AudioMoeConfig.from_preset("paper")
    with torch.device("meta"):
        model = AudioMoeForConditionalGeneration(config)

    assert config.language_model == "Qwen/Qwen3-1.7B"
    assert model.fusion.acoustic_proj.weight.shape == (2560, 5120)
    assert matrices(model.adapter) == 94_392_320


@pytest.mark.parametrize("layout", ["parallel", "serial"])
@pytest.mark.parametrize("tokens", [3, 50])
def test_the_adapter_equals_a_plain_loop(layout, tokens, device):
    adapter = MoeAdapter(16, 24, layout=layout).to(device)
    hidden = torch.randn(tokens, 16, device=device)
    experts, shared = adapter.moe.experts, adapter.shared

    def block(x):
        return shared.down_proj.weight @ F.silu(shared.up_proj.weight @ F.layer_norm(x, x.shape))

    expected = []
    for x in hidden:
        normed = F.layer_norm(x, x.shape)
        scores, chosen = (adapter.moe.router.weight @ normed).topk(4)
        outputs = [experts.output_weight[each] @ F.silu(experts.input_weight[each] @ normed) for each in chosen]
        mixed = scores.softmax(0) @ torch.stack(outputs)
        expected.append(mixed + block(x) if layout == "parallel" else block(mixed))

    with torch.no_grad():
        torch.testing.assert_close(adapter(hidden)[0], torch.stack(expected), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("layout", ["parallel", "serial"])
def test_padding_takes_no_part_in_routing_or_balance(layout):
    adapter, hidden = MoeAdapter(16, 24, layout=layout), torch.randn(2, 30, 16)
    mask = torch.arange(30) < torch.tensor([[30], [7]])

    padded, routing = adapter(hidden, mask)
    alone, own_routing = adapter(hidden[mask])

    torch.testing.assert_close(padded[mask], alone)
    assert not padded[~mask].any()
    assert (routing.experts[~mask] == -1).all()
    torch.testing.assert_close(balance_loss(routing, "switch"), balance_loss(own_routing, "switch"))
