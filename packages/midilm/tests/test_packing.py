import pytest
import torch
import torch.nn.functional as F
from test_model import VARIANTS, tiny
from torch.testing import assert_close

from midilm import MidiLMProcessor

PACKING_VARIANTS = VARIANTS | {
    "pooled balance": {"balance_per_sequence": False},
    "switch balance": {"balance_loss": "switch"},
    "remi+": {"token_format": "remi+"},
}


def create_examples(text_lengths=(5, 0, 11, 2), music_lengths=(40, 7, 300, 1)):
    return [
        [torch.randint(3, 99, (length,)).tolist() for length in lengths] for lengths in (text_lengths, music_lengths)
    ]


def compute_gradients(model, batches, **arguments):
    """Return the summed losses of `batches`, and the gradient of every trainable parameter."""
    outputs = [
        model(**{name: value.to(model.device) for name, value in batch.items()}, **arguments) for batch in batches
    ]
    losses = [sum(output[name] for output in outputs) for name in ("loss", "cross_entropy", "balance_loss")]
    return losses, torch.autograd.grad(losses[0], [weight for weight in model.parameters() if weight.requires_grad])


@pytest.fixture(scope="module")
def processor():
    return MidiLMProcessor.from_preset("tiny")


@pytest.mark.parametrize("variant", PACKING_VARIANTS)
@pytest.mark.parametrize("text_lengths", [(5, 0, 11, 2), (0, 0, 0, 0)])
def test_packed_losses_and_gradients_equal_the_padded_ones(processor, variant, text_lengths):
    model = tiny(balance_weight=1.0, max_music_tokens=300, **PACKING_VARIANTS[variant]).train()
    examples = create_examples(text_lengths)

    expected = compute_gradients(model, [processor.pad(*examples, labels=True)])
    actual = compute_gradients(model, [processor.pack(*examples, multiple=32)])
    assert_close(actual, expected, atol=1e-4, rtol=1e-3)


def test_a_split_packed_batch_has_the_same_gradients_under_activation_checkpointing(processor):
    model = tiny(balance_weight=1.0, max_music_tokens=300).train()
    texts, music = create_examples()
    expected = compute_gradients(model, [processor.pack(texts, music)])

    model.gradient_checkpointing = True
    batches = [processor.pack(texts[rows], music[rows]) for rows in (slice(0, 1), slice(1, 2), slice(2, 4))]
    assert_close(compute_gradients(model, batches, num_items_in_batch=344), expected, atol=1e-4, rtol=1e-3)


def test_loss_weights_scale_the_loss_but_not_the_cross_entropy(processor):
    model = tiny(balance_weight=0.0, max_music_tokens=300)
    batch = processor.pack(*create_examples())
    weights = torch.rand(batch["labels"].shape)
    output = model(**batch, loss_weights=weights)

    losses = F.cross_entropy(output.logits[0, :-1], batch["labels"][0, 1:], reduction="none")
    assert_close(output.loss, (losses * weights[0, 1:]).sum() / 344)
    assert_close(output.cross_entropy, losses.sum() / 344)


def test_a_packed_batch_rejects_a_cache_and_music_longer_than_the_window(processor):
    batch = processor.pack(*create_examples())
    with pytest.raises(ValueError, match="max_music_tokens=256"):
        tiny()(**batch)
    with pytest.raises(ValueError, match="takes no cache"):
        tiny(max_music_tokens=300)(**batch, use_cache=True)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("is_bfloat16", [False, True])
def test_packed_training_on_a_device_matches_padded_fp32_on_the_cpu(processor, device, is_bfloat16):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")

    # Every token uses both experts, so rounding cannot change a routing decision.
    model = tiny(hidden_size=128, num_experts=2, max_music_tokens=300).train()
    for weight in model.layers.parameters():
        if weight.dim() > 1:
            weight.data *= 0.4
    examples = create_examples()
    expected_losses, expected_gradients = compute_gradients(model, [processor.pad(*examples, labels=True)])

    batch = {name: value.to(device) for name, value in processor.pack(*examples, multiple=32).items()}
    with torch.autocast(device, torch.bfloat16, enabled=is_bfloat16):
        loss = model.to(device)(**batch).loss
    gradients = torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad])

    tolerance = 0.06 if is_bfloat16 else 1e-3
    assert loss.item() == pytest.approx(expected_losses[0].item(), rel=tolerance / 10)
    for actual, expected in zip(gradients, expected_gradients, strict=True):
        assert (actual.cpu() - expected).norm() < tolerance * expected.norm()
