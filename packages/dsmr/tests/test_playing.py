"""`generate` and `continue`. An untrained model tries every way to break the rules."""

import json
from contextlib import suppress
from itertools import accumulate

import mido
import numpy as np
import pytest
import torch
from recitals import presses, recital, timed
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoProcessor, AutoTokenizer, pipeline

import dsmr
from dsmr.model import budgeting
from dsmr.model.loading import new_pair
from dsmr.model.memory import PerformanceMemory
from dsmr.playing.improvising import Improviser
from dsmr.playing.pacing import Pace
from dsmr.playing.sampling import PianoSampler
from dsmr.playing.tonality import Tonality
from dsmr.tokens.vocabulary import OFF, ON, PROGRAM, SIZE, VELOCITY, WAIT


@pytest.fixture(scope="module", params=["tiny", "starter"])
def pianist(request, tiny):
    return dsmr.load(tiny if request.param == "tiny" else "starter")


def reread(performance, tmp_path):
    return mido.MidiFile(performance.save(tmp_path / "out.mid", force=True))


def by_tick(track):
    ticks = accumulate(message.time for message in track)
    return [(tick, each.bytes()) for tick, each in zip(ticks, track, strict=True) if each.type != "end_of_track"]


@pytest.mark.parametrize("seconds", [1, 7.5, 40])
def test_a_piece_has_its_length_stays_on_the_keyboard_and_leaves_nothing_down(pianist, tmp_path, seconds):
    midi = reread(pianist.generate(seconds, seed=1), tmp_path)
    notes, _ = presses(timed(midi))
    assert midi.length == pytest.approx(seconds, abs=0.01)
    assert notes[0][0] < 0.1
    assert all(21 <= key <= 108 and end > start for start, end, key, _ in notes)


@pytest.mark.parametrize("prompts_rate", [5, 20])
def test_a_player_of_ten_notes_a_second_is_drawn_to_the_prompts_pace(prompts_rate):
    pace, sampler = Pace([ON[60], WAIT[100 // prompts_rate - 1]] * 600), PianoSampler(0, top_p=1)
    scores, start, played = np.full(SIZE, -np.inf), pace.step, 0
    scores[[ON[60], WAIT[9]]] = 0

    while pace.step < start + 3000:
        pace.read(token := sampler.draw(pace.steer(scores.copy())))
        played += token == ON[60]
    assert 1 / 1.5 < played / 30 / prompts_rate < 1.5


C_MAJOR = [token for key in (60, 62, 64, 65, 67, 69, 71) * 10 for token in (ON[key], VELOCITY[9], WAIT[19], OFF[key])]


def test_a_continuation_is_drawn_to_the_prompts_key_at_first_and_then_left_free():
    improviser, logits = Improviser(C_MAJOR, 240, PianoSampler(0, top_p=1)), np.full(SIZE, -30.0)
    logits[ON[48] : ON[84]], logits[OFF[48] : OFF[84]], logits[WAIT[9]] = 0, 10, 3
    writer = improviser.write()
    next(writer)
    with suppress(StopIteration):
        while True:
            writer.send(logits)

    notes = improviser.notes()
    is_black = np.isin(notes["key"] % 12, (1, 3, 6, 8, 10))
    assert is_black[notes["start"] < 30].mean() < 0.3
    assert is_black[notes["start"] > 90].mean() == pytest.approx(5 / 12, abs=0.05)


@pytest.mark.parametrize(
    ("prompt", "then", "is_steered"),
    [
        (C_MAJOR, [], True),
        (C_MAJOR, [PROGRAM[128]], False),
        (C_MAJOR[:20], [], False),
        ([PROGRAM[128], *C_MAJOR, PROGRAM[0]], [], False),
    ],
)
def test_drums_and_a_few_notes_have_no_key(prompt, then, is_steered):
    tonality = Tonality(prompt)
    for token in [ON[61]] * 5 + then:
        tonality.read(token)
    assert tonality.steer(np.zeros(SIZE)).any() == is_steered


def test_a_pause_in_the_prompt_hardly_slows_the_pace():
    playing = [ON[60], WAIT[9]] * 150
    assert Pace([*playing, *[WAIT[-1]] * 20, *playing]).aim == pytest.approx(0.1, rel=0.15)


def test_a_seed_repeats_a_piece(pianist):
    first, again, other = (pianist.generate(5, seed=seed).to_score().tracks[0].notes for seed in (1, 1, 2))
    assert first == again != other


def test_a_cool_temperature_sharpens_the_choice_of_keys_and_leaves_timing_alone():
    scores = np.full(SIZE, -np.inf)
    scores[[WAIT[0], WAIT[1], ON[60], ON[62]]] = np.log([0.4, 0.2, 0.3, 0.1])
    sampler = PianoSampler(np.int64(0), temperature=0.5, top_p=1)
    shares = np.bincount([sampler.draw(scores.copy()) for _ in range(4000)], minlength=SIZE) / 4000
    assert shares[[WAIT[0], WAIT[1], ON[60], ON[62]]] == pytest.approx([0.4, 0.2, 0.36, 0.04], abs=0.02)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_the_starter_does_not_get_stuck_on_a_few_keys_when_cool(seed):
    notes, _ = presses(timed(dsmr.load().generate(60, seed=seed, temperature=0.7).to_midi()))
    assert len({key for _, _, key, _ in notes[-200:]}) >= 8


def awkward_file():
    """Two tracks, a changing tempo at a coarse resolution, lyrics, half-pedalling, and silence at the end."""
    conductor = [
        mido.MetaMessage("set_tempo", tempo=700_000),
        mido.MetaMessage("lyrics", text="lä", time=3),
        mido.MetaMessage("set_tempo", tempo=90_000, time=500),
        mido.MetaMessage("end_of_track", time=20_000),
    ]
    hands = recital(3, channel=4).tracks[0]
    hands[1:1] = [mido.Message("pitchwheel", channel=4, pitch=9), mido.Message("sysex", data=[1, 2])]
    hands.append(mido.Message("control_change", channel=4, control=64, value=70, time=900))
    hands.append(mido.Message("control_change", channel=4, control=64, value=20, time=900))
    return mido.MidiFile(ticks_per_beat=96, tracks=[mido.MidiTrack(conductor), hands])


def cut_off_file():
    midi = recital(5)
    last_press = max(index for index, message in enumerate(midi.tracks[0]) if message.type == "note_on")
    midi.tracks[0][last_press + 1 :] = [mido.Message("control_change", control=64, value=127, time=5)]
    midi.type = 0
    return midi


@pytest.mark.parametrize("make", [awkward_file, cut_off_file, lambda: recital(1, notes=1)])
def test_a_continuation_keeps_every_message_joins_at_once_and_leaves_nothing_down(pianist, tmp_path, make):
    make().save(tmp_path / "in.mid")
    old, result = mido.MidiFile(tmp_path / "in.mid"), pianist.continue_(tmp_path / "in.mid", 20, seed=0)
    new = reread(result, tmp_path)

    assert (new.type, new.ticks_per_beat) == (old.type, old.ticks_per_beat)
    for before, after in zip(old.tracks, new.tracks, strict=True):
        remaining = iter(by_tick(after))
        assert all(message in remaining for message in by_tick(before))

    played = [(second, message) for second, message in timed(old) if message.type.startswith("note_")]
    added = presses(timed(new))[0][sum(message.type == "note_on" for _, message in played) :]
    assert -0.001 <= added[0][0] - played[-1][0] <= 0.1
    assert max(end for _, end, _, _ in added) == pytest.approx(played[-1][0] + 20, abs=0.02)
    assert {message.channel for message in new if message.type == "note_on"} == {played[0][1].channel}


def test_a_closing_fade_does_not_silence_the_continuation(pianist):
    midi = recital(0)
    midi.tracks[0].insert(0, mido.Message("control_change", control=7, value=110))
    midi.tracks[0] += [mido.Message("control_change", control=7, value=value, time=700) for value in (60, 20, 0)]

    volume, at_presses = None, set()
    for message in pianist.continue_(midi, 9, seed=0).to_midi():
        volume = message.value if message.is_cc(7) else volume
        at_presses |= {volume} if message.type == "note_on" else set()
    assert at_presses == {110}


def test_a_result_can_be_continued_and_is_left_as_it_was(pianist):
    first = pianist.generate(5, seed=0)
    before = first.to_bytes()
    assert pianist.continue_(first, 5, seed=0).to_midi().length == pytest.approx(10, abs=0.02)
    assert first.to_bytes() == before


def test_an_ensemble_goes_on_with_its_own_instruments():
    pianist = dsmr.Pianist(*new_pair("tiny", ensemble=True))
    tracks = [recital(part, channel=part, program=40 + part).tracks[0] for part in range(2)]
    longer = pianist.continue_(mido.MidiFile(ticks_per_beat=500, tracks=tracks), 30, seed=0)

    assert pianist.model.config.horizons == [320, 40, 40]
    assert [(track.program, len(track.notes) > 60) for track in longer.to_score().tracks] == [(40, True), (41, True)]
    assert len(presses(timed(pianist.generate(30, seed=0).to_midi()))[0]) > 30


def test_the_auto_classes_and_the_pipeline_open_the_starter(recitals):
    assert type(AutoModel.from_pretrained(dsmr.STARTER)) is dsmr.DsmrForCausalLM
    assert len(AutoTokenizer.from_pretrained(dsmr.STARTER)) == AutoConfig.from_pretrained(dsmr.STARTER).vocab_size

    model, processor = AutoModelForCausalLM.from_pretrained(dsmr.STARTER), AutoProcessor.from_pretrained(dsmr.STARTER)
    rows = model.generate(**processor([recitals / "0.mid", recitals / "1.mid"]), max_new_tokens=99, min_new_tokens=99)
    assert [
        each.summary()["notes"] > least for each, least in zip(processor.batch_decode(rows), (45, 70), strict=True)
    ] == [1, 1]

    new, longer = pipeline("piano-continuation")([None, recitals / "0.mid"], seconds=3, seed=1)
    assert longer.summary()["seconds"] > 10 > new.summary()["seconds"] == 3


def test_a_memory_size_is_kept_announced_and_recorded(tiny, caplog):
    pianist = dsmr.load(tiny, dtype="float32", memory="0.06 MB")
    piece = pianist.generate(2)
    (stored,) = (message.text for message in piece.to_midi() if message.type == "text")

    assert 59_000 < pianist.model.new_memory().nbytes <= 60_000
    assert "Horizons changed from 256,2x32 to 96,2x12" in caplog.text
    assert json.loads(stored.removeprefix("dsmr "))["horizon_changes"][0]["to"] == [96, 12, 12]


@pytest.mark.parametrize("options", [{}, {"memory": "200MB"}, {"cached_share": 0.85, "long_layers_in_fp32": True}])
def test_the_plan_is_what_gets_allocated(options):
    layers = dsmr.plan(preset="paper", dtype="bfloat16", **options)
    config = dsmr.DsmrConfig.from_preset("paper", horizons=[layer.tokens for layer in layers])
    config.update({name: value for name, value in options.items() if name != "memory"})

    memory = PerformanceMemory(config, 1, torch.bfloat16, torch.device("meta"))
    assert [layer.bytes for layer in layers] == [2 * layer.keys.nbytes for layer in memory.layers]
    assert memory.nbytes <= (200e6 if "memory" in options else 600e6)


def test_horizons_follow_the_free_memory(monkeypatch):
    def planned(free):
        monkeypatch.setattr(budgeting, "free_bytes", lambda device: free)
        return dsmr.plan(preset="paper", dtype="bfloat16")[0].tokens

    assert planned(8e9) == 31_744 > planned(1e9) > planned(0.2e9) == 0


def test_running_out_of_memory_halves_the_horizons_and_gives_that_models_piece(tiny, monkeypatch):
    expected = dsmr.load(tiny, schedule=[64, 8, 8]).generate(9, seed=0)
    allocate = PerformanceMemory.__init__

    def limited(memory, config, *arguments):
        torch.empty(2**50 if config.horizons[0] > 64 else 1)
        allocate(memory, config, *arguments)

    monkeypatch.setattr(PerformanceMemory, "__init__", limited)
    piece = dsmr.load(tiny).generate(9, seed=0)
    assert [change["to"] for change in piece.facts["horizon_changes"]] == [[128, 16, 16], [64, 8, 8]]
    assert piece.to_score().tracks[0].notes == expected.to_score().tracks[0].notes


def test_evaluate_agrees_with_the_models_own_loss(pianist, recitals):
    result, inputs = pianist.evaluate(recitals), pianist.processor(sorted(recitals.iterdir()), labels=True)
    with torch.no_grad():
        loss = float(pianist.model(**inputs.to(pianist.model.device)).loss)

    tokens = int(inputs["attention_mask"].sum()) - 6
    assert (result.notes, result.tokens, sum(each.tokens for each in result.by_position)) == (615, tokens, tokens)
    assert (result.nll_per_note, result.perplexity) == pytest.approx((loss * tokens / 615, torch.e**loss), rel=0.01)
    assert [each.start for each in result.by_position] == [0, 512]
