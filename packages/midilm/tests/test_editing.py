from collections import Counter
from io import BytesIO
from itertools import pairwise
from random import Random

import mido
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mido import Message, MetaMessage
from witness import bar_ticks, changes_outside, notes_of, timed

import midilm


def track_of(events):
    track, now = mido.MidiTrack(), 0
    for tick, message in sorted(events, key=lambda event: event[0]):
        track.append(message.copy(time=tick - now))
        now = tick
    return track


def note(start, length, pitch, channel=0, velocity=80):
    fields = {"channel": channel, "note": pitch}
    return [(start, Message("note_on", velocity=velocity, **fields)), (start + length, Message("note_off", **fields))]


def band(seed=0, beat=480, kind=1, bars=12, names=("Piano", "Bass", "Drums"), programs=(0, 33), channels=(0, 1, 9)):
    """A played piece with a pickup, changes of metre and tempo, lyrics, pedal, bends and a SysEx message."""
    rng = Random(seed)
    conductor = [
        (0, MetaMessage("time_signature", numerator=1, denominator=4)),
        (0, Message("sysex", data=[0x7E, 0x7F, 9, 1])),
        (beat, MetaMessage("time_signature", numerator=4, denominator=4)),
        (17 * beat, MetaMessage("time_signature", numerator=6, denominator=8)),
        *((index * beat, MetaMessage("set_tempo", tempo=rng.randint(400_000, 600_000))) for index in range(0, 30, 7)),
        *((index * beat + 3, MetaMessage("lyrics", text=f"lä{index}")) for index in range(30)),
    ]
    parts = [[(0, MetaMessage("track_name", name=name))] for name in names]
    for part, program, channel in zip(parts, programs, channels, strict=False):
        part.append((0, Message("program_change", channel=channel, program=program)))

    for index in range(17 + 3 * (bars - 5)):
        start = max(0, index * beat + rng.randint(-beat // 12, beat // 12))
        root = (0, 5, 7, 0)[index // 4 % 4]
        for interval in (0, 4, 7):
            parts[0] += note(start, beat * 3 // 4, 60 + root + interval, channels[0], rng.randint(60, 90))
        parts[0].append((start, Message("control_change", channel=channels[0], control=64, value=127 * (index % 2))))
        parts[1] += note(index * beat, beat, 36 + root + 7 * (index % 2), channels[1])
        parts[1].append((index * beat + beat // 2, Message("pitchwheel", channel=channels[1], pitch=900 * (index % 5))))
        parts[2] += note(index * beat, beat // 4, (36, 38)[index % 2], channels[2])

    tracks = [conductor, *parts] if kind else [[event for events in (conductor, *parts) for event in events]]
    return mido.MidiFile(type=kind, ticks_per_beat=beat, tracks=[track_of(events) for events in tracks])


def reopened(song):
    return mido.MidiFile(file=BytesIO(song.to_bytes()))


def new_notes(before, after):
    return sorted(set(notes_of(after)) - set(notes_of(before)))


FILES = st.builds(band, st.integers(0, 99), st.sampled_from([25, 96, 100, 480, 1024]), st.sampled_from([0, 1]))


@settings(max_examples=15)
@given(FILES, st.integers(1, 12), st.integers(0, 3), st.sampled_from([None, 1, "bass", "Drums"]))
def test_infill_changes_nothing_outside_its_bars_and_track(starter, midi, first, more, track):
    last = min(12, first + more)
    after = reopened(starter.infill(midi, f"{first}-{last}", track=track, seed=first))
    lines, index = bar_ticks(midi, 12), {None: None, 1: 0, "bass": 1, "Drums": 2}[track]
    only = None if track is None else (midi.type * (index + 1), (0, 1, 9)[index])

    assert changes_outside(midi, after, lines[first - 1], lines[last], only) == []
    assert (after.type, len(after.tracks)) == (midi.type, len(midi.tracks))
    assert all(lines[first - 1] <= each.start < each.end <= lines[last] for each in new_notes(midi, after))
    assert any(lines[first - 1] <= each.start < lines[last] and only in (None, each[:2]) for each in notes_of(after))


@settings(max_examples=6)
@given(FILES)
def test_continue_and_accompany_only_add(starter, midi):
    lines = bar_ticks(midi, 16)
    longer = reopened(starter.continue_(midi, 4, seed=1))
    assert changes_outside(midi, longer, lines[12], lines[16]) == []
    assert {each.channel for each in new_notes(midi, longer)} == {0, 1, 9}
    assert max(each.end for each in notes_of(longer)) == lines[16]

    fuller = reopened(starter.accompany(midi, "flute,cello", seed=1))
    assert changes_outside(midi, fuller, 0, 0) == []
    assert [track.name for track in fuller.tracks[-2:]] == ["Flute", "Cello"]
    assert {each.channel for each in new_notes(midi, fuller)} == {2, 3}


def test_the_witness_sees_a_note_or_a_lyric_moved_by_one_tick():
    for track, kind in ((1, "note_on"), (0, "lyrics")):
        moved = band()
        index = next(index for index, each in enumerate(moved.tracks[track]) if each.type == kind and each.time > 9)
        moved.tracks[track][index].time -= 1
        moved.tracks[track][index + 1].time += 1
        assert changes_outside(band(), moved, 9000, 9999)


def test_an_edit_deep_in_a_long_file_leaves_the_source_alone_and_repeats_with_its_seed(starter):
    midi = band(bars=600)
    first, second, other = (starter.infill(midi, (500, 503), seed=seed).to_bytes() for seed in (1, 1, 2))
    assert first == second != other
    assert midi.tracks == band(bars=600).tracks

    lines = bar_ticks(midi, 503)
    assert changes_outside(midi, mido.MidiFile(file=BytesIO(first)), lines[499], lines[503]) == []


def test_one_note_that_is_never_released_costs_no_later_note_its_release(starter):
    events = [(0, Message("note_on", note=60)), *(event for bar in range(8) for event in note(1920 * bar + 9, 400, 60))]
    after = reopened(starter.infill(mido.MidiFile(tracks=[track_of(events)]), "3-4", seed=1))
    assert [tick for tick, each in timed(after.tracks[0]) if each.type == "note_off" and tick > 7680] == [
        1920 * bar + 409 for bar in range(4, 8)
    ]


def test_events_that_mido_cannot_read_keep_their_bytes_and_their_times(starter):
    # An unknown meta event, an impossible key signature, and running status after SysEx.
    kept = bytes.fromhex("00903c50 8360ff600100 00ff59027f09 00803c40 00f0027ef7 8360")
    events = kept + bytes.fromhex("3e40 00ff2f00")
    head = bytes.fromhex("4d546864 00000006 0000 0001 01e0") + b"Junk\0\0\0\1!"
    content = starter.continue_(head + b"MTrk" + len(events).to_bytes(4) + events, 1, seed=1).to_bytes()
    assert kept + bytes.fromhex("803e40") in content


def test_a_new_tracks_program_follows_the_files_reset(starter):
    events = [
        (200, Message("sysex", data=[0x7E, 0x7F, 9, 1])),
        *(each for beat in range(8) for each in note(240 + 480 * beat, 200, 72)),
    ]
    added = timed(reopened(starter.accompany(mido.MidiFile(tracks=[track_of(events)]), "bass", seed=1)).tracks[-1])
    assert next((tick, each.type) for tick, each in added if not each.is_meta) == (200, "program_change")


def test_numerals_count_from_the_key_of_the_notes(starter):
    chords = [(48, 64, 67), (45, 60, 64), (41, 60, 69), (43, 59, 62)] * 2
    events = [each for bar, chord in enumerate(chords) for pitch in chord for each in note(1920 * bar, 1900, pitch)]
    midi = mido.MidiFile(tracks=[track_of(events)])
    assert str(starter.continue_(midi, 1).controls.key) == "C major"
    assert str(starter.accompany(midi, "bass", chords="I vi IV V", bars="1-4").controls.key) == "C major"


def test_a_guitar_gives_a_bare_tune_chords_below_it(starter):
    tune = [72, 76, 79, 76, 77, 81, 77, 72, 74, 79, 83, 79, 76, 74, 72, 72] * 2
    midi = mido.MidiFile(
        tracks=[track_of([each for beat, pitch in enumerate(tune) for each in note(480 * beat, 450, pitch)])]
    )
    added = new_notes(midi, reopened(starter.accompany(midi, "guitar", seed=1)))
    chord_bars = {start // 1920 for start, count in Counter(each.start for each in added).items() if count >= 3}
    assert len(chord_bars) >= 6
    assert max(each.pitch for each in added) < 76


def test_a_loop_that_is_continued_is_no_longer_one(starter):
    loop = starter.generate("piano", bars=2, loop=True, seed=1)
    assert midilm.read(starter.infill(loop, 2).to_bytes()).is_loop
    assert not midilm.read(starter.continue_(loop, 2).to_bytes()).is_loop


def test_a_note_held_into_the_edit_keeps_its_length(starter):
    events = [event for bar in range(8) for event in note(1920 * bar + 480, 400, 72)] + note(0, 1920 * 6, 60)
    midi = mido.MidiFile(tracks=[track_of(events)])
    after = reopened(starter.infill(midi, "2-5", ranges="60-61", seed=1))
    assert [each[3:5] for each in notes_of(after) if each.pitch == 60] == [(0, 1920 * 6)]


def test_old_bends_do_not_detune_new_notes_and_the_next_notes_keep_theirs(starter):
    midi = band()
    start, end = (bar_ticks(midi, 4)[bar] for bar in (2, 4))
    after = reopened(starter.infill(midi, "3-4", track="Bass", seed=1))

    def bend_at(file, when):
        return [each.pitch for tick, each in timed(file.tracks[2]) if each.type == "pitchwheel" and tick <= when][-1]

    assert {
        bend_at(after, each.start) for each in notes_of(after) if each.track == 2 and start <= each.start < end
    } == {0}
    assert bend_at(after, end) == bend_at(midi, end) != 0


def test_a_faded_out_piece_is_continued_audibly(starter):
    events = [event for beat in range(16) for event in note(480 * beat, 400, 60 + beat % 5)]
    events += [(tick, Message("control_change", control=7, value=value)) for tick, value in ((0, 110), (7600, 0))]
    after = reopened(starter.continue_(mido.MidiFile(tracks=[track_of(events)]), 2, seed=1))
    assert [(tick, each.value) for tick, each in timed(after.tracks[0]) if each.is_cc(7)][-1] == (7680, 110)


def test_channels_that_are_only_set_up_are_free_and_a_full_file_says_so(starter):
    setup = [(0, Message("control_change", channel=channel, control=7, value=0)) for channel in range(16)]
    playing = [[event for beat in range(8) for event in note(480 * beat, 400, 60, channel)] for channel in range(15)]
    midi = mido.MidiFile(tracks=[track_of(events) for events in (setup, *playing)])

    fuller = starter.accompany(midi, "bass", seed=1)
    added = reopened(fuller).tracks[-1]
    assert {each.channel for each in added if not each.is_meta} == {15}
    assert [each.value for each in added if each.is_cc(7)] == [105]
    with pytest.raises(midilm.InputError, match="no free MIDI channel"):
        starter.accompany(fuller, "flute")


@pytest.mark.parametrize("programs", [(), (0, 0, 0)])
def test_a_daw_exports_instruments_come_from_its_names_and_the_map(starter, programs):
    midi = band(names=("Kontakt 1", "03 ElecBass_DI", "Kick & Snare"), programs=programs, channels=(0, 0, 0))
    assert list(midilm.read(midi).tracks.values()) == ["piano", "bass", "drums"]

    song = starter.accompany(midi, "flute", map="kontakt 1=cello", seed=1)
    assert list(song.tracks.values()) == ["cello", "bass", "drums", "flute"]
    assert changes_outside(midi, reopened(song), 0, 0) == []
    assert list(midilm.read(song.to_bytes()).tracks.values()) == ["cello", "bass", "drums", "flute"]

    heard = song.to_playable()
    assert [next(each for each in track if each.type == "note_on").channel for track in heard.tracks[1:]] == [
        0,
        1,
        9,
        2,
    ]
    assert [each.program for track in heard.tracks for each in track if each.type == "program_change"] == [
        42,
        33,
        0,
        73,
    ]


def test_a_program_change_wins_over_a_name():
    assert list(midilm.read(band(names=("Vocal", "Drums", "Bass"), programs=(73, 33))).tracks.values()) == [
        "flute",
        "bass",
        "drums",
    ]


def test_an_added_part_clashes_little_and_a_wind_plays_one_note_at_a_time(starter):
    midi = band()
    added = sorted(new_notes(midi, reopened(starter.accompany(midi, "oboe", seed=2))), key=lambda each: each.start)
    given_notes = [each for each in notes_of(midi) if each.channel != 9]

    def clashes(shift):
        pairs = ((a, b) for a in added for b in given_notes if (a.pitch + shift - b.pitch) % 12 in (1, 11))
        return sum(max(0, min(a.end, b.end) - max(a.start, b.start)) for a, b in pairs)

    assert clashes(0) < 0.3 * clashes(1)
    assert all(one.end <= other.start for one, other in pairwise(added))
    assert all(58 <= each.pitch <= 91 for each in added)


def test_stems_hold_every_note_once_and_end_on_the_last_bar_line(tmp_path):
    midi = band(kind=0)
    files = [mido.MidiFile(path) for path in sorted(midilm.read(midi).save_stems(tmp_path / "stems").iterdir())]

    assert sorted(each[1:] for file in files for each in notes_of(file)) == sorted(each[1:] for each in notes_of(midi))
    assert {timed(track)[-1][0] for file in files for track in file.tracks} == {bar_ticks(midi, 12)[-1]}
    assert [len({each.channel for each in notes_of(file)}) for file in files] == [1, 1, 1]
    assert all(bar_ticks(file, 12) == bar_ticks(midi, 12) for file in files)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda composer: composer.infill(band(), "11-13"), "bars 1 to 12"),
        (lambda composer: composer.infill(band(), "8-5"), "not a run of bars"),
        (lambda composer: composer.infill(band(), "5", track="tuba"), "1 'Piano', 2 'Bass'"),
        (lambda composer: composer.infill(band(), "5", map="Synth=cello"), "no track 'Synth'"),
        (lambda composer: composer.infill(band(), "5", map="Piano"), "needs one instrument"),
        (lambda composer: composer.continue_(band(), 0), "1 to 2,000"),
        (lambda composer: composer.accompany(band(), "kazoo"), "not an instrument"),
        (lambda composer: composer.accompany(band(), "flute", ranges="cello=C2-C3"), "parts to write are: flute"),
        (lambda composer: composer.accompany(b"no", "flute"), "not a standard MIDI file"),
        (lambda composer: composer.continue_(mido.MidiFile(tracks=[mido.MidiTrack()])), "no notes"),
    ],
)
def test_a_mistake_is_explained(starter, edit, message):
    with pytest.raises(midilm.InputError, match=message):
        edit(starter)


def test_bends_after_the_last_note_stay_and_do_not_detune_the_continuation(starter):
    messages = [Message("note_on", note=60), Message("note_off", note=60, time=1920)]
    messages += [Message("pitchwheel", pitch=900, time=100), Message("pitchwheel", pitch=0, time=100)]
    track = starter.continue_(mido.MidiFile(tracks=[mido.MidiTrack(messages)]), 1, seed=0).to_midi().tracks[0]

    bends = [(tick, each.pitch) for tick, each in timed(track) if each.type == "pitchwheel"]
    assert bends == [(2020, 900), (2020, 0), (2120, 0)]


@pytest.mark.parametrize("programs", [(), (0, 0)])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("Treble", "Bass"), "piano"),
        (("Piano R.H.", "Piano Bass"), "piano"),
        (("Melody", "Bass Clef"), "piano"),
        (("Treble", "Electric Bass"), "bass"),
        (("Treble Recorder", "Bass"), "bass"),
        (("Piano", "Bass"), "bass"),
    ],
)
def test_a_staff_name_is_not_parsed_as_an_instrument(names, programs, expected):
    midi = band(names=(*names, "Drums"), programs=programs)
    assert list(midilm.read(midi).tracks.values())[1] == expected


@pytest.mark.parametrize("reset_tick", [7680, 9000])
@pytest.mark.parametrize("reset_track", [0, 1, 2])
def test_a_late_system_reset_precedes_all_notes_of_a_continuation(starter, reset_tick, reset_track):
    programs = {0: 24, 1: 33}
    tracks = [
        [(0, Message("program_change", channel=0, program=24))],
        [(0, Message("program_change", channel=1, program=33))],
        [],
    ]
    for beat in range(16):
        tracks[0] += note(480 * beat, 460, 60 + beat % 5)
        tracks[1] += note(480 * beat, 460, 36, 1)
    tracks[reset_track].append((reset_tick, Message("sysex", data=[0x7E, 0x7F, 9, 1])))
    midi = mido.MidiFile(tracks=[track_of(events) for events in tracks])

    events = timed(mido.merge_tracks(reopened(starter.continue_(midi, 2, seed=1)).tracks))
    (reset_index,) = (index for index, (_, message) in enumerate(events) if message.type == "sysex")
    assert all(tick < 7680 for tick, message in events[:reset_index] if message.type == "note_on")
    current_programs = {}
    actual = set()
    for _, message in events[reset_index:]:
        if message.type == "program_change":
            current_programs[message.channel] = message.program
        elif message.type == "note_on":
            actual.add((message.channel, current_programs.get(message.channel)))
    assert actual == set(programs.items())


def test_the_playable_form_of_a_daw_export_keeps_the_master_volume():
    master_volume = Message("sysex", data=[0x7F, 0x7F, 4, 1, 0, 40])
    events = [(0, MetaMessage("track_name", name="Cello")), *note(0, 1920, 48)]
    midi = mido.MidiFile(tracks=[track_of([(960, master_volume)]), track_of(events)])
    actual = timed(mido.merge_tracks(midilm.read(midi).to_playable().tracks))
    assert [(tick, message.data) for tick, message in actual if message.type == "sysex"] == [(960, master_volume.data)]
