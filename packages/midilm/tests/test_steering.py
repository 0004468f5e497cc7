from dataclasses import replace

import numpy as np
import pytest

from midilm.composing import first_bars
from midilm.composing.bars_writer import BarsWriter
from midilm.composing.harmony import Harmony
from midilm.composing.monotony import Monotony
from midilm.composing.phrases import recall_at
from midilm.composing.plan import Plan
from midilm.composing.ruts import Rut
from midilm.composing.steering import Steering
from midilm.composing.voices import voice_for
from midilm.music.chords import Chord
from midilm.music.keys import Key
from midilm.music.piece import Meter


@pytest.mark.parametrize(
    ("chord", "free", "due"), [([49], False, [0, 0, 3]), ([49, 53, 56], False, [0, 0, 0]), ([49], True, [0, 0, 0])]
)
def test_a_drone_must_move_after_two_bars_but_held_chords_need_not(chord, free, due):
    plan, fewest = Plan(Key.on(1, False), Meter(4, 4), 50, (4, 60, 128), 16), []
    steering = Steering(plan, free, voices=[voice_for(each, grooves=True) for each in plan.programs])
    for _ in due:
        steering.start_bar()
        fewest.append(steering.onsets(1)[0])
        for track in (0, 1):
            steering.heard(track, [(pitch, 96) for pitch in chord])
    assert fewest == due


def test_drums_play_alone_for_one_bar_but_not_for_two():
    steering, due = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, (0, 73, 128), 64), free=False), []
    for playing in ([0, 1, 2], [2], [2]):
        steering.start_bar()
        due.append(steering.must_play(1))
        for track in playing:
            steering.heard(track, [(60, 24)])
    assert due == [False, False, True]


@pytest.mark.parametrize(("free", "opening", "bars"), [(False, True, 4), (True, True, 0), (False, False, 0)])
def test_only_the_first_bars_of_a_new_piece_lean_towards_shorter_notes(free, opening, bars):
    steering, biases = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, (0,), 16, opening), free), []
    for _ in range(8):
        steering.start_bar()
        biases.append(steering.duration_bias(0, 0, np.array([6, 12, 24]), current=12))
    assert [np.sign(each).tolist() for each in biases if each is not None] == [[1, 0, -1]] * bars


def test_each_part_of_a_quartet_leans_half_as_much_as_a_solo_and_avoids_double_stops():
    biases, doubling = [], []
    for programs in [(40,), (40, 40, 41, 42)]:
        steering = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, programs, 16), free=False)
        steering.start_bar()
        biases.append(steering.duration_bias(0, 0, np.array([6, 96]), current=24))
        doubling.append(np.sign(steering.chord_bias(0, 1)))
    assert doubling == [0, -1]
    assert biases[0] == pytest.approx(2 * biases[1])
    assert biases[1][0] > 0


@pytest.mark.parametrize(("other", "due"), [(33, [True, False, True]), (73, [False, False, False])])
def test_drums_beside_a_bass_lean_to_a_kick_after_a_bar_without_one(other, due):
    steering, leans = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, (other, 128), 16), free=False), []
    for drum in (35, 42, 42):
        steering.start_bar()
        leans.append(steering.pitch_bias(1, None, 0)[36] > steering.pitch_bias(1, None, 24)[36])
        steering.heard(1, [(drum, 3)])
    assert leans == due


def test_a_part_of_one_note_a_bar_moves_in_every_eighth_but_the_last():
    steering, due = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, (73, 42), 24), free=False), []
    for bar in range(24):
        steering.start_bar()
        due += [(bar, track) for track in (0, 1) if steering.onsets(track)[0]]
        for beat in range(4):
            steering.heard(0, [(72 + beat, 24)], 24 * beat)
        steering.heard(1, [(48, 96)])
    assert due == [(7, 1), (15, 1)]


def test_a_length_costs_nothing_while_some_pitch_suits_all_the_chords_under_it():
    c_major, a_minor, d_major = Chord(0, 0, 0, 0), Chord(48, 9, 1, 9), Chord(0, 2, 0, 2)
    harmony = Harmony(192, [(96, [c_major, a_minor]), (96, [d_major])])
    assert np.sign(harmony.length_bias("bass", 0, np.array([48, 96, 192, 400]))).tolist() == [0, 0, -1, -1]
    assert not harmony.length_bias("bass", 48, np.array([48, 144])).any()


def test_a_figure_that_now_and_then_changes_two_notes_is_still_a_rut():
    rut = Rut(bar_seconds=2, grooves=True)
    for bar in range(12):
        rut.heard([*range(60, 67), *([50, 52] if bar % 3 else [70 + bar, 90 + bar])])
        rut.start_bar()
    assert rut.cost > 10


@pytest.mark.parametrize(("circle", "first_costly"), [(1, 7), (4, 17)])
def test_a_figure_costs_nothing_until_it_has_come_round_too_often(circle, first_costly):
    rut, costly = Rut(bar_seconds=2, grooves=True), []
    for bar in range(30):
        rut.start_bar()
        figure = [40 + bar % circle, 60 + bar % circle]
        costly += [bar] * bool(rut.pitch_costs[figure].all())
        rut.heard(figure)
    assert costly == list(range(first_costly, 30))

    for bar in range(6):
        rut.start_bar()
        rut.heard([80 + bar])
    assert not rut.pitch_costs.any()


@pytest.mark.parametrize(("programs", "is_costly"), [((0,), True), ((0, 128), False)])
def test_a_short_piece_may_be_one_riff_only_over_drums(programs, is_costly):
    steering = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, programs, 16), free=False)
    for _ in range(6):
        steering.start_bar()
        steering.heard(0, [(60, 24), (64, 24), (67, 24)])
    assert (steering.rut.cost > 0) == is_costly


@pytest.mark.parametrize(("has_the_tune", "costly"), [(True, [72]), (False, [])])
def test_changing_chords_under_one_top_note_are_monotonous_in_the_part_with_the_tune(has_the_tune, costly):
    monotony = Monotony(is_bass=False, has_the_tune=has_the_tune)
    for low in (60, 62, 64):
        monotony.heard((low, 72))
    assert np.flatnonzero(monotony.costs()).tolist() == costly


def test_a_part_avoids_the_note_that_another_strikes_with_it():
    steering = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, (40, 73), 16), free=False)
    steering.start_bar()
    steering.heard(0, [(72, 24)], offset=24)
    together, apart = (steering.pitch_bias(1, None, offset) for offset in (24, 48))
    assert np.flatnonzero(together < apart).tolist() == [72]


@pytest.mark.parametrize(("programs", "is_costly"), [((0,), True), ((0, 33, 128), False)])
def test_the_top_of_a_chord_is_the_tune_only_in_a_solo(programs, is_costly):
    steering = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, programs, 16), free=False)
    steering.start_bar()
    before = steering.pitch_bias(0, None, 72)[72]
    for low in (60, 62, 64):
        steering.heard(0, [(low, 24), (72, 24)])
    assert (steering.pitch_bias(0, None, 72)[72] < before) == is_costly


def test_given_chords_weigh_on_lengths_and_only_the_first_bars_lean_towards_fuller_chords():
    steering, fuller = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, (0,), 16), free=False), []
    for _ in range(6):
        steering.start_bar(harmony=Harmony(192, [(96, [Chord(0, 0, 0, 0), Chord(48, 2, 0, 2)])]))
        fuller.append(steering.chord_bias(0, 1) > 0)
    assert fuller == [True] * 4 + [False] * 2
    assert np.sign(steering.duration_bias(0, 0, np.array([48, 96]), current=0)).tolist() == [0, -1]


def test_phrases_start_as_earlier_ones_did_but_not_in_the_cadence():
    recalled = {bar: recall.bar for bar in range(38) if (recall := recall_at(bar, 38, None))}
    assert recalled == {4: 0, 8: 0, 12: 8, 20: 16, 24: 16, 28: 24, 32: 0}
    assert recall_at(9, 38, recall_at(8, 38, None)).bar == 1


@pytest.mark.parametrize(
    ("meter", "chords", "steps"), [("4/4", None, 96), ("3/4", None, 72), ("12/8", None, 72), ("4/4", "Am F | C", 48)]
)
def test_a_sustained_pad_holds_chords_under_a_free_melody(starter, meter, chords, steps):
    piece = starter.generate("a lively flute over a sustained warm pad", meter=meter, chords=chords, seed=0).piece
    flute, pad = (piece.notes[piece.notes["track"] == piece.programs.index(each)] for each in (73, 89))
    assert not (pad["start"] % steps).any()
    assert not (pad["duration"] % steps).any()
    assert len(pad) >= 2 * len(np.unique(pad["start"]))
    assert (flute["start"] % steps).any()


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, {(4, 0), (8, 0), (9, 1)}), ({"chords": "C F G"}, {(4, 1), (8, 5)}), ({"free": True}, set())],
)
def test_a_return_goes_on_while_it_is_kept_to_and_suits_given_chords(starter, monkeypatch, options, expected):
    recalled, recall = set(), BarsWriter._recall

    def noting(writer, bar, followed):
        recall(writer, bar, followed)
        if writer.recalled:
            recalled.add((bar, writer.recalled.bar))

    monkeypatch.setattr(BarsWriter, "_recall", noting)
    starter.generate(["a jig for solo fiddle"] * 8, bars=16, seed=0, **options)
    assert recalled >= expected if expected else not recalled


def test_the_ninth_bar_is_drawn_back_to_the_first(starter, monkeypatch):
    def bar_of(song, bar):
        notes = song.piece.excerpt(bar, bar + 1).notes
        return notes["start"].tolist(), notes["pitch"].tolist()

    def returns():
        songs = starter.generate(["a romantic song for voice and piano"] * 16, bars=12, seed=0)
        return sum(bar_of(song, 8) == bar_of(song, 0) for song in songs)

    drawn = returns()
    monkeypatch.setattr("midilm.composing.bars_writer.recall_at", lambda *_: None)
    assert drawn >= returns() + 3


def test_a_slow_figure_of_three_notes_is_a_rut_though_one_of_them_changes():
    rut = Rut(bar_seconds=3.7, grooves=True)
    for first in (46, 46, 46, 41, 46):
        rut.heard([first, 41, 41])
        rut.start_bar()
    assert rut.pitch_costs[41] > 5


def test_a_held_chord_in_each_bar_need_not_move_beside_a_tune():
    steering = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, (46, 73), 24), free=False)
    for _ in range(16):
        steering.start_bar()
        assert steering.onsets(0)[0] == 0
        steering.heard(0, [(48, 96), (52, 96), (55, 96)])
        for beat in range(4):
            steering.heard(1, [(72 + beat, 24)], 24 * beat)


@pytest.mark.parametrize(("roots", "costs_more"), [([0, 7] * 4, False), ([0, 0, 7, 0, 0, 5, 0, 0], True)])
def test_a_root_costs_more_once_it_has_most_of_the_latest_chords(roots, costs_more):
    steering = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, (0, 33, 128), 16), free=False)
    steering.start_bar()
    before = steering.root_bias(48)[0]
    steering.roots += roots
    assert (steering.root_bias(48)[0] < before) == costs_more


@pytest.mark.parametrize(("programs", "is_drawn"), [((25, 40), True), ((25, 33), False), ((10, 40), False)])
def test_only_an_accompanist_with_low_notes_is_drawn_to_start_a_bar_under_the_tune(programs, is_drawn):
    steering = Steering(Plan(Key.on(0, False), Meter(4, 4), 100, programs, 16), free=False)
    steering.start_bar()
    bias = steering.lowest_bias(0) + np.zeros(128)
    assert (bias[72] < bias[50]) == is_drawn

    steering.heard(0, [(50, 24)])
    assert not np.any(steering.lowest_bias(0))


@pytest.mark.parametrize(
    ("programs", "lead", "places"),
    [
        ((21, 40), 21, ["high", "low"]),
        ((0, 40), 0, ["free", "low"]),
        ((0, 27, 33, 128), None, ["free", "high", "low", "free"]),
        ((81, 89, 38), None, ["high", "free", "low"]),
        ((29, 33), None, ["free", "low"]),
        ((33,), None, ["free"]),
    ],
)
def test_parts_are_drawn_to_their_places_around_the_tune(programs, lead, places):
    voices = [replace(voice_for(program), leads=program == lead) for program in programs]
    biases = [first_bars.lowest_bias(voices, track) + np.zeros(128) for track in range(len(voices))]
    assert [("free", "high", "low")[int(np.sign(each[76] - each[45]))] for each in biases] == places


@pytest.mark.parametrize(("programs", "sizes"), [((0, 65, 32, 128), [1, 2, 3]), ((52, 19, 40), [])])
def test_chords_lean_to_four_notes_unless_the_ensemble_is_large(programs, sizes):
    voices = [voice_for(program) for program in programs]
    assert [size for size in range(1, 8) if first_bars.chord_bias(voices, 0, size) > 0] == sizes
