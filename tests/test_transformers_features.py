"""The models under label smoothing, hooks, a caller's cache, disk offload and tracing."""

import pytest
import torch
import torch.nn.functional as F
from subjects import Subject
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from transformers import AutoModel, Trainer, TrainingArguments

GREEDY = {"do_sample": False, "max_new_tokens": 10, "min_new_tokens": 10}


def test_label_smoothing_shifts_the_labels(subject, tmp_path):
    loaded = subject.load()
    batch = subject.batch(loaded.processor, subject.files()[:2])
    logits = loaded.model(**batch).logits
    expected = F.cross_entropy(logits[:, :-1].flatten(0, 1), batch["labels"][:, 1:].flatten(), label_smoothing=0.1)

    arguments = TrainingArguments(tmp_path, label_smoothing_factor=0.1, use_cpu=True, report_to=[])
    assert_close(Trainer(loaded.model, arguments).compute_loss(loaded.model, dict(batch)), expected)


@pytest.fixture(scope="module", params=["midilm", "dsmr"])
def checkpoint(request, tmp_path_factory):
    """A checkpoint whose weights are large enough for the tokens to depend on the whole context."""
    directory = Subject.made_in(tmp_path_factory.mktemp(request.param), request.param).folder / "base"
    model = AutoModel.from_pretrained(directory)
    for weight in model.parameters():
        if weight.dim() > 1:
            torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(directory)
    return directory


@pytest.fixture
def model(checkpoint):
    return AutoModel.from_pretrained(checkpoint)


def create_inputs(model, padding=0):
    torch.manual_seed(0)
    mask = (torch.arange(12) >= torch.tensor([[0], [padding]])).long()
    inputs = {"input_ids": torch.randint(16, 200, (2, 12)) * mask, "attention_mask": mask}
    return inputs | {name: torch.ones(2, 3, dtype=torch.int64) for name in model.prefix_inputs}


@pytest.mark.parametrize("target", ["", "layers.0", "lm_head"])
@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_a_hook_fires_once_for_each_token_and_changes_no_sample(model, target, register):
    def generate():
        return model.generate(**create_inputs(model, padding=3), **GREEDY | {"do_sample": True})

    expected, calls = generate(), []
    getattr(model.get_submodule(target), register)(lambda *_: calls.append(1))
    assert_close(generate(), expected)
    assert len(calls) == 10


def test_a_global_hook_sees_the_logits_of_each_token(model):
    tokens = []

    def record_token(module, args, output):
        if module is model.lm_head:
            tokens.append(output[:, -1].argmax(-1))

    with torch.nn.modules.module.register_module_forward_hook(record_token):
        output = model.generate(**create_inputs(model), do_sample=False, max_new_tokens=10, eos_token_id=None)
    assert_close(torch.stack(tokens, dim=1), output[:, 12:])


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("cached_length", [2, 6, 11])
@pytest.mark.parametrize("only_new_ids", [False, True])
def test_generate_continues_from_a_cache(model, padding, cached_length, only_new_ids):
    inputs = create_inputs(model, padding)
    expected = model.generate(**inputs, **GREEDY)
    start = {name: inputs[name][:, :cached_length] for name in ("input_ids", "attention_mask")}
    with torch.no_grad():
        cache = model(**inputs | start, use_cache=True).cache

    if only_new_ids:
        inputs["input_ids"] = inputs["input_ids"][:, cached_length:]
    assert_close(model.generate(**inputs, cache=cache, **GREEDY)[:, -10:], expected[:, -10:])


def test_a_cache_serves_one_generate_call_after_another(model):
    inputs = create_inputs(model)
    expected = model.generate(**inputs, **GREEDY | {"max_new_tokens": 20, "min_new_tokens": 20})
    with torch.no_grad():
        cache = model(
            **inputs | {"input_ids": inputs["input_ids"][:, :4], "attention_mask": None}, use_cache=True
        ).cache

    first = model.generate(inputs["input_ids"], cache=cache, **GREEDY)
    assert_close(model.generate(first, cache=cache, **GREEDY), expected)


def test_generate_rejects_a_cache_that_does_not_fit(model):
    inputs = create_inputs(model)
    cache = model(**inputs, use_cache=True).cache
    with pytest.raises(ValueError, match=r"cache holds \[12, 12\] tokens"):
        model.generate(**inputs, cache=cache, **GREEDY)
    with pytest.raises(ValueError, match="cache has 2 rows"):
        model.generate(inputs["input_ids"][:1], cache=cache, **GREEDY)
    with pytest.raises(ValueError, match="Beam search"):
        model.generate(**inputs, cache=cache, num_beams=2, **GREEDY)


@pytest.mark.parametrize("offloaded", ["layers", "all"])
@pytest.mark.parametrize("int8", [False, True])
def test_a_model_offloaded_to_disk_gives_the_same_output(model, tmp_path, offloaded, int8):
    (model.to_int8() if int8 else model).save_pretrained(tmp_path / "model")
    device_map = {name: "disk" if offloaded in (name, "all") else "cpu" for name, _ in model.named_children()}
    on_disk = AutoModel.from_pretrained(tmp_path / "model", device_map=device_map, offload_folder=tmp_path / "offload")
    assert on_disk.layers[0].attention_norm.weight.is_meta

    inputs = create_inputs(model, padding=3)
    assert_close(on_disk(**inputs).logits, model(**inputs).logits)
    for options in ({}, {"repetition_penalty": 1.2}):
        assert_close(on_disk.generate(**inputs, **GREEDY, **options), model.generate(**inputs, **GREEDY, **options))


@torch.no_grad()
def test_make_fx_traces_a_model(model):
    ids = torch.randint(16, 200, (1, 80))
    traced = make_fx(lambda ids: model(ids).logits)(torch.ones_like(ids))
    for _ in range(2):
        assert_close(traced(ids), model(ids).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("subject", ["audio_moe_adapter"], indirect=True)
@torch.no_grad()
def test_audio_generation_continues_from_a_cache(subject):
    model, processor = subject.load().pair
    inputs = {
        name: tensor for name, tensor in subject.batch(processor, subject.files()[:1]).items() if name != "labels"
    }
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    expected = model.generate(**inputs, **options).logits

    prefix = inputs | {name: inputs[name][:, :-2] for name in ("input_ids", "attention_mask", "audio_mask")}
    cache = model(**prefix, use_cache=True).cache
    assert_close(model.generate(**inputs, cache=cache, **options).logits, expected)
    assert cache.get_seq_length() == inputs["input_ids"].shape[1] + 2
