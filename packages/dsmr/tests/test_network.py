"""The network against one plain pass under the equivalent mask."""

from random import Random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from dsmr import DsmrConfig, DsmrForCausalLM
from dsmr.model.memory import importance

SEGMENT, HORIZONS = 8, [21, 0, 5]
CLOSE = {"atol": 2e-4, "rtol": 2e-4}


def small(device="cpu", **changes):
    fields = {"segment_size": SEGMENT, "horizons": HORIZONS, "initializer_range": 0.15} | changes
    return DsmrForCausalLM(DsmrConfig.from_preset("tiny", **fields)).to(device).eval()


def tokens(rows, time, device="cpu"):
    return torch.randint(3, 400, (rows, time)).to(device)


def seen(ids, horizon, kept):
    """[queries, keys], by the definition: the segment so far, and the last stored tokens before it."""
    mask, stored = torch.zeros(len(ids), len(ids), dtype=torch.bool), []
    for start in range(0, len(ids), SEGMENT):
        for query in range(start, min(len(ids), start + SEGMENT)):
            mask[query, stored[max(0, len(stored) - horizon * kept // SEGMENT) :]] = True
            mask[query, start : query + 1] = True
        worth = importance(ids[start : start + SEGMENT].cpu().numpy()).tolist()
        stored += sorted(start + each for each in sorted(range(len(worth)), key=lambda each: -worth[each])[:kept])
    return mask.to(ids.device)


def full_pass(model, ids):
    """One row's logits in plain torch. Keys and values of earlier segments are detached."""
    config, time = model.config, torch.arange(len(ids), device=ids.device)
    frequencies = config.rope_base ** -torch.arange(0, 1, 2 / config.head_size, device=ids.device)
    turn = torch.exp(1j * time[:, None] * frequencies)
    own = time[:, None] // SEGMENT == time // SEGMENT

    def norm(hidden, module):
        return F.rms_norm(hidden, hidden.shape[1:], module.weight, 1e-6)

    def rotated(heads):
        turned = torch.complex(*heads.chunk(2, -1)) * turn
        return torch.cat([turned.real, turned.imag], -1)

    hidden = model.embed_tokens.weight[ids]
    for layer, horizon, kept in zip(model.layers, config.horizons, config.kept_tokens, strict=True):
        heads = norm(hidden, layer.attention_norm) @ layer.attention.qkv_proj.weight.T
        queries, keys, values = heads.view(len(ids), 4, -1).transpose(0, 1).split([2, 1, 1])
        queries, keys = rotated(queries) / config.head_size**0.5, rotated(keys)

        scores = torch.where(own, queries @ keys.mT, queries @ keys.detach().mT)
        weights = scores.masked_fill(~seen(ids, horizon, kept), -torch.inf).softmax(-1)
        mixed = (weights * own) @ values + (weights * ~own) @ values.detach()
        hidden = hidden + mixed.transpose(0, 1).flatten(1) @ layer.attention.o_proj.weight.T

        up = norm(hidden, layer.mlp_norm) @ layer.up_proj.weight.T
        inner = F.silu(up.chunk(2, -1)[0]) * up.chunk(2, -1)[1] if config.gated_mlp else F.silu(up)
        hidden = hidden + inner @ layer.down_proj.weight.T
    return norm(hidden, model.norm) @ model.lm_head.weight.T


def decoded(model, ids):
    step = model.step_over(model.new_memory(len(ids)))
    return torch.stack([torch.from_numpy(step(column)) for column in ids.T.tolist()], 1).to(ids.device)


@pytest.mark.parametrize("changes", [{}, {"cached_share": 0.6}, {"gated_mlp": False, "horizons": [3, 16, 16]}], ids=str)
@torch.no_grad()
def test_streaming_decoding_and_a_full_pass_agree_far_past_the_longest_horizon(device, changes):
    model, ids = small(device, **changes), tokens(2, 101, device)
    expected = torch.stack([full_pass(model, row) for row in ids])

    assert_close(model(ids).logits, expected, **CLOSE)
    assert_close(decoded(model, ids), expected, **CLOSE)

    cache = model.new_memory(2)
    parts = [model(part, cache=cache).logits for part in ids.split([3, 1, 8, 30, 1, 5, 53], 1)]
    assert_close(torch.cat(parts, 1), expected, **CLOSE)


@pytest.mark.parametrize("changes", [{}, {"cached_share": 0.6}], ids=str)
@pytest.mark.parametrize("recomputed", [False, True])
def test_gradients_match_the_plain_pass(device, changes, recomputed):
    model, ids = small(device, **changes).train(), tokens(2, 45, device)
    model.gradient_checkpointing = recomputed
    expected = F.cross_entropy(torch.cat([full_pass(model, row)[:-1] for row in ids]), ids[:, 1:].flatten())

    loss, parameters = model(ids, labels=ids).loss, list(model.parameters())
    assert_close(loss, expected)
    assert_close(torch.autograd.grad(loss, parameters), torch.autograd.grad(expected, parameters), **CLOSE)


@pytest.mark.parametrize("long_layers_in_fp32", [False, True])
def test_mixed_precision_gradients_are_close_to_the_plain_pass(device, long_layers_in_fp32):
    model, ids = small(device, long_layers_in_fp32=long_layers_in_fp32, initializer_range=0.08), tokens(2, 45, device)
    expected = F.cross_entropy(torch.cat([full_pass(model, row)[:-1] for row in ids]), ids[:, 1:].flatten())
    with torch.autocast(device.type, torch.bfloat16):
        loss = model(ids, labels=ids).loss

    parameters = list(model.parameters())
    for ours, theirs in zip(*(torch.autograd.grad(each, parameters) for each in (loss, expected)), strict=True):
        assert (ours - theirs).norm() < 0.04 * theirs.norm()


@pytest.mark.parametrize("changes", [{}, {"cached_share": 0.6}], ids=str)
@torch.no_grad()
def test_padding_anywhere_changes_nothing(device, changes):
    model, ids = small(device, **changes), tokens(3, 70, device)
    mask = torch.rand(3, 70).to(device) < 0.7
    mask[0, :31], mask[1, 6:30] = False, False

    first = model(ids[:, :30], mask[:, :30], use_cache=True)
    logits = torch.cat([first.logits, model(ids[:, 30:], mask, cache=first.cache).logits], 1)
    for row in range(3):
        assert_close(logits[row, mask[row]], full_pass(model, ids[row, mask[row]]), **CLOSE)


@torch.no_grad()
def test_a_share_of_the_horizons_is_the_model_with_shorter_ones():
    model, ids = small(horizons=[20, 0, 6]), tokens(2, 60)
    logits = model(ids, horizon_shares=torch.tensor([1, 0.5])).logits
    assert_close(logits[0], full_pass(model, ids[0]), **CLOSE)

    model.config.change_horizons([10, 0, 3], "a test")
    assert_close(logits[1], full_pass(model, ids[1]), **CLOSE)
    assert_close(model(ids).logits[1], logits[1], **CLOSE)


@torch.no_grad()
def test_long_layers_in_fp32_keep_their_weights_and_memory_wide(device, tmp_path):
    model, ids = small(device, long_layers_in_fp32=True, initializer_range=0.08), tokens(1, 50, device)
    model.save_pretrained(tmp_path)
    mixed = DsmrForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16).to(device)

    wanted = [torch.float32, torch.bfloat16, torch.bfloat16]
    assert [layer.keys.dtype for layer in mixed.new_memory().layers] == wanted
    assert [layer.up_proj.weight.dtype for layer in mixed.layers] == wanted
    for logits in (mixed(ids).logits.float(), decoded(mixed, ids)):
        assert_close(logits[0], full_pass(model, ids[0]), atol=0.05, rtol=0)


def test_the_structure_loss_is_the_cross_entropy_of_the_marked_notes():
    model, ids = small(structure_weight=0.5), tokens(1, 20)
    marked = torch.arange(20)[None] % 5 == 0
    losses = F.cross_entropy(full_pass(model, ids[0])[:-1], ids[0, 1:], reduction="none")
    assert_close(model(ids, labels=ids, returning=marked).loss, losses.mean() + 0.5 * losses[::5].sum() / 19)


def test_generate_matches_greedy_decoding_by_full_passes(device):
    model, ids = small(device), tokens(1, 11, device)
    fast = model.generate(ids, max_new_tokens=30, do_sample=False)
    plain = model.generate(ids, max_new_tokens=30, do_sample=False, return_dict_in_generate=True).sequences

    assert fast.tolist() == plain.tolist()
    assert fast[0, 11:].tolist() == full_pass(model, fast[0])[10:-1].argmax(-1).tolist()


def test_the_paper_preset_has_the_papers_size_and_memory():
    config = DsmrConfig.from_preset("paper")
    with torch.device("meta"):
        model = DsmrForCausalLM(config)

    assert config.horizons == [31_744] + [3_734] * 17
    assert sum(each.numel() for each in model.layers.parameters()) // 10**6 == 226
    assert DsmrConfig.from_preset("starter").horizons == DsmrConfig().horizons


@pytest.mark.parametrize("seed", range(12))
@torch.no_grad()
def test_a_long_prompt_skips_what_cannot_matter_and_changes_no_logit(seed):
    random = Random(seed)
    shape = {"horizons": [random.choice([0, 3, 8, 21]) for _ in range(3)], "cached_share": random.choice([1.0, 0.6])}
    config = DsmrConfig.from_preset("tiny", segment_size=5, initializer_range=0.5, **shape)
    model, ids = DsmrForCausalLM(config), torch.randint(16, 400, (2, 150))
    mask = torch.arange(120) >= torch.tensor([[0], [random.choice([0, 13])]])

    def read(keep):
        calls = []
        with model.layers[-1].register_forward_hook(lambda *_: calls.append(1)):
            first = model(ids[:, :120], mask, use_cache=True, logits_to_keep=keep)
        return torch.cat([first.logits[:, -2:], model(ids[:, 120:], cache=first.cache).logits], dim=1), len(calls)

    (whole, all_calls), (short, few_calls) = read(0), read(2)
    torch.testing.assert_close(short, whole)
    assert few_calls < all_calls / 3


@pytest.mark.parametrize("known", range(1, 6))
@torch.no_grad()
def test_a_long_read_may_start_anywhere_in_a_segment(known):
    config = DsmrConfig.from_preset("tiny", segment_size=5, initializer_range=0.5, horizons=[21, 8, 21])
    model, ids = DsmrForCausalLM(config), torch.randint(16, 400, (1, 60))
    cache = model(ids[:, :known], use_cache=True).cache

    last = model(ids[:, known:], cache=cache, logits_to_keep=1).logits
    torch.testing.assert_close(last, model(ids).logits[:, -1:], atol=1e-3, rtol=0)
