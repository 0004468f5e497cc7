import pytest
import torch
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoProcessor, LogitsProcessorList, pipeline

import midilm
from midilm import MidiLMConfig, MidiLMForConditionalGeneration, MidiLMProcessor
from midilm.model.loading import LOADER, new_pair
from moe_core import ops
from moe_core.decoding import Step
from moe_core.ops import extension

SMALL_GPT2 = {"model_type": "gpt2", "n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 99}
SMALL_GPT2 |= {"bos_token_id": 0, "eos_token_id": 0}

VARIANTS = {
    "full": {},
    "no isolation": {"modality_isolation": False},
    "no experts": {"use_experts": False},
    "neither": {"modality_isolation": False, "use_experts": False},
    "gpt2": {"text_encoder_config": SMALL_GPT2},
}


def tiny(**changes):
    return MidiLMForConditionalGeneration(MidiLMConfig.from_preset("tiny", initializer_range=0.2, **changes)).eval()


def some_inputs():
    text_mask = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0]])
    return {
        "input_ids": torch.randint(3, 99, (3, 2)),
        "text_input_ids": torch.randint(99, (3, 4)),
        "text_attention_mask": text_mask,
    }


def test_the_paper_preset_has_the_authors_parameters_less_those_that_nothing_reads():
    with torch.device("meta"):
        model = MidiLMForConditionalGeneration(MidiLMConfig.from_preset("paper"))
    unused_norms, last_text_mlp = 12 * 1024, 3 * 1024 * 8192 + 1024
    assert model.num_parameters() == 1_667_308_800 - unused_norms - last_text_mlp
    assert model.lm_head.weight is model.embed_tokens.weight


@pytest.mark.parametrize("share", [-0.1, 1.0])
def test_dropout_is_a_share_below_one(share):
    with pytest.raises(midilm.InputError, match="dropout"):
        tiny(dropout=share)


def test_dropout_falls_only_in_training():
    model, plain, inputs = tiny(dropout=0.5), tiny(), some_inputs()
    plain.load_state_dict(model.state_dict())
    expected = plain(**inputs).logits
    assert_close(model(**inputs).logits, expected)
    assert_close(plain.train()(**inputs).logits, expected)
    assert not torch.allclose(model.train()(**inputs).logits, expected, atol=1e-2)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kernels", [None, "reference"])
@torch.no_grad()
def test_cached_and_uncached_logits_agree_even_past_the_window(variant, kernels):
    model, inputs = tiny(max_music_tokens=8, **VARIANTS[variant]), some_inputs()
    ids = torch.cat([inputs["input_ids"], torch.randint(99, (3, 28))], dim=1)

    with ops.use_kernels(cpu=kernels):
        first = model(**inputs, use_cache=True)
        rest = [model(part, cache=first.cache).logits for part in ids[:, 2:].split([1, 1, 11, *[1] * 15], dim=1)]
    assert_close(
        torch.cat([first.logits, *rest], dim=1), model(**inputs | {"input_ids": ids}).logits, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("side", ["left", "right"])
def test_logits_do_not_depend_on_the_batch_or_its_padding(variant, side):
    model, text, music = tiny(**VARIANTS[variant]), torch.randint(99, (2, 9)), torch.randint(99, (2, 9))
    mask = torch.ones(2, 9, dtype=torch.long)
    real = slice(5, None) if side == "left" else slice(0, 4)
    mask[1] = 0
    mask[1, real] = 1

    alone = model(music[1:, real], text_input_ids=text[1:, real]).logits
    assert_close(model(music, mask, text, mask).logits[1:, real], alone, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(model(music[1:, real]).logits, alone, atol=1e-2)


def test_the_switches_decide_which_tokens_reach_the_experts():
    routings = {name: tiny(**changes)(**some_inputs()).routings for name, changes in VARIANTS.items()}
    assert routings["full"][0].experts.shape[1] == 2
    assert routings["no isolation"][0].experts.shape[1] == 6
    assert routings["no experts"] == routings["neither"] == ()


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_gradients_of_a_split_batch_add_up_and_reach_every_trainable_weight(variant, checkpointing):
    model, inputs = tiny(balance_weight=1.0, **VARIANTS[variant]).train(), some_inputs()
    ids, mask = torch.randint(99, (3, 9)), torch.arange(9) < torch.tensor([[9], [3], [6]])
    inputs |= {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    whole = torch.autograd.grad(model(**inputs).loss, trainable)

    if checkpointing:
        model.gradient_checkpointing = True
    for rows in (slice(0, 1), slice(1, 3)):
        model(**{name: value[rows] for name, value in inputs.items()}, num_items_in_batch=15).loss.backward()

    assert_close([parameter.grad for parameter in trainable], list(whole), atol=1e-4, rtol=1e-3)
    assert all(gradient.any() for gradient in whole)


@pytest.mark.parametrize("variant", VARIANTS)
def test_greedy_generation_is_the_same_on_the_fast_the_plain_and_the_uncached_path(variant):
    model, inputs = tiny(**VARIANTS[variant]), some_inputs() | {"max_new_tokens": 20, "do_sample": False}
    inputs["attention_mask"] = torch.tensor([[1, 1], [0, 1], [1, 1]])
    inputs |= {"eos_token_id": int(model.generate(**inputs)[0, 9]), "min_new_tokens": 3}
    fast = model.generate(**inputs)

    assert torch.equal(fast, model.generate(**inputs, logits_processor=LogitsProcessorList([lambda _, scores: scores])))
    assert torch.equal(fast, model.generate(**inputs, use_cache=False))
    with ops.use_kernels(cpu="reference"):
        assert torch.equal(fast, model.generate(**inputs))


@pytest.mark.skipif(not extension.cpu_builds(), reason="the extension is not built")
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_generate_replays_a_recorded_step(variant, dtype, monkeypatch):
    model, calls = tiny(**VARIANTS[variant]).to(dtype), []
    # A hook would switch the replay off.
    forward = type(model.norm).forward
    monkeypatch.setattr(type(model.norm), "forward", lambda norm, hidden: calls.append(norm) or forward(norm, hidden))
    output = model.generate(**some_inputs(), max_new_tokens=30, min_new_tokens=30, temperature=0.9, top_p=0.9)
    assert (output.shape, calls.count(model.norm)) == ((3, 32), 2)


def test_sampling_follows_torchs_seed_and_other_decoding_modes_work():
    model, inputs = tiny(), some_inputs() | {"max_new_tokens": 8, "min_new_tokens": 8}
    outputs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        outputs.append(model.generate(**inputs, num_return_sequences=2).tolist())

    assert outputs[0] == outputs[1] != outputs[2]
    assert outputs[0][0] != outputs[0][1]
    assert model.generate(**inputs, num_beams=2, do_sample=False).shape == (3, 10)
    assert len(model.generate(**inputs, return_dict_in_generate=True, output_scores=True).scores) == 8


@pytest.mark.parametrize("changes", [{"tie_word_embeddings": True}, VARIANTS["gpt2"], VARIANTS["neither"]])
def test_a_saved_model_comes_back_the_same_through_the_auto_classes(tmp_path, changes):
    model, inputs = tiny(**changes), some_inputs()
    model.save_pretrained(tmp_path)
    MidiLMProcessor.from_preset("tiny").save_pretrained(tmp_path)

    assert isinstance(AutoConfig.from_pretrained(tmp_path), MidiLMConfig)
    assert isinstance(AutoProcessor.from_pretrained(tmp_path), MidiLMProcessor)
    for auto in (AutoModel, AutoModelForCausalLM):
        loaded = auto.from_pretrained(tmp_path)
        assert torch.equal(loaded(**inputs).logits, model(**inputs).logits)
        assert not any(parameter.requires_grad for parameter in loaded.text_encoder.parameters())


def test_a_newer_format_is_refused():
    with pytest.raises(midilm.InputError, match="Upgrade midilm"):
        MidiLMConfig(format_version=99)


def test_the_pipeline_takes_a_prompt_or_a_list():
    write = pipeline("text-to-midi", model=str(midilm.STARTER), bars=2)
    assert write("a waltz for harp").summary()["meter"] == "3/4"
    assert [song.summary()["bars"] for song in write(["a jig", "a polka"], bars=3)] == [3, 3]


def test_the_processor_feeds_generate_and_training_and_reads_the_result(starter, tunes):
    output = starter.model.generate(
        **starter.processor(text=["a jig on fiddle"], return_tensors="pt"), max_new_tokens=200
    )
    assert len(starter.processor.batch_decode(output)[0].piece.notes) > 10

    batch = starter.processor(text=["a waltz", "another"], midi=[tunes / "00.mid", tunes / "01.mid"])
    assert starter.model(**batch).loss < 2.5


@pytest.mark.usefixtures("gpt2_tokenizer")
def test_a_new_model_takes_its_hub_encoders_pretrained_weights():
    model, processor = new_pair("tiny", text_encoder="distilbert/distilgpt2")
    inputs = processor(text="a slow waltz")
    expected = AutoModel.from_pretrained("distilbert/distilgpt2")(inputs["text_input_ids"]).last_hidden_state
    assert_close(model.train().text_encoder(inputs["text_input_ids"], inputs["text_attention_mask"]), expected)


@pytest.mark.skipif(not extension.cpu_builds(), reason="the extension is not built")
def test_drafts_save_steps_and_change_no_note(monkeypatch):
    composer, steps, call = midilm.load("starter", device="cpu"), [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda *arguments: steps.append(1) or call(*arguments))

    def written(drafts):
        steps.clear()
        song = composer.generate("rock for guitar, bass and drums", bars=12, seed=3, drafts=drafts)
        return song.to_bytes(), len(steps)

    (drafted, few), (plain, many) = written(True), written(False)
    assert drafted == plain
    assert few < 0.9 * many


@torch.no_grad()
def test_int8_keeps_the_loss_saves_loads_and_refuses_to_train(starter, tunes, tmp_path):
    small = midilm.load("starter", dtype="int8")
    starter.model.save_pretrained(tmp_path / "plain")
    for part in small.pair:
        part.save_pretrained(tmp_path / "int8")
    again = midilm.load(tmp_path / "int8")

    def loss(composer):
        """In two passes, so that the second reads the memory."""
        batch = composer.processor(["a waltz"] * 8, sorted(tunes.iterdir())[:8]).to(composer.model.device)
        ids, text = batch["input_ids"], batch["text_input_ids"]
        memory = composer.model(ids[:, :60], text_input_ids=text, use_cache=True).cache
        return float(composer.model(ids[:, 60:], labels=batch["labels"][:, 60:], cache=memory).cross_entropy)

    assert loss(again) == loss(small) == pytest.approx(loss(starter), rel=0.01)
    assert (
        again.generate("a jig", bars=2, seed=1).piece.notes.tolist()
        == small.generate("a jig", bars=2, seed=1).piece.notes.tolist()
    )
    assert (tmp_path / "int8/model.safetensors").stat().st_size < 0.65 * (
        tmp_path / "plain/model.safetensors"
    ).stat().st_size
    with pytest.raises(midilm.InputError, match="int8 model cannot be trained"):
        midilm.train(tunes, tmp_path / "run", model=tmp_path / "int8")


def test_a_changed_window_stays_out_of_the_generation_config():
    model, _ = LOADER.load("starter", max_music_tokens=64)
    assert model.config.max_music_tokens == 64
    assert "max_music_tokens" not in model.generation_config.to_dict()
