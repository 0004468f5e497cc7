import pytest
import torch
import torch.nn.functional as F
from transformers import GPT2Config, GPT2Model

import midilm

WIDTH, LAYERS, EXPERTS = 128, 2, 4


def authors_state():
    """Random weights under the authors' names, with two query heads and one key head of 64."""
    encoder = GPT2Model(GPT2Config(n_embd=64, n_layer=1, n_head=1)).eval()
    shapes = {"proj": (WIDTH, 64), "midilm.token_embedding": (515, WIDTH), "midilm.norm": (WIDTH,)}

    for index in range(LAYERS):
        layer = f"midilm.layers.{index}"
        norms = [f"prompt_norms.{index}", *(f"{layer}.{name}_norm" for name in ("attn", "mlp", "moe"))]
        shapes |= dict.fromkeys(norms, (WIDTH,)) | {f"{layer}.moe.gate": (EXPERTS, WIDTH)}
        shapes |= {f"{layer}.self_attn.{name}_proj": (64 if name in "kv" else WIDTH, WIDTH) for name in "qkvo"}
        for mlp in [f"prompt_mlps.{index}", *(f"{layer}.moe.experts.{expert}" for expert in range(EXPERTS))]:
            shapes |= {f"{mlp}.gate_proj": (24, WIDTH), f"{mlp}.up_proj": (24, WIDTH), f"{mlp}.down_proj": (WIDTH, 24)}

    state = {f"{name}.weight": 0.1 * torch.randn(shape) + (len(shape) == 1) for name, shape in shapes.items()}
    state["midilm.lm_head.weight"] = state["midilm.token_embedding.weight"]
    return encoder, state | encoder.state_dict(prefix="prompt_encoder.")


def as_the_paper_describes(encoder, state, text, music):
    def linear(name, x):
        return x @ state[f"{name}.weight"].T

    def norm(name, x):
        return F.rms_norm(x, (WIDTH,), state[f"{name}.weight"], 1e-6)

    def mlp(name, x):
        return linear(f"{name}.down_proj", F.silu(linear(f"{name}.gate_proj", x)) * linear(f"{name}.up_proj", x))

    def rotated(x):
        angles = (torch.arange(x.shape[1])[:, None] * 1e4 ** (-torch.arange(32) / 32)).repeat(1, 2)
        return x * angles.cos() + torch.cat([-x[..., 32:], x[..., :32]], -1) * angles.sin()

    x = torch.cat(
        [linear("proj", encoder(text[None]).last_hidden_state[0]), state["midilm.token_embedding.weight"][music]]
    )
    for index in range(LAYERS):
        layer = f"midilm.layers.{index}"
        normed = norm(f"{layer}.attn_norm", x)
        q, k, v = (
            linear(f"{layer}.self_attn.{name}_proj", normed).unflatten(1, (-1, 64)).transpose(0, 1) for name in "qkv"
        )
        mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
        x = x + linear(f"{layer}.self_attn.o_proj", mixed.transpose(0, 1).flatten(1))

        updates = list(mlp(f"prompt_mlps.{index}", norm(f"prompt_norms.{index}", x[:128])))
        for token in norm(f"{layer}.moe_norm", x[128:]):
            weights, experts = linear(f"{layer}.moe.gate", token).softmax(0).topk(2)
            updates.append(
                weights / weights.sum() @ torch.stack([mlp(f"{layer}.moe.experts.{each}", token) for each in experts])
            )
        x = x + torch.stack(updates)
    return linear("midilm.lm_head", norm("midilm.norm", x[128:]))


def test_a_converted_checkpoint_gives_the_logits_of_the_authors_model_with_its_padding(tmp_path, gpt2_tokenizer):
    encoder, state = authors_state()
    torch.save(state, tmp_path / "authors.pt")
    composer = midilm.load(midilm.convert(tmp_path / "authors.pt", tmp_path / "model"), dtype="float32")

    words, music = gpt2_tokenizer.encode("a slow waltz"), torch.randint(515, (9,))
    expected = as_the_paper_describes(encoder, state, torch.tensor(words + [50256] * (128 - len(words))), music)
    inputs = dict(composer.processor(text="a slow waltz"), input_ids=music[None], attention_mask=None)

    torch.testing.assert_close(composer.model(**inputs).logits[0], expected, atol=1e-3, rtol=1e-3)
    assert composer.generate("a waltz for harp", bars=2).summary()["instruments"] == ["harp"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_code_in_a_checkpoint_is_never_run(tmp_path):
    torch.save({"proj.weight": Trap(tmp_path / "ran")}, tmp_path / "bad.pt")
    with pytest.raises(midilm.InputError, match="plain tensors"):
        midilm.convert(tmp_path / "bad.pt", tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.pt"]


def test_another_layout_is_refused_by_the_name_of_what_differs(tmp_path):
    torch.save(authors_state()[1] | {"extra.weight": torch.ones(1)}, tmp_path / "other.pt")
    with pytest.raises(midilm.InputError, match=r"extra\.weight has no place"):
        midilm.convert(tmp_path / "other.pt", tmp_path / "model")
