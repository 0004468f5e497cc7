"""Decoding uses only the tokens that a model was trained with, and the temperature never changes timing."""

import json

import numpy as np
import pytest

import dsmr
from dsmr.playing.sampling import PianoSampler
from dsmr.tokens.vocabulary import CUES, ON, SIZE, WAIT

QUICK = {"steps": 1, "batch_size": 2, "mixed_precision": "no", "validation_examples": 0, "device": "cpu"}


def read_features(run):
    return json.loads((run / "generation_config.json").read_text())["trained_with"]


def collect_input_tokens(pianist):
    tokens = set()
    pianist.model.embed_tokens.register_forward_pre_hook(lambda _, args: tokens.update(args[0].flatten().tolist()))
    assert pianist.generate(13, seed=0).summary()["seconds"] == 13
    return tokens


def test_a_model_trained_without_endings_or_duets_gets_none_of_their_tokens(recitals, tmp_path):
    dsmr.train(recitals, tmp_path / "plain", preset="tiny", endings=0, duets=0, **QUICK)
    assert read_features(tmp_path / "plain") == []

    pianist = dsmr.load(tmp_path / "plain", "cpu")
    assert not collect_input_tokens(pianist) & CUES.keys()
    with pytest.raises(dsmr.InputError, match="duets=0"):
        pianist.live("accompany", replay=recitals / "0.mid")


def test_fine_tuning_adds_to_the_features_of_its_base(recitals, tmp_path):
    dsmr.train(recitals, tmp_path / "base", preset="tiny", duets=0, **QUICK)
    dsmr.train(recitals, tmp_path / "tuned", model=tmp_path / "base", endings=0, lora="all", **QUICK)
    assert read_features(tmp_path / "base") == ["endings"]
    assert read_features(tmp_path / "tuned") == ["duets", "endings"]


def test_a_checkpoint_without_a_record_gets_cues(tiny):
    assert CUES.keys() <= collect_input_tokens(dsmr.load(tiny, "cpu"))


@pytest.mark.parametrize("temperature", [0, 1e-300, 0.001])
def test_the_lowest_temperatures_take_the_likeliest_key_and_sample_timing(temperature):
    tokens = [WAIT[0], WAIT[1], ON[60], ON[62]]
    scores = np.full(SIZE, -np.inf, np.float32)
    scores[tokens] = np.log([0.4, 0.2, 0.3, 0.1])

    sampler = PianoSampler(0, temperature, top_p=1)
    frequencies = np.bincount([sampler.draw(scores.copy()) for _ in range(4000)], minlength=SIZE) / 4000
    assert frequencies[tokens] == pytest.approx([0.4, 0.2, 0.4, 0], abs=0.02)
