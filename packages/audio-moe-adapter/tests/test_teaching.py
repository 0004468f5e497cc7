import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from tones import sound, write_classes, write_wav

from audio_moe_adapter import InputError, compare, load, train

QUICK = {"steps": 3, "batch_size": 4, "warmup_steps": 1, "mixed_precision": "no", "device": "cpu"}


def weights(folder):
    return load(folder, "cpu", "float32").model.state_dict()


def test_a_new_model_learns_a_folder_and_names_unheard_clips(parts, classes, tmp_path, capsys):
    settings = {"steps": 150, "batch_size": 8, "learning_rate": 5e-3, "silence_seconds": 0.2, "mixed_precision": "no"}
    train(classes, tmp_path / "run", preset="tiny", adapt="all", follow_ups=0.0, **parts, **settings)
    assert "Held-out recordings named correctly" in capsys.readouterr().err

    listener = load(tmp_path / "run", "cpu", "float32")
    result = listener.evaluate(write_classes(tmp_path / "new", 10, 1000), against="shuffled")
    assert result.accuracy >= 0.9
    assert result.systems["shuffled"].score.accuracy < 0.6

    learned = (tmp_path / "run" / "clips.jsonl").read_text().count('"train"')
    own = listener.evaluate(classes, against="probe")
    assert own.systems["probe"].score.total == own.systems["model"].score.total == 24 - learned
    assert f"leaving out {learned} that" in own.rows


@pytest.mark.parametrize("how", ["adapt", "lora"])
@pytest.mark.parametrize(
    ("path", "prefixes"),
    [
        ("adapter", ("fusion.acoustic", "fusion.semantic", "adapter.moe.experts", "adapter.moe.router", "adapter.")),
        ("experts", ("adapter.moe.experts.input", "adapter.moe.experts.output")),
        ("router", ("adapter.moe.router",)),
        ("llm", ("language_model.model.layers",)),
        ("all", ("fusion.acoustic", "fusion.semantic", "adapter.", "language_model.model.layers")),
    ],
)
def test_a_path_changes_its_own_weights_and_no_other_bit(how, path, prefixes, tiny, classes, tmp_path):
    train(classes, tmp_path, model=tiny, **{how: path}, **QUICK)
    before, after = weights(tiny), weights(tmp_path)
    changed = [key for key in before if not torch.equal(before[key], after[key])]

    assert all(key.startswith(prefixes) for key in changed)
    assert all(any(key.startswith(prefix) for key in changed) for prefix in prefixes)
    if how == "lora":
        torch.testing.assert_close(weights(tmp_path / "adapter"), after)


def test_the_papers_recipe_goes_from_a_manifest_to_a_scored_model(parts, classes, tmp_path):
    rows = [{"audio": str(path), "label": path.parent.name} for path in sorted(classes.glob("*/*.wav"))]
    rows = [row | {"split": "train" if number % 4 else "test"} for number, row in enumerate(rows)]
    (manifest := tmp_path / "manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    narrow = {"hidden_size": 32, "codebook_size": 8, "data_workers": 0, "cache": tmp_path / "features"}
    train(manifest, tmp_path / "run", preset="paper", **parts, **narrow, **QUICK)
    listener = load(tmp_path / "run", "cpu", "float32")
    assert listener.model.config.stack_frames
    assert listener.evaluate(manifest, against="shuffled").systems["model"].score.total == 6


def test_the_starter_is_fine_tuned_by_default_and_stays_small(classes, tmp_path, capsys):
    train(classes, tmp_path, steps=1, batch_size=2, mixed_precision="bf16")
    assert "Held-out recordings named correctly" in capsys.readouterr().err
    assert (tmp_path / "model.safetensors").stat().st_size < 9 * 2**20


def test_what_a_model_or_its_base_learned_from_is_never_scored(tiny, classes, tmp_path):
    train(classes, tmp_path / "first", model=tiny, lora="adapter", **QUICK)
    train(write_classes(tmp_path / "other", 2, 500), tmp_path / "second", model=tmp_path / "first", **QUICK)
    rows = {
        load(tmp_path / name).evaluate(classes, max_new_tokens=1).rows for name in ("first", "first/adapter", "second")
    }
    assert len(rows) == 1
    assert "leaving out" in rows.pop()


def test_in_bfloat16_the_frozen_parts_are_stored_neither_in_the_model_nor_in_checkpoints(tiny, classes, tmp_path):
    train(classes, tmp_path, model=tiny, **QUICK | {"mixed_precision": "bf16", "activation_checkpointing": True})
    for file in tmp_path.rglob("model.safetensors"):
        assert {key.split(".")[0] for key in load_file(file)} == {"fusion", "adapter"}


@pytest.mark.parametrize("path", [{}, {"lora": "llm", "adapt": "adapter"}])
def test_a_resumed_run_equals_an_unbroken_one(path, parts, classes, tmp_path):
    settings = QUICK | parts | path | {"preset": "tiny", "steps": 4, "augmented_takes": 1}
    train(classes, tmp_path / "whole", **settings)
    assert train(classes, tmp_path / "broken", **settings, time_limit_minutes=1e-9).steps == 1
    train(classes, tmp_path / "broken", resume=True, time_limit_minutes=0.0, device="cpu")
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_broken_files_are_skipped_and_reported_and_changed_data_does_not_resume(tiny, classes, tmp_path, capsys):
    data = shutil.copytree(classes, tmp_path / "data")
    (data / "low" / "empty.wav").touch()
    write_wav(data / "low" / "long.wav", sound("low", seconds=170))
    train(data, tmp_path / "run", model=tiny, **QUICK)

    assert "Skipped low/empty.wav: it is empty." in capsys.readouterr().err
    skipped = [json.loads(line)["file"] for line in (tmp_path / "run" / "skipped.jsonl").read_text().splitlines()]
    assert skipped == ["low/empty.wav", "low/long.wav"]

    (data / "low" / "0.wav").unlink()
    with pytest.raises(InputError, match="has changed"):
        train(data, tmp_path / "run", resume=True, steps=5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adapt": "ears"}, "no adaptation path"),
        ({"hidden_size": 8}, "cannot change"),
        ({"domain_weights": "speech=2"}, "domains"),
        ({"thinned": 2.0}, "share"),
    ],
)
def test_a_wrong_setting_is_explained_and_leaves_the_folder_free(settings, message, tiny, classes, tmp_path):
    with pytest.raises(InputError, match=message):
        train(classes, tmp_path / "run", model=tiny, **QUICK, **settings)
    assert not (tmp_path / "run").exists()


def test_a_comparison_scores_held_out_clips_and_leaves_heat_maps(parts, classes, tmp_path):
    settings = {name: value for name, value in QUICK.items() if name != "device"} | parts
    result = compare(classes, tmp_path / "out", preset="tiny", variants="moe,dense", seeds=1, jobs=2, **settings)
    assert result.scores["accuracy"].keys() == {"moe", "dense"}
    assert result.scores["most_activation"].keys() == {"moe"}

    run = tmp_path / "out/runs/moe/seed-0"
    replies = json.loads((run / "evaluation/results.json").read_text())["replies"]
    clips = [json.loads(line) for line in (run / "clips.jsonl").read_text().splitlines()]
    assert {each["file"] for each in replies} == {each["file"] for each in clips if each["split"] == "validation"}
    assert (run / "analysis/activation.png").exists()
