"""Language models of other architectures, and transformers' own operations on the whole model."""

import pytest
import torch
from small_parts import small_config, write_language_model
from tones import sound
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from audio_moe_adapter import AudioMoeForConditionalGeneration, AudioMoeProcessor, Listener, load, train
from audio_moe_adapter.model.chat import turn

TOKEN_IDS = {"vocab_size": 258, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
MAMBA = {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4, "initializer_range": 0.1, **TOKEN_IDS}
GEMMA = {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 64, "initializer_range": 0.1, **TOKEN_IDS}
GEMMA |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16, "global_head_dim": 16}
GEMMA |= {"vocab_size_per_layer_input": 258, "hidden_size_per_layer_input": 8, "max_position_embeddings": 2048}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention"]}
CONFIGS = {
    "mamba": MAMBA,
    "mamba2": MAMBA | {"num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 16},
    "gemma4_text": GEMMA,
    "gemma4": {"text_config": GEMMA, "image_token_id": 255, "video_token_id": 256, "audio_token_id": 257},
}


def write_backbone(directory, architecture):
    write_language_model(directory)
    config = AutoConfig.for_model(architecture, **CONFIGS[architecture])
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    return str(directory)


def encode_prompt(processor, *clips):
    return processor.apply_chat_template([turn("user", "What?", *clips)], tokenize=True, add_generation_prompt=True)


@pytest.mark.parametrize("architecture", CONFIGS)
def test_logits_match_the_backbone_and_generation_matches_an_uncached_loop(architecture, parts, tmp_path):
    config = small_config(parts | {"language_model": write_backbone(tmp_path, architecture)})
    model = AudioMoeForConditionalGeneration(config).eval()
    processor = AudioMoeProcessor.from_config(config)

    text_inputs = encode_prompt(processor)
    expected_logits = AutoModelForCausalLM.from_pretrained(tmp_path)(text_inputs["input_ids"]).logits
    torch.testing.assert_close(model(**text_inputs).logits, expected_logits, atol=1e-4, rtol=1e-4)

    inputs = dict(encode_prompt(processor, sound("low")))
    output = model.generate(
        **inputs, max_new_tokens=4, eos_token_id=-1, output_logits=True, return_dict_in_generate=True
    )
    del inputs["attention_mask"]
    inputs["input_ids"] = output.sequences
    inputs["audio_mask"] = torch.nn.functional.pad(inputs["audio_mask"], (0, 4))
    torch.testing.assert_close(torch.stack(output.logits, 1), model(**inputs).logits[:, -5:-1], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("architecture", CONFIGS)
def test_lora_changes_the_language_model(architecture, parts, classes, tmp_path):
    backbone = write_backbone(tmp_path / "backbone", architecture)
    settings = parts | {"language_model": backbone, "silence_seconds": 0.2, "cache": str(tmp_path / "cache")}
    train(classes, tmp_path / "run", preset="tiny", lora="llm", steps=2, batch_size=2, warmup_steps=1, **settings)

    listener = load(tmp_path / "run", "cpu", "float32")
    input_ids = encode_prompt(listener.processor)["input_ids"]
    original_logits = AutoModelForCausalLM.from_pretrained(backbone)(input_ids).logits
    assert not torch.allclose(listener.model(input_ids).logits, original_logits, atol=1e-4)
    assert set(listener.ask(sound("low"), choices="low,high").probabilities) == {"low", "high"}


@pytest.mark.parametrize("vocab_size", [200, 300])
def test_resized_embeddings_are_saved_and_loaded(vocab_size, listener, tmp_path):
    model = listener.model
    assert model.resize_token_embeddings(vocab_size).num_embeddings == vocab_size
    input_ids = torch.tensor([[2, vocab_size - 1]])
    expected = model(input_ids).logits
    assert expected.shape[-1] == vocab_size

    model.save_pretrained(tmp_path)
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path)(input_ids).logits, expected)


def test_added_tokens_are_saved_with_the_processor(listener, tmp_path):
    listener.processor.tokenizer.add_tokens(["<zebra>", "<ant>"])
    listener.processor.save_pretrained(tmp_path)
    tokenizer = AudioMoeProcessor.from_pretrained(tmp_path).tokenizer
    assert tokenizer("<ant><zebra>").input_ids == [260, 259]


def test_an_automatic_device_map_offloads_what_exceeds_max_memory(listener, tiny, tmp_path):
    model = AutoModel.from_pretrained(tiny, device_map="auto", max_memory={"cpu": "700KB"}, offload_folder=tmp_path)
    assert any(weight.is_meta for weight in model.language_model.parameters())
    actual = Listener(model, listener.processor).ask(sound("low"), choices="low,high").probabilities
    assert actual == pytest.approx(listener.ask(sound("low"), choices="low,high").probabilities)


@pytest.mark.parametrize(
    "device_map",
    [
        {"": "disk"},
        {"fusion": "cpu", "adapter": "disk"},
        {"fusion": "disk", "adapter": "cpu", "encoder": "disk", "language_model": "disk"},
    ],
)
def test_disk_offload_gives_the_same_output(device_map, listener, tmp_path):
    listener.model.language_model.model.norm.weight.data *= 2
    listener.model.save_pretrained(tmp_path / "model")
    model = AutoModel.from_pretrained(tmp_path / "model", device_map=device_map, offload_folder=tmp_path / "offload")

    for name, device in device_map.items():
        assert all(weight.is_meta == (device == "disk") for weight in model.get_submodule(name).parameters())
    inputs = encode_prompt(listener.processor, sound("low"))
    torch.testing.assert_close(model(**inputs).logits, listener.model(**inputs).logits)
    assert torch.equal(model.generate(**inputs, max_new_tokens=4), listener.model.generate(**inputs, max_new_tokens=4))
