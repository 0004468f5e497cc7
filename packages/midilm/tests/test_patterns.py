import pytest
from mido import MetaMessage
from tunes import write_midi

import midilm
from midilm.files.reading import read_piece
from midilm.music.patterns import find_patterns
from midilm.text.captions import WORDS

BEATS = [0, 1, 2, 3]
EIGHTHS = [index / 2 for index in range(8)]
OFFBEATS = EIGHTHS[1::2]
TRIAD = [60, 64, 67]


def create_chords(beats, pitches, duration=0.25):
    return [(beat, duration, pitch) for beat in beats for pitch in pitches]


def create_line(beats, pitches):
    return [(beat, 0.5, pitch) for beat, pitch in zip(beats, pitches, strict=True)]


# Each pattern's program, and one bar of (beat, duration in beats, pitch).
GROOVES = {
    "four on the floor": (128, create_chords(BEATS, [36])),
    "backbeat": (128, create_chords([1, 3], [38])),
    "half time": (128, create_chords([2], [38])),
    "one drop": (128, create_chords([2], [36])),
    "double kick": (128, create_chords(EIGHTHS, [36])),
    "sixteenth hats": (128, create_chords([index / 4 for index in range(16)], [42])),
    "open hats": (128, create_chords(OFFBEATS, [46])),
    "ride": (128, create_chords(BEATS, [51])),
    "cross stick": (128, create_chords([3], [37])),
    "claps": (128, create_chords([3], [39])),
    "tambourine": (128, create_chords([1, 3], [54])),
    "latin percussion": (128, create_chords(BEATS, [63])),
    "swing": (128, create_chords([*BEATS, 5 / 3, 11 / 3], [42])),
    "walking bass": (32, create_line(BEATS, [36, 38, 40, 43])),
    "eighth-note bass": (33, create_chords(EIGHTHS, [36])),
    "offbeat chords": (27, create_chords(OFFBEATS, TRIAD)),
    "sustained chords": (48, create_chords([0], TRIAD, duration=4)),
    "arpeggios": (0, create_line(EIGHTHS, [48, 55, 64, 55] * 2)),
    "power chords": (30, create_chords(BEATS, [40, 47])),
    "strumming": (25, create_chords(BEATS, [48, *TRIAD])),
}


def write_groove(path, program, bars, meta=(), start_tick=0):
    notes = [
        (start_tick + round(480 * (4 * index + beat)), round(480 * duration), pitch, 80)
        for index, bar in enumerate(bars)
        for beat, duration, pitch in bar
    ]
    return write_midi(path, [(program, notes)], meta)


@pytest.mark.parametrize("pattern", WORDS["pattern"])
def test_describe_finds_exactly_the_pattern_of_a_groove(tmp_path, pattern):
    program, bar = GROOVES[pattern]
    (row,) = midilm.describe(write_groove(tmp_path / "a.mid", program, [bar] * 8))
    assert row["patterns"] == [pattern]
    assert WORDS["pattern"][pattern][0] in row["caption"]


@pytest.mark.parametrize(("bar_count", "expected"), [(4, []), (5, ["backbeat"])])
def test_a_drum_pattern_must_hold_in_most_bars(tmp_path, bar_count, expected):
    bars = [GROOVES["backbeat"][1]] * bar_count + [create_chords(BEATS, [42])] * (8 - bar_count)
    assert find_patterns(read_piece(write_groove(tmp_path / "a.mid", 128, bars))) == expected


def test_a_pickup_does_not_shift_the_beats_and_other_metres_have_no_patterns(tmp_path):
    bars = [GROOVES["backbeat"][1]] * 8
    pickup = [(0, MetaMessage("time_signature", numerator=1)), (480, MetaMessage("time_signature", numerator=4))]
    assert find_patterns(read_piece(write_groove(tmp_path / "a.mid", 128, bars, pickup, 480))) == ["backbeat"]

    waltz = [(0, MetaMessage("time_signature", numerator=3))]
    assert find_patterns(read_piece(write_groove(tmp_path / "b.mid", 128, bars, waltz))) == []
