"""Round trips, judged by mido."""

import mido
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from recitals import presses, recital, timed, write_recital

from dsmr import DsmrProcessor, InputError
from dsmr.data.pieces import returning_notes
from dsmr.model.memory import importance
from dsmr.notes import make_notes, read_notes
from dsmr.tokens import vocabulary
from dsmr.tokens.decoding import decode
from dsmr.tokens.encoding import encode

PROCESSOR = DsmrProcessor.from_preset("tiny")


def ids(text):
    return np.array(PROCESSOR.tokenizer(text)["input_ids"])


def assert_round_trip(path):
    notes, pedal = presses(timed(mido.MidiFile(path)))
    new_notes, new_pedal = presses(timed(PROCESSOR.decode(PROCESSOR(path)["input_ids"][0]).to_midi()))
    first = min([notes[0][0], *pedal[:1]])

    expected, actual = (np.array(sorted(each, key=lambda note: note[2])) for each in (notes, new_notes))
    assert (np.abs(expected - [first, first, 0, 0] - actual).max(0) <= [0.0052, 0.0062, 0, 2]).all()
    assert np.array(new_pedal) == pytest.approx(np.array(pedal) - first, abs=0.0062)


@pytest.mark.parametrize(("notes", "gap"), [(1, 200), (300, 3), (40, 4000), (9000, 201)])
def test_every_note_and_pedal_change_comes_back_on_time_even_after_half_an_hour(tmp_path, notes, gap):
    assert_round_trip(write_recital(tmp_path / "in.mid", notes=notes, gap=gap))


def test_real_performances_come_back(piano_corpus):
    for path in sorted((piano_corpus / "maestro").rglob("*.mid*"))[::100]:
        assert_round_trip(path)


def test_the_tokens_are_as_documented():
    notes = make_notes([0, 0, 0.5, 0.5], [0.5, 2.004, 0.502, 0.75], [64, 128, 60, 64], [70, 0, 127, 1])
    assert PROCESSOR.tokenizer.decode(encode(notes)) == (
        "<bos> on:64 velocity:70 pedal:down wait:500ms off:64 on:60 velocity:126 on:64 velocity:2 off:60 "
        "wait:250ms off:64 wait:1000ms wait:250ms pedal:up <eos>"
    )


def test_a_duets_player_and_the_cues_have_tokens_of_their_own():
    notes = make_notes([0, 0], [0.5, 4.7], [72, 48], 70)
    assert PROCESSOR.tokenizer.decode(encode(notes, np.array([True, False]), cues=True)).startswith(
        "<bos> on:48 velocity:70 player-on:72 velocity:70 wait:500ms player-off:72 ends-in:4s wait:1000ms"
    )


def test_an_ensemble_keeps_its_instruments(tmp_path):
    parts = [recital(seed, channel=channel, program=program) for seed, channel, program in [(0, 0, 40), (0, 9, 0)]]
    mido.MidiFile(ticks_per_beat=500, tracks=[part.tracks[0] for part in parts]).save(tmp_path / "duo.mid")

    processor = DsmrProcessor(PROCESSOR.tokenizer, ensemble=True)
    tracks = processor.decode(processor(tmp_path / "duo.mid")["input_ids"][0]).to_score().tracks
    assert [(track.program, track.is_drum, len(track.notes)) for track in tracks] == [(40, False, 60), (0, True, 60)]
    assert len(decode(PROCESSOR(tmp_path / "duo.mid")["input_ids"][0].tolist())[["key"]]) < 80


@given(st.lists(st.integers(0, vocabulary.PROGRAM.start), max_size=200))
def test_any_tokens_decode_to_a_file_in_which_nothing_hangs(tokens):
    notes, _ = presses(timed(PROCESSOR.decode(tokens).to_midi()))
    tokens = tokens[: [*tokens, vocabulary.EOS].index(vocabulary.EOS)]
    assert len(notes) == sum(token in vocabulary.ON[:128] or token in vocabulary.PLAYER_ON for token in tokens)


def test_a_returning_note_is_one_whose_passage_lies_beyond_the_distance():
    theme = "on:60 on:62 on:64 on:65 on:67 on:69 on:71 "
    tokens = ids(theme + "wait:10ms " * 20 + theme + theme)
    assert np.flatnonzero(returning_notes(tokens, 10)).tolist() == [32, 33]


def test_selective_caching_values_rests_least_and_accents_most():
    worth = importance(ids("wait:10ms off:60 wait:20ms on:62 velocity:30 on:64 velocity:110"))
    assert worth[0] < worth[1] < worth[2] < worth[3] == worth[4] < worth[5] == worth[6]


@pytest.mark.parametrize(("channel", "notes", "reason"), [(9, 5, "only drums"), (0, 0, "no notes")])
def test_a_file_without_piano_music_is_refused_by_name(tmp_path, channel, notes, reason):
    midi = recital(0, 5, channel=channel)
    midi.tracks[0] = mido.MidiTrack(midi.tracks[0] if notes else [])
    midi.save(tmp_path / "odd.mid")
    with pytest.raises(InputError, match=f"odd.mid cannot be used: it has {reason}"):
        PROCESSOR(tmp_path / "odd.mid")


def test_a_pedal_that_stays_down_for_a_year_after_the_music_costs_few_tokens(tmp_path):
    track = bytes.fromhex("00 ff5103ffffff 00 903c40 01 803c00 00 b0407f fa8900 b04000 00 ff2f00")
    (tmp_path / "a.mid").write_bytes(b"MThd\0\0\0\6\0\0\0\1\0\1MTrk" + len(track).to_bytes(4) + track)
    assert len(encode(read_notes(tmp_path / "a.mid"))) < 1000
