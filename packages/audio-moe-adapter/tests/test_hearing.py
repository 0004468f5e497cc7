import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from small_parts import CHATML, INSTRUCT, small_config, write_language_model, write_whisper
from tones import sound, write_wav
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForMultimodalLM,
    AutoProcessor,
    WhisperFeatureExtractor,
    WhisperModel,
    pipeline,
)

from audio_moe_adapter import STARTER, AudioMoeForConditionalGeneration, AudioMoeProcessor, InputError, Listener, load
from audio_moe_adapter.model.chat import turn
from audio_moe_adapter.model.fusion import fit_codebook

SHORT = {"max_new_tokens": 6}
CHAT = [
    turn("user", "What is this?", sound("low")),
    {"role": "assistant", "content": "a hum"},
    turn("user", "And these?", sound("high", seconds=0.3), sound("hiss", seconds=1)),
]


def build(parts, **changes):
    model = AudioMoeForConditionalGeneration(small_config(parts, **changes)).eval()
    return Listener(model, AudioMoeProcessor.from_config(model.config))


def inputs_for(listener, conversation, **options):
    return listener.processor.apply_chat_template(conversation, tokenize=True, **options)


def test_on_thirty_seconds_the_features_are_transformers_own_four_frames_stacked(parts):
    listener = build(parts, encoder_taps=1, stack_frames=True, semantic_stream=False, normalize_loudness=False)
    samples = sound("low", seconds=30)
    mel = WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt").input_features
    expected = WhisperModel.from_pretrained(parts["encoder"]).encoder(mel).last_hidden_state

    torch.testing.assert_close(listener.hear(samples), expected.view(375, 128), atol=1e-4, rtol=1e-4)


def test_a_clips_features_do_not_depend_on_its_batch(listener):
    clips = [sound("low", seconds=0.33), sound("hiss", seconds=2)]
    together = listener.model.encode_audio(**listener.processor.encode_sound(clips))
    torch.testing.assert_close(together, torch.cat([listener.hear(each) for each in clips]), atol=1e-4, rtol=1e-4)


def test_audio_past_thirty_seconds_is_chunked_and_past_the_context_refused(listener):
    samples = sound("low", seconds=70)
    changed = np.concatenate([samples[:-8000], 0.1 * sound("hiss", seconds=0.5)])
    first, second = listener.hear(samples), listener.hear(changed)
    assert len(first) == 875
    assert torch.equal(first[:750], second[:750])
    assert not torch.allclose(first[-5:], second[-5:])

    with pytest.raises(InputError, match="2,048 tokens"):
        listener.ask(sound("low", seconds=170))
    with pytest.raises(InputError, match="reads 2,048"):
        listener.chat([turn("user", "Both?", samples, sound("low", seconds=95))])


def test_a_given_whisper_vq_gives_the_codes_of_a_plain_pass(parts, tmp_path):
    quantising = {"quantize_position": 2, "pooling_position": 2, "pooling_kernel_size": 4, "pooling_type": "avg"}
    quantising |= {"quantize_vocab_size": 50, "encoder_causal_convolution": True, "quantize_causal_block_size": 8}
    folder = write_whisper(tmp_path, **quantising)
    encoder, codebook = WhisperModel.from_pretrained(folder).encoder, torch.randn(50, 32)
    weights = {
        key: each.clone()
        for key, each in encoder.state_dict().items()
        if not key.startswith(("layers.2", "layer_norm"))
    }
    save_file(weights | {"codebook.weight": codebook, "ema_count": torch.ones(50)}, tmp_path / "model.safetensors")

    listener = build(parts, semantic_model=folder, acoustic_stream=False)
    samples = sound("low", seconds=1.6)
    hidden = listener.processor.encode_sound([samples])["input_features"]
    for layer in (encoder.conv1, encoder.conv2):
        hidden = F.gelu(F.conv1d(F.pad(hidden, (2, 0)), layer.weight, layer.bias, layer.stride))
    hidden = hidden.mT + encoder.embed_positions.weight[: hidden.shape[2]]
    frames = range(hidden.shape[1])
    bias = torch.tensor([[0 if key // 8 <= query // 8 else -torch.inf for key in frames] for query in frames])
    for layer in encoder.layers[:2]:
        hidden = layer(hidden, bias[None, None])
    codes = torch.cdist(F.avg_pool1d(hidden.mT, 4)[0].T, codebook).argmin(1)[:20]

    assert len(set(codes.tolist())) > 1
    assert torch.equal(listener.hear(samples), codebook[codes])
    assert not hasattr(listener.model, "encoder")


def test_a_fitted_codebook_finds_separate_clusters():
    centres = 10 * torch.eye(4)
    points = centres.repeat(50, 1) + 0.1 * torch.randn(200, 4)
    assert torch.cdist(centres, fit_codebook(points, 24, torch.Generator().manual_seed(0))).amin(1).max() < 0.3


@pytest.mark.parametrize(
    "changes", [{"acoustic_stream": False}, {"semantic_stream": False}, {"dense": True}, {"layout": "serial"}]
)
def test_each_variant_hears_and_survives_saving(changes, parts, tmp_path):
    listener = build(parts, **changes)
    low, hiss = (inputs_for(listener, [turn("user", "What?", sound(kind))]) for kind in ("low", "hiss"))
    listener.model.fusion.fit(torch.cat([listener.hear(sound(kind)) for kind in ("low", "hiss")]))
    assert not torch.allclose(listener.model(**low).logits, listener.model(**hiss).logits)

    listener.model.save_pretrained(tmp_path)
    assert torch.equal(AutoModel.from_pretrained(tmp_path)(**low).logits, listener.model(**low).logits)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (CHATML, "a hum<|im_end|>a beep<|im_end|>"),
        (INSTRUCT, "a hum <|im_end|>a beep <|im_end|>"),
        (None, "a hum<|im_end|>a beep<|im_end|>"),
    ],
    ids=["chatml", "instruct", "none"],
)
def test_the_loss_covers_the_answers_and_their_ends_alone(template, expected, parts, tmp_path):
    listener = build(parts | {"language_model": write_language_model(tmp_path, template=template)})
    other = [turn("user", "Say a hum", sound("low")), {"role": "assistant", "content": "no"}]
    batch = inputs_for(listener, [[*CHAT, turn("assistant", "a beep")], other], output_labels=True)
    labels = batch["labels"]
    assert listener.processor.decode(labels[0][labels[0] >= 0]) == expected
    assert listener.processor.decode(labels[1][labels[1] >= 0]).replace(" ", "") == "no<|im_end|>"

    output = listener.model(**batch)
    plain = F.cross_entropy(output.logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
    torch.testing.assert_close(output.cross_entropy, plain)
    torch.testing.assert_close(output.loss, plain + 0.01 * output.balance_loss)


def test_the_starters_own_template_is_masked_to_the_answer(starter):
    labels = inputs_for(starter, CHAT[:2], output_labels=True)["labels"][0]
    assert starter.processor.decode(labels[labels >= 0]) == "a hum<|im_end|>"


@pytest.mark.parametrize("architecture", ["qwen3", "llama", "gpt2"])
def test_a_padded_batch_generates_what_a_loop_without_a_cache_does(architecture, parts, tmp_path, device):
    listener = build(parts | {"language_model": write_language_model(tmp_path, architecture)})
    model, chats = listener.model.to(device), [CHAT, CHAT[:1], [turn("user", "No audio here.")]]
    batch = inputs_for(listener, chats, add_generation_prompt=True)
    generated = model.generate(**batch, **SHORT, eos_token_id=0, pad_token_id=1)
    assert torch.equal(generated[:, :-6].cpu(), batch["input_ids"])

    for chat, row in zip(chats, generated, strict=True):
        inputs = dict(inputs_for(listener, chat, add_generation_prompt=True).to(device))
        del inputs["attention_mask"]
        for token in row[-6:]:
            assert model(**inputs).logits[0, -1].argmax() == token
            inputs["input_ids"] = F.pad(inputs["input_ids"], (0, 1), value=int(token))
            inputs["audio_mask"] = F.pad(inputs["audio_mask"], (0, 1))


def test_lengths_are_read_as_transformers_reads_them_and_assisted_decoding_is_refused(listener):
    inputs = inputs_for(listener, CHAT, add_generation_prompt=True)
    length = inputs["input_ids"].shape[1]
    for options in ({"max_length": length + 3}, {"max_length": length + 9, "max_new_tokens": 3}):
        assert listener.model.generate(**inputs, **options, min_new_tokens=3).shape[1] == length + 3
    with pytest.raises(InputError, match="drop the audio"):
        listener.model.generate(**inputs, prompt_lookup_num_tokens=2)


def test_choices_have_the_probabilities_of_whole_answers(listener):
    clip, totals = sound("low"), {}
    for choice, spellings in {"ox": ["ox", "Ox"], "7": ["7", "seven", "Seven"], "up": ["up", "Up"]}.items():
        chats = [[turn("user", "What?", clip), turn("assistant", each)] for each in spellings]
        losses = [
            listener.model(**inputs_for(listener, each, output_labels=True), num_items_in_batch=1) for each in chats
        ]
        totals[choice] = sum((-each.cross_entropy).exp().item() for each in losses)

    answer = listener.ask(clip, "What?", choices="ox, 7,up,seven,OX")
    assert answer.probabilities == pytest.approx({k: v / sum(totals.values()) for k, v in totals.items()}, rel=1e-3)
    assert answer == max(totals, key=totals.get)


def test_asking_chatting_streaming_and_the_pipeline_agree(listener, tiny, tmp_path):
    clip, shot = write_wav(tmp_path / "a.wav", sound("high")), sound("low")
    blocks = [{"type": "audio", "path": str(clip)}, {"type": "text", "text": "What?"}]
    chat = [turn("user", "What?", shot), turn("assistant", "a hum"), {"role": "user", "content": blocks}]
    expected = listener.chat(chat, **SHORT)
    piped = pipeline("audio-text-to-text", model=str(tiny), device="cpu")

    assert expected
    assert listener.ask(clip, "What?", examples=[(shot, "a hum")], **SHORT) == expected
    assert "".join(listener.stream(chat, **SHORT)).strip() == expected
    assert piped(chat, **SHORT) == {"generated_text": expected}
    assert [each["generated_text"] for each in piped([clip, shot], "What?", **SHORT)] == listener.ask(
        [clip, shot], "What?", **SHORT
    )


def test_text_and_audio_given_apart_equal_the_chat_format(listener):
    text = listener.processor.apply_chat_template(CHAT)
    apart = listener.processor(text=text, audio=[sound("low"), sound("high", seconds=0.3), sound("hiss", seconds=1)])
    assert all(torch.equal(apart[name], each) for name, each in inputs_for(listener, CHAT).items())
    with pytest.raises(InputError, match="for 1 clips"):
        listener.processor(text=text, audio=sound("low"))


def test_a_failure_while_streaming_reaches_the_reader(listener):
    with pytest.raises(InputError, match="at least 1"):
        list(listener.stream(CHAT, max_new_tokens=0))


def test_windows_cover_a_recording_longer_than_the_context(listener):
    answers = list(listener.ask_along(sound("low", seconds=185), window=60, max_new_tokens=1))
    assert [each.seconds for each in answers] == [(0, 60), (60, 120), (120, 185)]


def test_a_checkpoint_names_its_parts_and_the_auto_classes_load_them_frozen(tiny, parts):
    assert {key.split(".")[0] for key in load_file(tiny / "model.safetensors")} == {"fusion", "adapter"}
    assert AutoConfig.from_pretrained(tiny).language_model == parts["language_model"]
    assert isinstance(AutoProcessor.from_pretrained(tiny), AudioMoeProcessor)

    model = AutoModelForMultimodalLM.from_pretrained(tiny)
    stored = load_file(f"{parts['language_model']}/model.safetensors")["model.embed_tokens.weight"]
    assert torch.equal(model.get_input_embeddings().weight, stored)
    assert {name.split(".")[0] for name, each in model.named_parameters() if each.requires_grad} == {
        "fusion",
        "adapter",
    }


def test_whatever_changed_in_a_part_is_saved_and_rounding_is_no_change(tiny, tmp_path):
    model = load(tiny, "cpu", "bfloat16").model.float()
    model.language_model.model.norm.weight.data += 0.25
    model.save_pretrained(tmp_path)

    assert [key for key in load_file(tmp_path / "model.safetensors") if "model." in key] == [
        "language_model.model.norm.weight"
    ]
    assert (AutoModel.from_pretrained(tmp_path).language_model.model.norm.weight == 1.25).all()


def test_a_part_with_missing_weights_is_refused_rather_than_left_random(parts, tmp_path):
    folder = write_language_model(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    save_file(
        {key: each.clone() for key, each in weights.items() if "model.norm" not in key}, tmp_path / "model.safetensors"
    )
    with pytest.raises(InputError, match="lacks weights"):
        build(parts | {"language_model": folder})


def test_a_newer_format_is_refused(tiny, tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps(json.loads((tiny / "config.json").read_text()) | {"format_version": 2})
    )
    with pytest.raises(InputError, match="Upgrade"):
        load(tmp_path)


def test_a_plain_lora_config_trains(listener):
    model = get_peft_model(listener.model, LoraConfig(target_modules=["up_proj"], task_type="CAUSAL_LM"))
    model(**inputs_for(listener, CHAT[:2], output_labels=True)).loss.backward()
    assert all(each.grad.any() for name, each in model.named_parameters() if "lora_B" in name)


def test_the_starter_is_small_and_tells_silence_from_a_note(starter):
    assert sum(path.stat().st_size for path in STARTER.iterdir()) <= 4 * 2**20
    assert starter.ask(np.zeros(32_000, np.float32)) == "silence"
    assert starter.ask(sound("low", seconds=2)) != "silence"
