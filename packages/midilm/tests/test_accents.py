from dataclasses import replace

import numpy as np
import pytest

import midilm
from midilm.composing.accents import accented_tracks, with_accents, without_accents
from midilm.music.piece import BAR, NOTE, TEMPO, Piece, in_order


def piece_of(notes, programs=(0,), meter=(4, 4)):
    """A note is (start, pitch, velocity, track), in two bars."""
    rows = np.array([(start, 6, *rest) for start, *rest in notes], NOTE)
    bars = np.array([(96 * meter[0] // meter[1], *meter, 0)] * 2, BAR)
    return Piece(in_order(rows), bars, np.array([(0, 100)], TEMPO), programs)


def velocities(piece):
    return piece.notes["velocity"].tolist()


@pytest.mark.parametrize(("meter", "starts"), [((4, 4), (0, 24, 36, 42)), ((6, 8), (0, 36, 48, 54))])
def test_the_bar_is_louder_than_the_beat_the_eighth_and_the_rest(meter, starts):
    bar, beat, eighth, rest = velocities(with_accents(piece_of([(each, 64, 80, 0) for each in starts], meter=meter)))
    assert bar > beat == 80 > eighth > rest


def test_the_top_of_a_chord_and_high_notes_stand_out():
    under, top, low, high = velocities(
        with_accents(piece_of([(24, 64, 80, 0), (24, 65, 80, 0), (48, 52, 80, 0), (72, 76, 80, 0)]))
    )
    assert under < top
    assert low < top < high


@pytest.mark.parametrize(("program", "given"), [(19, [80, 80]), (6, [80, 80]), (19, [127, 127]), (0, [70, 90])])
def test_organs_harpsichords_and_tracks_with_dynamics_are_left_alone(program, given):
    piece = piece_of([(0, 60, given[0], 0), (6, 72, given[1], 0)], (program,))
    assert velocities(with_accents(piece)) == given


@pytest.mark.parametrize("seed", range(10))
def test_accents_come_off_again_unless_someone_has_changed_one(seed):
    random, levels = np.random.default_rng(seed), (30, 80, 127)
    places = {tuple(each) for each in random.integers((0, 20, 0), (32, 110, 3), (60, 3)).tolist()}
    played = with_accents(
        piece_of([(6 * at, pitch, levels[track], track) for at, pitch, track in places], (33, 128, 0))
    )
    assert max(velocities(played)) <= 127
    assert accented_tracks(played) == {0, 1, 2}
    even = without_accents(played, {0, 1, 2})
    assert len(set(velocities(even))) == 3
    assert velocities(with_accents(even)) == velocities(played)

    notes = played.notes.copy()
    notes["velocity"][7] -= 1
    assert accented_tracks(replace(played, notes=notes)) == {0, 1, 2} - {notes["track"][7]}


def test_every_edit_of_a_file_goes_on_with_the_accents_of_the_tracks_that_have_them(starter, tmp_path):
    notes = [(12 * at, 60 + at + 7 * track, 80, track) for at in range(16) for track in (0, 1)]
    midilm.Song(with_accents(piece_of(notes, (0, 73)), but={1})).save(path := tmp_path / "duet.mid")

    for song in starter.continue_(path, 2, seed=0), starter.infill(path, "2", seed=0):
        assert accented_tracks(song.piece) == {0}
        assert set(song.piece.notes["velocity"][song.piece.notes["track"] == 1]) == {80}
    assert accented_tracks(starter.accompany(path, "bass", seed=0).piece) == {0, 2}


@pytest.mark.parametrize(("program", "rise"), [(0, 1), (128, 0)])
def test_an_edit_keeps_an_even_file_even(starter, program, rise):
    song = midilm.Song(piece_of([(24 * at, 42 + rise * at, 127, 0) for at in range(8)], (program,)))
    assert set(velocities(starter.continue_(song, 2, seed=0).piece)) == {127}


@pytest.mark.parametrize("options", [{}, {"form": "AB"}])
def test_the_tracks_of_a_song_have_accents_or_the_models_own_dynamics(starter, options):
    pieces = [song.piece for song in starter.generate(["a reel for fiddle and guitar"] * 8, bars=4, seed=0, **options)]
    assert all(len(set(velocities(piece))) > 4 for piece in pieces)
    assert sum(accented_tracks(piece) == {0, 1} for piece in pieces) >= 4
