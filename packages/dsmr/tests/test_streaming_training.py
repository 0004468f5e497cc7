import json
import shutil
from itertools import count

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from recitals import write_recital
from safetensors.torch import load_file
from torch.testing import assert_close

import dsmr
from dsmr.data.humanizing import humanize, is_sequenced
from dsmr.data.pieces import Augmentation, augmented_piece
from dsmr.data.preparing import ARRAYS
from dsmr.data.streams import Streams
from dsmr.model.modeling import DsmrBlock
from dsmr.notes import keys_of, make_notes, read_notes
from dsmr.tokens.decoding import decode
from dsmr.tokens.vocabulary import BOS, CUES, EOS
from moe_core.corpus.prepared import PreparedData

QUICK = {"steps": 12, "batch_size": 3, "warmup_steps": 2, "mixed_precision": "no", "validation_examples": 1}
NONE = Augmentation(0, 0, 0, 0, 0, 0)


@pytest.fixture(scope="module")
def prepared(recitals, tmp_path_factory):
    return dsmr.prepare(recitals, tmp_path_factory.mktemp("data") / "prepared").folder


def trained(data, run, **settings):
    dsmr.train(data, run, device="cpu", **QUICK | settings)
    return load_file(run / "model.safetensors")


def logged(run, name):
    lines = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [(line["step"], line[name]) for line in lines if name in line]


def streams_of(prepared, shares):
    return Streams(PreparedData(prepared, ARRAYS), dsmr.DsmrConfig.from_preset("tiny"), shares, rows=3, seed=0)


def test_each_row_plays_whole_pieces_one_after_another(prepared, recitals):
    processor, streams = dsmr.DsmrProcessor.from_preset("tiny"), streams_of(prepared, NONE)
    pieces, starts = [processor.encode(read_notes(path)) for path in recitals.iterdir()], set()

    for row in range(3):
        tokens = [BOS]
        for step in range(60):
            segment = streams.draw(3 * step + row)
            assert (segment.position, segment.tokens[0]) == (len(tokens) - 1, tokens[-1])
            tokens += segment.tokens[1:].tolist()
            if tokens[-1] == EOS:
                assert tokens in pieces
                tokens = [BOS]
                starts.add((step, row))

    assert len({step for step, _ in starts}) > len(starts) / 2 > 5
    assert streams.draw(100).tokens.tolist() == streams_of(prepared, NONE).draw(100).tokens.tolist()


@pytest.mark.parametrize("cached_share", [1.0, 0.7])
def test_each_steps_loss_is_that_of_its_pieces_read_alone_so_nothing_leaks(prepared, tiny, tmp_path, cached_share):
    model = dsmr.load(tiny, "cpu", "float32", cached_share=cached_share).model
    for parameter in model.parameters():
        parameter.data *= 8 if parameter.dim() > 1 else 1
    for part in (model, dsmr.DsmrProcessor.from_preset("tiny")):
        part.save_pretrained(tmp_path / "loud")

    shares = Augmentation(shorten_horizons=0.5)
    trained(prepared, tmp_path / "run", model=tmp_path / "loud", learning_rate=0, steps=30, shorten_horizons=0.5)
    streams, rows = streams_of(prepared, shares), {}

    for step, loss in logged(tmp_path / "run", "loss"):
        losses = []
        for row in range(3):
            segment = streams.draw(3 * (step - 1) + row)
            rows[row] = torch.tensor([*rows.get(row, [])[: segment.position], *segment.tokens])
            logits = model(rows[row][None, :-1], horizon_shares=torch.tensor([segment.horizon_share])).logits[0]
            asked = torch.tensor([token not in CUES for token in segment.tokens[1:]])
            losses.append(F.cross_entropy(logits, rows[row][1:], reduction="none")[segment.position :][asked])
        assert loss == pytest.approx(torch.cat(losses).mean().item(), abs=1e-4)


@pytest.mark.parametrize("more", [{}, {"mixed_precision": "bf16", "cached_share": 0.7, "structure_weight": 1}], ids=str)
def test_a_resumed_run_ends_with_the_same_bits(prepared, tmp_path, more):
    settings = {"preset": "tiny", "lr_schedule": "noam"} | more
    whole = trained(prepared, tmp_path / "whole", **settings)
    trained(prepared, tmp_path / "broken", **settings, steps=7)
    assert_close(trained(prepared, tmp_path / "broken", **settings, resume=True, data_workers=1), whole, atol=0, rtol=0)


def failing_at(monkeypatch, call):
    """Run out of memory for real, in the middle of that forward pass of a layer in training."""
    forward, calls = DsmrBlock.forward, count()

    def failing(block, *arguments):
        torch.empty(2**50 if block.training and next(calls) == call else 1)
        return forward(block, *arguments)

    monkeypatch.setattr(DsmrBlock, "forward", failing)


@pytest.mark.parametrize("cached_share", [1.0, 0.7])
def test_running_out_of_memory_loses_and_doubles_nothing(prepared, tmp_path, monkeypatch, caplog, cached_share):
    settings = {"preset": "tiny", "lr_schedule": "noam", "micro_batch_size": 1, "cached_share": cached_share}

    # Step 6 starts at call 45. Failing there, nothing of it has been done; at 52, two rows and part of the third.
    with monkeypatch.context() as patch:
        failing_at(patch, 45)
        expected = trained(prepared, tmp_path / "early", **settings)
    with monkeypatch.context() as patch:
        failing_at(patch, 52)
        trained(prepared, tmp_path / "late", **settings, steps=8)

    trained(prepared, tmp_path / "resumed", **settings, steps=5)
    with monkeypatch.context() as patch:
        failing_at(patch, 0)
        assert_close(trained(prepared, tmp_path / "resumed", **settings, resume=True), expected, atol=0, rtol=0)

    assert_close(trained(prepared, tmp_path / "late", **settings, resume=True), expected, atol=0, rtol=0)
    assert [step for step, _ in logged(tmp_path / "late", "loss")] == list(range(1, 13))
    assert logged(tmp_path / "late", "horizons") == [(6, [128, 16, 16])]
    assert "to 128,2x16: step 6 ran out of memory" in caplog.text
    assert dsmr.load(tmp_path / "late").model.config.horizon_changes[0]["from"] == [256, 32, 32]


@pytest.mark.parametrize("how", ["adapt", "lora"])
@pytest.mark.parametrize(("path", "layers"), [("long", {"0"}), ("short", {"1", "2"})])
def test_a_path_changes_only_its_layers_and_lowers_the_loss(prepared, recitals, tiny, tmp_path, how, path, layers):
    before, after = load_file(tiny / "model.safetensors"), trained(prepared, tmp_path, model=tiny, **{how: path})
    assert {name.split(".")[1] for name in before if not before[name].equal(after[name])} == layers

    def loss(model):
        return dsmr.load(model, dtype="float32").evaluate(recitals / "0.mid").nll_per_token

    assert loss(tmp_path) < loss(tiny)
    if how == "lora":
        assert loss(tmp_path / "adapter") == pytest.approx(loss(tmp_path), abs=1e-5)


def test_an_adapter_is_refused_once_its_base_has_other_weights(prepared, tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "base")
    trained(prepared, tmp_path / "run", model=tmp_path / "base", lora="long", steps=1)
    torch.manual_seed(1)
    dsmr.DsmrForCausalLM(dsmr.DsmrConfig.from_preset("tiny")).save_pretrained(tmp_path / "base")
    with pytest.raises(dsmr.InputError, match="adapts other weights"):
        dsmr.load(tmp_path / "run" / "adapter")


def test_a_trained_model_takes_another_schedule_or_an_ensembles_budget(prepared, tiny, tmp_path):
    for name, settings, horizons in [
        ("a", {"schedule": "reverse"}, [32, 32, 256]),
        ("b", {"ensemble": True}, [320, 40, 40]),
    ]:
        trained(prepared, tmp_path / name, model=tiny, steps=1, lora="short", **settings)
        trained(prepared, tmp_path / name, steps=2, resume=True)
        for pianist in (dsmr.load(tmp_path / name), dsmr.load(tmp_path / name / "adapter")):
            config = pianist.model.config
            assert [change["to"] for change in config.horizon_changes] == [config.horizons] == [horizons]
            assert pianist.processor.ensemble == ("ensemble" in settings)


@pytest.mark.parametrize("given", ["maestro-v3.0.0", "maestro-v3.0.0/maestro-v3.0.0.json", "maestro-v3.0.0-midi.zip"])
def test_maestro_is_read_as_downloaded_with_its_own_splits_and_trains_the_papers_recipe(tmp_path, given):
    root, splits = tmp_path / "maestro-v3.0.0", ["train", "test", "validation", "train"]
    (root / "2004").mkdir(parents=True)
    names = [write_recital(root / f"2004/{seed}.midi", seed).relative_to(root).as_posix() for seed in range(4)]

    rows = [
        f'Alban Berg,"Sonata, Op. 1",{split},2004,{name},a.wav,9.5' for split, name in zip(splits, names, strict=True)
    ]
    header = "canonical_composer,canonical_title,split,year,midi_filename,audio_filename,duration"
    (root / "maestro-v3.0.0.csv").write_text("\n".join([header, *rows]))
    columns = {"split": dict(enumerate(splits)), "midi_filename": dict(enumerate(names))}
    (root / "maestro-v3.0.0.json").write_text(json.dumps(columns))
    shutil.make_archive(tmp_path / "maestro-v3.0.0-midi", "zip", tmp_path, root.name)

    data = PreparedData(dsmr.prepare(tmp_path / given, tmp_path / "out").folder, ARRAYS)
    assert [record.split for record in data.records] == splits

    if given == root.name:
        narrow = {"hidden_size": 16, "num_attention_heads": 1, "num_key_value_heads": 1, "intermediate_size": 16}
        trained(root, tmp_path / "run", preset="paper", steps=2, segment_size=128, data_workers=0, **narrow)
        pianist = dsmr.load(tmp_path / "run")
        assert sum(pianist.model.config.horizons) == pytest.approx(95_232, abs=128 * 18)
        assert pianist.evaluate(root, split="test").notes == len(keys_of(read_notes(root / names[1])))


def test_augmentation_moves_pitch_and_tempo_and_nothing_else(recitals):
    notes, changes = read_notes(recitals / "3.mid"), set()
    for seed in range(20):
        piece = augmented_piece(notes, Augmentation(1, 1, 0, 0, 0, 0), False, np.random.default_rng(seed))
        old, new = keys_of(notes), keys_of(decode(piece.tokens.tolist()))
        (shift,) = set(np.sort(new["key"]).astype(int) - np.sort(old["key"]))
        stretch = np.ptp(new["start"]) / np.ptp(old["start"])

        assert new["start"] - new["start"][0] == pytest.approx(stretch * (old["start"] - old["start"][0]), abs=0.02)
        changes.add((shift, round(stretch, 1)))
    assert len(changes) > 10


def test_humanizing_keeps_a_scores_notes_and_makes_it_a_performance():
    starts = np.arange(200) // 2 * 0.3
    score = make_notes(starts, starts + 0.3, 40 + np.arange(200) % 2 * 24 + np.arange(200) // 2 % 7, 80)
    played = humanize(score, np.random.default_rng(0))

    assert is_sequenced(score)
    assert not is_sequenced(played)
    assert sorted(keys_of(played)["key"]) == sorted(score["key"])
    assert len(played) > len(score)
