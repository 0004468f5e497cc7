import math
from collections import Counter

import mido
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mido import MetaMessage
from tunes import events_of, parts_of, write_midi, write_tune

from midilm import Song
from midilm.files.reading import read_piece
from midilm.music.chords import QUALITIES, find_chords
from midilm.music.piece import BAR, NOTE, TEMPO, Meter, Piece, in_order
from midilm.music.writing import to_midi
from midilm.tokens import vocabulary as v
from midilm.tokens.decoding import decode_bars
from midilm.tokens.encoding import Encoder, Layout, encode_bars
from midilm.tokens.remi import decode_remi, encode_remi, remi_tokenizer


@st.composite
def pieces(draw):
    """Any metres, keys and short bars, with notes that the format holds exactly."""
    bars = []
    for _ in range(draw(st.integers(1, 11))):
        meter = Meter(draw(st.integers(1, 13)), draw(st.sampled_from([1, 2, 4, 8, 16])))
        bars.append((draw(st.just(meter.steps) | st.integers(1, meter.steps)), *meter, draw(st.integers(0, 29))))
    end = sum(bar[0] for bar in bars)

    programs = draw(st.lists(st.sampled_from([0, 40, 128]), min_size=1, max_size=4))
    fields = st.integers(0, end - 1), st.integers(1, 500), st.integers(0, 127), st.sampled_from([4, 84, 124])
    notes = np.array(draw(st.lists(st.tuples(*fields, st.integers(0, len(programs) - 1)), max_size=40)), NOTE)
    notes["duration"][np.array(programs)[notes["track"]] == 128] = 3

    changes = sorted({0, *draw(st.lists(st.integers(0, end - 1), max_size=3))})
    tempos = np.array(list(zip(changes, [120, 65, 210, 20], strict=False)), TEMPO)
    return Piece(in_order(notes), np.array(bars, BAR), tempos, tuple(programs))


@given(pieces(), st.randoms())
def test_bars_round_trip_under_any_layout(piece, random):
    tracks = range(len(piece.programs))
    lookahead_bar_count = random.randint(0, min(4, len(piece.bars) - 1))
    layouts = [Layout(), Layout(False, False, find_chords(piece), set(tracks), set(tracks), lookahead_bar_count)]
    layouts.append(Layout(lookahead_bar_count=lookahead_bar_count))

    for back in (decode_bars(encode_bars(piece, layout)) for layout in layouts):
        assert back.programs == piece.programs
        for name in ("bars", "tempos"):
            assert getattr(back, name).tolist() == getattr(piece, name).tolist()
        assert Counter(back.notes.tolist()) == Counter(piece.notes.tolist())


@given(
    st.lists(
        st.integers(0, v.SIZE - 1)
        | st.sampled_from([v.BAR, v.PROGRAM(0), v.GAP, v.FILL, v.SHORT, v.LOOKAHEAD, v.RESUME]),
        max_size=300,
    )
)
def test_any_tokens_decode_to_a_file_with_every_note_inside_a_bar(tokens):
    piece = decode_bars(tokens).without_overlaps()
    parts = parts_of(Song(piece).to_midi())
    assert sum(len(notes) for _, notes in parts) == len(piece.notes)
    assert all(note[0] < 20 * piece.bar_lines[-1] for _, notes in parts for note in notes)


def name_of(token):
    kind = v.KIND_OF[token]
    return kind.name if kind.count == 1 else f"{kind.name}_{token - kind.first}"


def test_a_small_piece_is_spelled_as_the_manual_says(tmp_path):
    parts = [(40, [(0, 480, 60, 84), (0, 480, 64, 84), (480, 2400, 67, 84)]), (40, [(240, 240, 55, 60)])]
    meta = [(0, MetaMessage("time_signature", numerator=6, denominator=4)), (0, MetaMessage("key_signature", key="G"))]
    tokens = encode_bars(read_piece(write_midi(tmp_path / "a.mid", parts, meta)))

    assert " ".join(map(name_of, tokens)) == (
        "Start Opening Numerator_5 Denominator_2 Tempo_20 Key_8 Flat Program_40 Velocity_10 Twin_0 Program_40 "
        "Velocity_7 Bar Countdown_0 Program_40 Position_0 Duration_23 Pitch_60 Pitch_64 Position_24 Tie Duration_23 "
        "Pitch_67 Twin_0 Program_40 Position_12 Duration_11 Pitch_55 End"
    )


def test_the_ids_of_format_1_never_move():
    firsts = [kind.first for kind in (v.KEY, v.TEMPO, v.PROGRAM, v.POSITION, v.PITCH, v.JOIN, v.SPARE)]
    assert (firsts, v.SIZE) == ([13, 113, 224, 451, 755, 1013, 1021], 1075)
    assert (v.GAP, v.FILL, v.LOOKAHEAD, v.RESUME) == (11, 12, 1011, 1012)


def test_a_file_keeps_its_pickup_changes_triplets_and_twin_tracks(tmp_path):
    meta = [
        (0, MetaMessage("time_signature", numerator=4, denominator=4)),
        (480, MetaMessage("time_signature", numerator=7, denominator=8)),
        (2160, MetaMessage("time_signature", numerator=2, denominator=2)),
        (0, MetaMessage("key_signature", key="Gb")),
        (2160, MetaMessage("key_signature", key="D#m")),
        (0, MetaMessage("set_tempo", tempo=375_000)),
        (960, MetaMessage("set_tempo", tempo=500_000)),
    ]
    triplets = [(160 * at, 160, 60 + at, 44 + 8 * at) for at in range(6)]
    parts = [(40, triplets), (40, [(480, 9600, 5, 84)]), (128, [(2160, 60, 36, 100)])]

    back = to_midi(decode_bars(encode_bars(read_piece(write_midi(tmp_path / "a.mid", parts, meta)))))
    found = [event for kind in ("time_signature", "key_signature", "set_tempo") for event in events_of(back, kind)]
    assert [(tick, message.copy(time=0)) for tick, message in found] == meta
    assert parts_of(back) == parts


def test_no_tempo_crosses_into_another_of_the_papers_bins():
    edges = [40, 60, 70, 90, 110, 140, 160, 210]
    for bpm in np.arange(20, 400, 0.5):
        back = v.TEMPOS[v.tempo_token(bpm) - v.TEMPO.first]
        assert np.searchsorted(edges, back) == np.searchsorted(edges, bpm)


def test_remi_has_the_papers_515_tokens_in_order():
    kinds = Counter(name.split("_")[0] for name in remi_tokenizer().vocab)
    assert list(kinds.values()) == [1, 1, 1, 1, 88, 32, 64, 96, 61, 32, 129, 9]
    assert list(kinds)[:7] == ["PAD", "BOS", "EOS", "Bar", "Pitch", "Velocity", "Duration"]


def test_remi_keeps_the_notes_of_a_plain_tune(tmp_path):
    path = write_tune(tmp_path / "a.mid", 0)
    back = to_midi(decode_remi(encode_remi(read_piece(path))))

    def without_velocity(file):
        return {program: [note[:3] for note in notes] for program, notes in parts_of(file)}

    assert without_velocity(back) == without_velocity(mido.MidiFile(path))


def test_a_sixteenth_instrument_gets_its_own_port_and_channel():
    notes = np.array([(0, 24, 60, 80, track) for track in range(17)], NOTE)
    piece = Piece(notes, np.array([(96, 4, 4, 7)], BAR), np.array([(0, 120)], TEMPO), tuple(range(17)))

    places = {
        (next((each.port for each in track if each.type == "midi_port"), 0), track[-2].channel)
        for track in to_midi(piece).tracks[1:]
    }
    assert len(places) == 17
    assert 9 not in {channel for _, channel in places}


def test_a_tiny_file_that_claims_to_last_for_ages_is_refused(tmp_path):
    with pytest.raises(ValueError, match="longer than the limit"):
        read_piece(write_midi(tmp_path / "a.mid", [(0, [(200_000_000, 1, 60, 80)])]))


def encode_part_in_loop(notes, bar_start, is_drums, is_expressive):
    """Return a part's tokens with both hints, note by note, as the grammar in the manual gives them."""
    onset_count = len({note[0] for note in notes})
    tokens = [v.DENSITY(sum(onset_count > limit for limit in (0, 1, 2, 4, 6, 8, 12)))]
    if notes and not is_drums:
        tokens += [v.LOWEST(min(note[2] for note in notes) // 6), v.HIGHEST(max(note[2] for note in notes) // 6)]

    last_start = last_level = last_duration = None
    for start, duration, pitch, velocity, _ in notes:
        if start != last_start:
            tokens += [v.ADVANCE] * ((start - bar_start) // 192) + [v.POSITION((start - bar_start) % 192)]
        if is_expressive and velocity // 8 != last_level:
            tokens.append(v.VELOCITY(velocity // 8))
        if not is_drums and duration != last_duration:
            tokens += [v.TIE] * ((duration - 1) // 96) + [v.DURATION((duration - 1) % 96)]
        tokens.append(v.DRUM(pitch) if is_drums else v.PITCH(pitch))
        last_start, last_level, last_duration = start, velocity // 8, duration
    return tokens


@given(pieces())
def test_the_encoder_equals_a_loop_over_notes(piece):
    tracks = set(range(len(piece.programs)))
    encoder = Encoder(piece, Layout(density_tracks=tracks, range_tracks=tracks))
    notes = piece.notes.tolist()
    is_expressive = len({(note[4], note[3] // 8) for note in notes}) > len({note[4] for note in notes})

    for bar in range(len(piece.bars)):
        start, end = piece.bar_lines[bar : bar + 2].tolist()
        for track, program in enumerate(piece.programs):
            part_notes = [note for note in notes if note[4] == track and start <= note[0] < end]
            expected = encode_part_in_loop(part_notes, start, program == 128, is_expressive)
            assert encoder.part(bar, track) == encoder.names[track] + expected


def find_chord_in_loop(notes, start, end, scale):
    """Return the root, quality and bass that best fit the notes sounding from `start` to `end`."""
    sounding = [note for note in notes if note[0] < end and note[0] + note[1] > start]
    if not sounding:
        return None

    chroma = [0.0] * 12
    for onset, duration, pitch, _, _ in sounding:
        chroma[pitch % 12] += (min(onset + duration, end) - max(onset, start)) * (1.5 if onset <= start else 1)
    bass = min(note[2] for note in sounding) % 12

    candidates = []
    for quality, (_, intervals, penalty) in enumerate(QUALITIES):
        for root in range(12):
            tones = {(root + interval) % 12 for interval in intervals}
            fit = sum(chroma[tone] for tone in tones) / math.sqrt(len(tones)) / math.hypot(*chroma)
            fit += 0.08 * (root == bass) - 0.04 * (not tones <= set(scale)) - penalty
            candidates.append((round(fit, 9), (root, quality, bass if bass in tones else root)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


@given(pieces())
def test_the_chord_finder_equals_a_loop_over_spans(piece):
    notes = piece.notes[piece.pitched].tolist()
    for bar, chords in enumerate(find_chords(piece)):
        start, end = piece.bar_lines[bar : bar + 2].tolist()
        meter = piece.meter_at(bar)
        is_halved = end - start == meter.steps >= 72 and meter.steps % (2 * meter.beat_steps) == 0
        span_length = (end - start) // (2 if is_halved else 1)

        expected = []
        for span_start in range(start, end, span_length):
            chord = find_chord_in_loop(notes, span_start, span_start + span_length, piece.key_at(bar).scale)
            if chord and (not expected or expected[0][1:3] != chord[:2]):
                expected.append((span_start - start, *chord))
        assert [chord[:4] for chord in chords] == expected


def test_lookahead_bars_come_first_and_the_last_eight_others_count_down_to_them(tmp_path):
    piece = read_piece(write_midi(tmp_path / "a.mid", [(0, [(1920 * bar, 480, 60 + bar, 84) for bar in range(11)])]))
    tokens = encode_bars(piece, Layout(ending=False, lookahead_bar_count=2))
    names = [name for name in map(name_of, tokens) if name.startswith(("Look", "Resume", "Bar", "Join", "Pitch"))]

    joined_bars = " ".join(f"Bar Join_{8 - bar} Pitch_{60 + bar}" for bar in range(1, 9))
    assert " ".join(names) == f"Lookahead Bar Pitch_69 Bar Pitch_70 Resume Bar Pitch_60 {joined_bars} Bar"
    decoded = decode_bars([*tokens, v.PAD, v.PAD])
    assert decoded.notes.tolist() == piece.notes.tolist()


def test_a_fill_decodes_into_its_gap():
    header = [v.BOS, v.OPENING, v.PROGRAM(0)]
    second_bar = [v.BAR, v.PROGRAM(0), v.POSITION(0), v.PITCH(62)]
    piece = decode_bars([*header, v.BAR, v.GAP, *second_bar, v.FILL, v.PROGRAM(0), v.POSITION(24), v.PITCH(60), v.EOS])
    assert piece.notes[["start", "pitch"]].tolist() == [(24, 60), (96, 62)]
