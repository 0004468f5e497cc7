import json
import re
import tomllib

import pytest
import torch
from peft import PeftModel
from torch.testing import assert_close

import midilm
from moe_core import Attention

QUICK = {"batch_size": 4, "validation_examples": 4, "warmup_steps": 1, "mixed_precision": "no"}

# Spelled out from the paper, apart from the patterns in the code.
PATHS = {
    "music": r"experts\.(in|out)put_weight|router|lm_head",
    "text": r"text_mlp|text_projection",
    "attention": r"qkv_proj|o_proj",
}


def weights(folder):
    return midilm.load(folder, dtype="float32").model.state_dict()


def validation_losses(run):
    lines = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [line["validation_loss"] for line in lines if "validation_loss" in line]


def changed_between(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("how", ["adapt", "lora"])
def test_a_path_learns_and_everything_else_stays_bit_identical(tmp_path, tunes, tiny_folder, path, how):
    midilm.train(tunes, tmp_path, model=tiny_folder, steps=12, learning_rate=0.01, **{how: path}, **QUICK)
    before = weights(tiny_folder)

    assert changed_between(before, weights(tmp_path)) == {name for name in before if re.search(PATHS[path], name)}
    assert validation_losses(tmp_path)[-1] < validation_losses(tmp_path)[0] - 0.01
    assert (tmp_path / "adapter").exists() == (how == "lora")


@pytest.mark.parametrize("settings", [{"lora": "music"}, {"lora": "all"}, {"lora": "attention", "adapt": "music,text"}])
def test_a_saved_adapter_reloads_and_merges_into_the_runs_weights(tmp_path, tunes, tiny_folder, settings):
    midilm.train(tunes, tmp_path, model=tiny_folder, steps=3, learning_rate=0.01, **settings, **QUICK)
    merged, base = midilm.load(tmp_path, dtype="float32"), midilm.load(tiny_folder, dtype="float32").model
    inputs = merged.processor(text="a waltz", midi=tunes / "00.mid")
    expected = merged.model(**inputs).logits
    assert not torch.allclose(base(**inputs).logits, expected, atol=1e-2)

    base.untie_head()
    adapted = PeftModel.from_pretrained(base, tmp_path / "adapter")
    assert_close(adapted(**inputs).logits, expected, atol=1e-4, rtol=1e-4)

    greedy = dict(merged.processor(text="a waltz"), max_new_tokens=8, do_sample=False)
    assert torch.equal(adapted.generate(**greedy), merged.model.generate(**greedy))
    assert_close(weights(tmp_path / "adapter"), merged.model.state_dict())
    assert midilm.train(tunes, tmp_path / "next", model=tmp_path / "adapter", steps=1, **QUICK).steps == 1


@pytest.mark.parametrize("settings", [{"preset": "tiny"}, {"lora": "music,attention", "max_music_tokens": 64}])
def test_a_resumed_run_ends_with_the_same_bits(tmp_path, tunes, settings):
    settings = settings | {"steps": 3, "batch_size": 2, "validation_examples": 1}
    midilm.train(tunes, tmp_path / "whole", **settings)
    assert midilm.train(tunes, tmp_path / "broken", time_limit_minutes=1e-9, **settings).steps == 1
    assert midilm.train(tunes, tmp_path / "broken", resume=True, time_limit_minutes=0).steps == 3

    assert not changed_between(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


def test_activation_checkpointing_runs_each_layer_twice_and_changes_no_weight(tmp_path, tunes):
    calls = []
    hook = torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: calls.append(type(module)))
    with hook:
        for on in (False, True):
            settings = QUICK | {"validation_examples": 0, "activation_checkpointing": on}
            midilm.train(tunes, tmp_path / str(on), preset="tiny", steps=1, **settings)

    assert calls.count(Attention) == 2 + 4
    assert not changed_between(weights(tmp_path / "False"), weights(tmp_path / "True"))


@pytest.mark.usefixtures("gpt2_tokenizer")
def test_the_paper_preset_carries_the_papers_recipe(tmp_path, tunes):
    (tmp_path / "small.toml").write_text(
        "[model]\nhidden_size = 64\nnum_hidden_layers = 2\nintermediate_size = 8\ntext_intermediate_size = 8\n"
        "[recipe]\ntime_limit_minutes = 1e-9\nvalidation_examples = 1\ndata_workers = 0"
    )
    midilm.train(tunes, tmp_path / "run", preset="paper", config=tmp_path / "small.toml")

    saved = tomllib.loads((tmp_path / "run" / "settings.toml").read_text())
    paper = {"steps": 100_000, "batch_size": 16, "warmup_steps": 10_000, "schedule": "cosine", "token_format": "remi+"}
    paper |= {"learning_rate": 1e-4, "final_learning_rate": 1e-6, "transpose": 0, "caption_dropout": 0}
    assert saved.items() >= paper.items()
    assert midilm.load(tmp_path / "run").generate("a waltz", bars=1).summary()["meter"] == "3/4"


def test_a_used_folder_is_never_overwritten_or_resumed_as_another_run(tmp_path, tunes):
    midilm.train(tunes, tmp_path, preset="tiny", steps=1, **QUICK)
    before = weights(tmp_path)

    with pytest.raises(midilm.InputError, match="already in use"):
        midilm.train(tunes, tmp_path, preset="tiny")
    with pytest.raises(midilm.InputError, match="started with batch_size = 4"):
        midilm.train(tunes, tmp_path, resume=True, batch_size=2)
    assert not changed_between(before, weights(tmp_path))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adapt": "melody"}, "no adaptation path 'melody'"),
        ({"preset": "huge"}, "no preset 'huge'"),
        ({"preset": "tiny", "model": "starter"}, "only one"),
        ({"hidden_size": 8}, "cannot change in a trained model"),
        ({"preset": "tiny", "hidden_size": 50}, "does not make 2 heads"),
        ({"steps": 0}, "at least 1"),
        ({"gaps": 0.15}, "replaced by 'lookahead'"),
        ({"header_loss_weight": -1}, "header_loss_weight must be"),
        ({"trackers": "nothing"}, "tracker 'nothing'"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder_behind(tmp_path, tunes, settings, message):
    with pytest.raises(midilm.InputError, match=message):
        midilm.train(tunes, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_an_adapter_is_refused_when_only_its_bases_attention_has_changed(tmp_path, tunes, tiny_folder):
    midilm.train(tunes, tmp_path / "base", model=tiny_folder, adapt="attention", steps=1, **QUICK)
    midilm.train(tunes, tmp_path / "run", model=tmp_path / "base", lora="text", steps=1, **QUICK)
    midilm.load(tmp_path / "run/adapter")

    midilm.train(tunes, tmp_path / "base", resume=True, steps=3)
    with pytest.raises(midilm.InputError, match="other weights"):
        midilm.load(tmp_path / "run/adapter")


def test_the_header_loss_weight_changes_the_gradient_but_not_the_logged_losses(tmp_path, tunes):
    first_logs = []
    for weight in (1, 4):
        midilm.train(tunes, tmp_path / str(weight), preset="tiny", steps=1, header_loss_weight=weight, **QUICK)
        first_logs.append((tmp_path / str(weight) / "log.jsonl").read_text().splitlines()[:2])

    assert first_logs[0] == first_logs[1]
    assert changed_between(weights(tmp_path / "1"), weights(tmp_path / "4"))


def test_the_base_preset_trains_with_its_recipe(tmp_path, tunes):
    with torch.device("meta"):
        model = midilm.MidiLMForConditionalGeneration(midilm.MidiLMConfig.from_preset("base"))
    assert round(model.num_parameters() / 1e6) == 47

    small = {"num_hidden_layers": 2, "intermediate_size": 8, "steps": 1, "data_workers": 0, "curation": "safe"}
    midilm.train(tunes, tmp_path, preset="base", **small, **QUICK)
    saved = tomllib.loads((tmp_path / "settings.toml").read_text())
    expected = {"max_music_tokens": 4096, "header_loss_weight": 4, "dropout": 0.05, "balance_per_sequence": False}
    assert saved.items() >= (expected | {"optimizer": "muon", "lookahead": 0.25}).items()


def test_a_comparison_stored_with_gaps_resumes_with_lookahead(tmp_path, tunes):
    settings = QUICK | {"preset": "tiny", "steps": 1, "max_music_tokens": 64, "gaps": 0.3}
    plan = {"study": "ablations", "data": str(tunes.resolve()), "settings": settings, "options": {}}
    plan |= {"variants": {"plain": {"gaps": 0.0}}, "seeds": {"plain": 1}, "format_version": 1}
    (tmp_path / "comparison.json").write_text(json.dumps(plan))

    with pytest.raises(midilm.InputError, match="replaced by 'lookahead'"):
        midilm.compare(tunes, tmp_path, resume=True, gaps=0.3)
    midilm.compare(tunes, tmp_path, resume=True, lookahead=0.3, device="cpu")
    assert tomllib.loads((tmp_path / "runs/plain/seed-0/settings.toml").read_text())["lookahead"] == 0
