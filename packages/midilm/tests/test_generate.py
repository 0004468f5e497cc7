from io import BytesIO
from itertools import groupby
from statistics import median

import mido
import music21
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tunes import events_of, parts_of

import midilm
from midilm.model.loading import new_pair

WALTZ = "a slow waltz in D minor for piano and cello"


@pytest.fixture(scope="module", params=["bars", "remi+"])
def untrained(request):
    """Random weights try every token that the grammar allows."""
    return midilm.Composer(*new_pair("tiny", token_format=request.param, max_music_tokens=128))


def opened(song):
    return mido.MidiFile(file=BytesIO(song.to_bytes()))


def only(file, kind):
    ((tick, message),) = events_of(file, kind)
    assert tick == 0
    return message


@settings(max_examples=15)
@given(
    st.sampled_from([(3, 4), (6, 8), (5, 4), (7, 8), (1, 16), (5, 1), (13, 32)]),
    st.lists(st.sampled_from([("violin", 40), ("tuba", 58), ("piano", 0)]), max_size=3),
    st.integers(1, 5),
    st.integers(20, 400),
    st.integers(0, 999),
)
def test_even_random_weights_obey_every_control(untrained, meter, instruments, bars, bpm, seed):
    if untrained.processor.token_format == "remi+" and meter not in [(3, 4), (6, 8), (5, 4)]:
        meter = (4, 4)
    names, programs = zip(*instruments, ("drums", 128), strict=True)
    flags = {"meter": "{}/{}".format(*meter), "instruments": names, "bars": bars, "tempo": bpm, "key": "Gb major"}
    file = opened(untrained.generate("anything", seed=seed, **flags))

    signature, bar_ticks = only(file, "time_signature"), 1920 * meter[0] // meter[1]
    assert (signature.numerator, signature.denominator) == meter
    assert only(file, "set_tempo").tempo == mido.bpm2tempo(bpm)
    assert only(file, "key_signature").key == "Gb"
    assert all(track.name for track in file.tracks)

    parts = parts_of(file)
    assert sorted(program for program, _ in parts) == sorted(programs)
    assert {note[0] // bar_ticks for _, notes in parts for note in notes} == set(range(bars))
    assert max(note[0] + note[1] for _, notes in parts for note in notes) <= bars * bar_ticks


@pytest.mark.parametrize("free", [False, True])
def test_with_nothing_stated_random_weights_still_write_valid_files(untrained, free):
    for song in untrained.generate(["no drums"] * 4, bars=2, seed=0, free=free):
        programs = [program for program, _ in parts_of(opened(song))]
        assert programs
        assert free or 128 not in programs


def test_the_waltz_is_one(starter):
    songs = starter.generate([WALTZ] * 8, seed=1)
    keys = [music21.converter.parseData(song.to_bytes(), format="midi").analyze("key").name for song in songs]
    assert keys.count("D minor") >= 6

    for file in map(opened, songs):
        assert only(file, "time_signature").numerator == 3
        assert mido.tempo2bpm(only(file, "set_tempo").tempo) <= 80
        assert [track.name for track in file.tracks[1:]] == ["Piano", "Cello"]

        for _, notes in parts_of(file):
            assert len({start // 1440 for start, *_ in notes}) >= 12
            assert max(len(list(run)) for _, run in groupby(note[2] for note in notes)) < 12
            assert max(start + ticks for start, ticks, *_ in notes) == 16 * 1440


def test_a_seed_repeats_a_song(starter):
    first, again, other = (starter.generate(WALTZ, bars=4, seed=seed).to_bytes() for seed in (1, 1, 2))
    assert first == again != other


def test_a_song_does_not_depend_on_the_rest_of_its_batch():
    composer = midilm.load("starter", dtype="float32")
    batch = composer.generate([WALTZ, "a much longer prompt about fast and loud rock music"], bars=4, seed=1)
    assert batch[0].to_bytes() == composer.generate(WALTZ, bars=4, seed=1).to_bytes()


def test_a_length_in_seconds_is_met_in_whole_bars(starter):
    assert opened(starter.generate("30 seconds of piano", seed=0)).length == pytest.approx(30, abs=0.01)
    assert opened(starter.generate("9 seconds of piano, 4/4, 100 BPM", seed=0)).length == pytest.approx(9.6)


def test_a_piece_far_longer_than_the_window_keeps_all_its_parts_playing(starter):
    parts = parts_of(opened(starter.generate("rock in 4/4 for electric guitar, bass and drums, 64 bars", seed=0)))
    assert [len({start // 1920 for start, *_ in notes}) >= 48 for _, notes in parts] == [True] * 3


def test_free_enforces_nothing_that_the_prompt_states(starter):
    song = starter.generate("in 13/16 at 333 BPM on kazoo", free=True, bars=2, seed=0)
    assert song.controls.as_dict() == {"bars": 2}
    assert song.summary()["tempo"] != 333


def test_a_bad_prompt_in_a_batch_is_named_before_anything_is_written(starter):
    with pytest.raises(midilm.InputError, match=r"Prompt 10, .* tokens, and the model reads 128"):
        next(starter.generate_each([WALTZ] * 9 + ["la " * 200]))


def test_the_starter_fits_its_size_limit():
    assert sum(path.stat().st_size for path in midilm.STARTER.iterdir()) <= 24 * 2**20


@pytest.mark.parametrize("length", ["64 bars", "a 48-bar piece", "45 Seconds", "0:45", "1m45s"])
def test_a_stated_length_is_not_taken_for_a_tempo(starter, length):
    songs = starter.generate([f"a folk tune for flute, {length}"] * 8, bars=1, seed=0)
    assert median(song.summary()["tempo"] for song in songs) > 90
