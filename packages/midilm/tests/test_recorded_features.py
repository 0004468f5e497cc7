import json

import numpy as np
from transformers import AutoModelForCausalLM

import midilm
from midilm.composing.parts import PartWriter
from midilm.composing.plan import Plan
from midilm.composing.scribe import Scribe
from midilm.composing.steering import Steering
from midilm.music.keys import Key
from midilm.music.piece import Meter
from midilm.tokens import vocabulary as v
from moe_core.decoding import Sampler


def test_a_model_trained_without_caption_dropout_is_not_guided_by_default(tunes, tmp_path):
    midilm.train(tunes, tmp_path, preset="tiny", steps=1, chords=0, caption_dropout=0, part_hints=0)
    assert json.loads((tmp_path / "generation_config.json").read_text())["trained_with"] == ["lookahead"]

    composer = midilm.load(tmp_path)
    default, unguided, guided = (
        composer.generate("a tune for flute", bars=4, seed=0, guidance=guidance).piece.notes.tolist()
        for guidance in (None, 1, 2)
    )
    assert default == unguided != guided


def test_fine_tuning_adds_to_the_recorded_features(tunes, tmp_path):
    midilm.train(tunes, tmp_path, model="starter", steps=1, batch_size=1, chords=0, validation_examples=1)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert model.get_trained_features() == {"caption_dropout", "chords", "lookahead", "part_hints"}


def test_a_sampled_slash_chord_keeps_its_bass():
    logits = np.zeros(v.SIZE, np.float32)
    logits[[v.ROOT(0), v.QUALITY(0), v.BASS(4)]] = 100
    scribe = Scribe(Sampler(0, temperature=0))
    steering = Steering(Plan(Key.on(0, False), Meter(3, 4), 100, (0,), 16), free=False)
    steering.start_bar()

    def write_chords():
        yield from scribe.resume(v.BAR)
        chords.extend((yield from PartWriter(scribe, steering, False).write_chords(Meter(3, 4))))
        yield None

    chords = []
    writer = write_chords()
    next(writer)
    while writer.send(logits) is not None:
        pass
    assert [(chord.root, chord.bass) for chord in chords] == [(0, 4)]
