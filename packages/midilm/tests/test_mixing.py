from io import BytesIO

import numpy as np
import pytest
from mido import Message, MidiFile

import midilm
from midilm.music.piece import BAR, NOTE, TEMPO, Piece, in_order
from moe_core.midi.rendering import render


def create_song(programs, drum_pitches=(36,), velocity=90):
    """Four bars in which every track plays on each beat. Pitched tracks move by step."""
    notes = [
        (24 * beat, 12, pitch, velocity, track)
        for track, program in enumerate(programs)
        for beat in range(16)
        for pitch in (drum_pitches if program == 128 else [48 + beat % 4])
    ]
    bars = np.array([(96, 4, 4, 0)] * 4, BAR)
    return midilm.Song(Piece(in_order(np.array(notes, NOTE)), bars, np.array([(0, 120)], TEMPO), tuple(programs)))


def get_setup(track):
    controls = {message.control: message.value for message in track if message.type == "control_change"}
    programs = [message.program for message in track if message.type == "program_change"]
    return controls | {"program": programs[-1]} if programs else controls


def test_tracks_and_stems_are_mixed_and_read_back_unchanged():
    song = create_song([25, 27, 33, 34, 73, 128])
    setups = [get_setup(track) for track in MidiFile(file=BytesIO(song.to_bytes())).tracks[1:]]
    assert all(setup.keys() == {7, 10, 91, "program"} for setup in setups)
    assert [setup[10] for setup in setups] == [44, 84, 64, 64, 64, 64]
    assert setups[2][91] < setups[4][91]
    assert [get_setup(stem.tracks[1]) for stem in song.stems().values()] == setups

    piece = midilm.read(song.to_bytes()).piece
    assert (piece.programs, piece.notes.tolist()) == (song.piece.programs, song.piece.notes.tolist())


@pytest.mark.parametrize(
    ("programs", "drum_pitches", "expected_kit"),
    [
        ([0, 33], [36], 0),
        ([29, 33], [38], 8),
        ([30, 33], [36], 16),
        ([38], [36], 25),
        ([32, 66], [51], 32),
        ([32, 0], [51, 38], 40),
        ([32, 0], [51, 40], 32),
        ([48, 60], [36, 38], 48),
        ([48, 60], [36, 42], 0),
    ],
)
def test_the_kit_suits_the_song_and_has_its_drums(programs, drum_pitches, expected_kit):
    song = create_song([*programs, 128], drum_pitches)
    assert get_setup(song.to_midi().tracks[-1])["program"] == expected_kit
    assert midilm.read(song.to_bytes()).piece.programs[-1] == 128


def test_accompany_mixes_only_the_new_tracks(starter):
    original = create_song([30]).to_midi()
    tracks = starter.accompany(original, "bass,drums", seed=0).to_midi().tracks
    assert tracks[:2] == original.tracks
    assert all(get_setup(track).keys() == {7, 10, 91, "program"} for track in tracks[2:])
    assert get_setup(tracks[3])["program"] == 16


def test_accompany_keeps_the_kit_that_the_file_sets(starter):
    original = create_song([30]).to_midi()
    original.tracks[0].insert(0, Message("program_change", channel=9, program=25))
    assert get_setup(starter.accompany(original, "drums", seed=0).to_midi().tracks[-1]) == {}


@pytest.mark.parametrize("setting", [7, 10, 91, "program"])
def test_the_renderer_follows_each_setting(setting):
    midi = create_song([30, 128], [36, 38]).to_midi()
    mixed_sound = render(midi)
    for message in midi.tracks[-1]:
        if message.type == "program_change" and setting == "program":
            message.program = 0
        elif message.type == "control_change" and message.control == setting:
            message.value = 0
    assert np.abs(render(midi).astype(int) - mixed_sound).max() > 50


def test_a_band_at_full_velocity_does_not_clip():
    song = create_song([0, 29, 30, 33, 48, 61, 65, 128], [36, 38, 49], velocity=127)
    assert np.abs(render(song.to_playable()).astype(int)).max() < 2**15 - 1
