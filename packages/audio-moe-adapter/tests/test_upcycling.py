import pytest
import torch
from transformers import (
    AutoModelForSeq2SeqLM,
    Qwen2AudioConfig,
    Qwen2AudioForConditionalGeneration,
    VoxtralConfig,
    VoxtralForConditionalGeneration,
)

from audio_moe_adapter import InputError, upcycle

TEXT = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
AUDIO = {"num_mel_bins": 8, "max_source_positions": 40}
PLACEHOLDER = 49


def qwen2_audio():
    audio = AUDIO | {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
    config = Qwen2AudioConfig(
        audio_config=audio, text_config=TEXT | {"model_type": "qwen2"}, audio_token_index=PLACEHOLDER
    )
    model = Qwen2AudioForConditionalGeneration(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.linear.bias)
    return model, {"feature_attention_mask": (torch.arange(80) < 40)[None].long()}


def voxtral():
    audio = AUDIO | {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = VoxtralConfig(audio_config=audio, text_config=TEXT, audio_token_id=PLACEHOLDER)
    return VoxtralForConditionalGeneration(config), {}


@pytest.fixture(params=[qwen2_audio, voxtral])
def dense(request, tmp_path):
    """A model as it comes from a checkpoint, and a batch for it."""
    model, inputs = request.param()
    for weight in model.model.multi_modal_projector.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(tmp_path / "dense")

    ids = torch.tensor([[1, *[PLACEHOLDER] * 10, 2, 3, 4]])
    inputs |= {"input_ids": ids, "attention_mask": torch.ones_like(ids), "input_features": torch.randn(1, 8, 80)}
    return type(model).from_pretrained(tmp_path / "dense"), inputs


def test_the_output_is_the_same_at_step_0(dense):
    model, inputs = dense
    before, said = model(**inputs).logits, model.generate(**inputs, max_new_tokens=4)
    upcycle(model)

    torch.testing.assert_close(model(**inputs).logits, before, atol=1e-5, rtol=1e-4)
    assert torch.equal(model.generate(**inputs, max_new_tokens=4), said)


def test_it_trains_only_its_experts_apart_and_reloads(dense, tmp_path):
    model, inputs = dense
    labels = inputs["input_ids"].where(torch.arange(14) > 10, -100)
    dense_loss = model(**inputs, labels=labels).loss.item()
    upcycle(model, num_experts=4, experts_per_token=2, balance_weight=0.1)
    assert 0.1 <= model(**inputs, labels=labels).loss.item() - dense_loss + 0.02 <= 0.25

    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 1e-2)
    for _ in range(10):
        optimizer.zero_grad()
        (loss := model(**inputs, labels=labels).loss).backward()
        optimizer.step()
    assert loss < dense_loss
    assert all(("multi_modal_projector" in name) == (each.grad is not None) for name, each in model.named_parameters())
    assert not torch.allclose(*model.model.multi_modal_projector.experts[0].weight[:2])

    for name in ("first", "second"):
        model.save_pretrained(tmp_path / name)
        expected, model = model(**inputs).logits, AutoModelForSeq2SeqLM.from_pretrained(tmp_path / name)
        assert torch.equal(model(**inputs).logits, expected)


def test_other_models_and_a_second_call_are_refused(dense):
    for model in (torch.nn.Linear(2, 2), upcycle(dense[0])):
        with pytest.raises(InputError, match="Voxtral"):
            upcycle(model)
