import numpy as np
import pytest
import torch

import dsmr
from dsmr.comparing import SUBJECT
from dsmr.recall import theme_gains


@pytest.mark.parametrize(("reach", "gain"), [(99, 0), (100, 1)])
def test_a_theme_gains_only_for_a_model_whose_memory_reaches_its_first_statement(reach, gain):
    def losses(tokens):
        """A model that is sure of any token that it still remembers."""
        return np.array([float(token not in tokens[max(0, at - reach) : at]) for at, token in enumerate(tokens)][1:])

    pieces = [np.arange(start, start + length) for start, length in [(0, 300), (1000, 101), (2000, 100)]]
    assert theme_gains(losses, pieces, 100) == [gain, gain]


@pytest.mark.parametrize("preset", ["starter", "paper"])
def test_every_variant_but_full_and_none_spends_one_budget(preset):
    variants = SUBJECT.studies["schedules"].variants({"preset": preset})
    horizons = {name: dsmr.DsmrConfig.from_preset(preset, **each).horizons for name, each in variants.items()}
    budget = sum(dsmr.DsmrConfig.from_preset(preset).horizons)

    assert (sum(horizons.pop("no-memory")), sum(horizons.pop("full")) > 3 * budget) == (0, True)
    assert all(0.9 * budget < sum(each) < 1.001 * budget for each in horizons.values())
    assert len({tuple(each) for each in horizons.values()}) == len(horizons)


def test_a_comparison_reports_perplexity_recall_memory_and_speed(recitals, tmp_path):
    options = {"preset": "tiny", "steps": 3, "seeds": 1, "jobs": 2, "variants": ["full", "no-memory"]}
    scores = dsmr.compare(recitals, tmp_path / "out", **options).scores
    assert {"perplexity", "peak_mb", "tokens_per_second"} < scores.keys()
    assert scores["memory_mb"]["full"].mean == pytest.approx(5 * scores["memory_mb"]["no-memory"].mean)


def test_int8_keeps_the_loss_in_less_memory_and_saves_and_loads(recitals, tmp_path):
    plain, small = dsmr.load(), dsmr.load(dtype="int8")
    small.model.save_pretrained(tmp_path)
    small.processor.save_pretrained(tmp_path)
    again = dsmr.load(tmp_path)

    losses = [each.evaluate(recitals / "5.mid", recitals / "4.mid", themes=64) for each in (plain, small, again)]
    assert losses[2] == losses[1]
    assert losses[1].nll_per_note == pytest.approx(losses[0].nll_per_note, rel=0.01)
    assert again.generate(2, seed=1).to_bytes() == small.generate(2, seed=1).to_bytes()

    memory = again.model.new_memory()
    assert memory.layers[0].keys.dtype == torch.int8
    assert (
        memory.nbytes == sum(layer.bytes for layer in dsmr.plan(dtype="int8")) < 0.6 * plain.model.new_memory().nbytes
    )
