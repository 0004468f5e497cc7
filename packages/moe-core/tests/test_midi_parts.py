from dataclasses import dataclass
from io import BytesIO

import mido
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moe_core import InputError
from moe_core.midi.music import Music
from moe_core.midi.parts import DRUMS
from moe_core.midi.pedal import pedal_presses
from moe_core.midi.reading import read_arrangement, read_messages, read_score
from moe_core.midi.rendering import render
from moe_core.midi.restoring import find_late_resets, move_resets
from moe_core.midi.splicing import copied, read_midi_parts, track_of, with_ticks

GM_RESET = "00 f005 7e7f0901f7"
GS_RESET = "00 f00a 4110421240007f0041f7"
XG_RESET = "00 f008 43104c00007e00f7"
GS_KIT_ON_CHANNEL_11 = "00 f00a 41104212401a15020ff7"
UP_TWO_SEMITONES = "00 b06500 00 b06402 00 b00642"


def create_file(*tracks):
    contents = [bytes.fromhex(f"{track} 00ff2f00") for track in tracks]
    header = b"MThd\0\0\0\6\0\1" + len(tracks).to_bytes(2) + (96).to_bytes(2)
    return header + b"".join(b"MTrk" + len(content).to_bytes(4) + content for content in contents)


def create_note(channel=0, key=60):
    return f" 00 9{channel:x}{key:02x}64 60 8{channel:x}{key:02x}00 "


def create_name(name):
    return f"00 ff03{len(name):02x}{name.encode().hex()} "


def save_to_bytes(midi):
    midi.save(file=(file := BytesIO()))
    return file.getvalue()


NOTE = create_note()

# Tracks, and each part's program with its notes as (start, end, pitch).
CASES = {
    "GS kit": ([GS_KIT_ON_CHANNEL_11, create_note(10)], [(DRUMS, [(0, 96, 60)])]),
    "GS kit in packets": (["00 f003411042 00 f70712401a15020ff7", create_note(10)], [(DRUMS, [(0, 96, 60)])]),
    "GS melodic channel 10": (["00 f00a 41104212401015001bf7 00 c928", create_note(9)], [(40, [(0, 96, 60)])]),
    "XG bank": ([XG_RESET, "00 b0007f 00 c019" + NOTE], [(DRUMS, [(0, 96, 60)])]),
    "XG part mode": (["00 f008 43104c08020702f7", create_note(2)], [(DRUMS, [(0, 96, 60)])]),
    "GS bank 127": ([GS_RESET, "00 b0007f 00 c000" + NOTE], [(0, [(0, 96, 60)])]),
    "GM2 bank": (["00 b00078 00 c000" + NOTE], [(DRUMS, [(0, 96, 60)])]),
    "bank without a program change": (["00 c005 00 b00078" + NOTE], [(5, [(0, 96, 60)])]),
    "drum name": ([create_name("Kick & Snare 2") + NOTE], [(DRUMS, [(0, 96, 60)])]),
    "title of the only track": ([create_name("Drums") + "00 c000" + NOTE], [(0, [(0, 96, 60)])]),
    "title with a drum": ([create_name("The Tin Drum") + NOTE], [(0, [(0, 96, 60)])]),
    "program change": (["00 c049" + NOTE + "00 c03a" + NOTE], [(73, [(0, 96, 60)]), (58, [(96, 192, 60)])]),
    "program change in another track": (
        ["60 c03a", "00 c049" + NOTE + NOTE],
        [(73, [(0, 96, 60)]), (58, [(96, 192, 60)])],
    ),
    "reset between notes": (["00 c049" + NOTE + GM_RESET + NOTE], [(73, [(0, 96, 60)]), (0, [(96, 192, 60)])]),
    "device names": (["00 ff090141 00 c028", "00 ff090142" + NOTE], [(0, [(0, 96, 60)])]),
    "coarse tuning": ([UP_TWO_SEMITONES, NOTE], [(0, [(0, 96, 62)])]),
    "data entry for an NRPN": (["00 b06500 00 b06402 00 b06301 00 b00642", NOTE], [(0, [(0, 96, 60)])]),
    "master tuning": (
        ["00 f007 7f7f0404003df7", NOTE, create_note(9)],
        [(0, [(0, 96, 57)]), (DRUMS, [(0, 96, 60)])],
    ),
    "All Notes Off": (["30 b07b00", NOTE], [(0, [(0, 48, 60)])]),
    "All Notes Off as the only release": (
        ["00 903c64 30 b07b00" + create_note(1)],
        [(0, [(0, 48, 60)]), (0, [(48, 144, 60)])],
    ),
    "note-off in another track": (
        ["00 903c64", "30 803c00 60 904064 10 4000"],
        [(0, [(0, 48, 60)]), (0, [(144, 160, 64)])],
    ),
    "MPE zone": (
        ["00 b06500 00 b06406 00 b0060f 00 c051" + create_note(1) + create_note(9)],
        [(81, [(0, 96, 60), (96, 192, 60)])],
    ),
    "upper MPE zone in several tracks": (
        ["00 bf6500 00 bf6406 00 bf0602", create_note(14), create_note(13, 64), create_note(12)],
        [(0, [(0, 96, 60), (0, 96, 64)]), (0, [(0, 96, 60)])],
    ),
}


@pytest.mark.parametrize(("tracks", "expected"), CASES.values(), ids=CASES)
def test_bytes_and_messages_give_the_parts_that_a_player_sounds(tracks, expected):
    data = create_file(*tracks)
    for arrangement in (read_arrangement(data), read_midi_parts(read_messages(data))):
        assert [
            (part.program, part.notes[["start", "end", "pitch"]].tolist()) for part in arrangement.parts
        ] == expected


@pytest.mark.parametrize(
    ("pedal_track", "expected"),
    [
        ("00 b0407f 10 4000 00 407f 10 4000", [(0, 16), (16, 32)]),
        ("00 b04037 10 4008 10 4030 10 4000", [(0, 16), (32, 48)]),
        ("00 b0407f 10 4037 10 4000", [(0, 16)]),
        ("00 b04046 10 4028 10 4046 10 4028", [(0, 16), (32, 48)]),
        ("00 b0407f 10 7900", [(0, 16)]),
        ("00 b04003 10 4000", []),
        ("00 ff210101 00 b0407f", []),
        ("00 b1407f 00 b04032 10 4000 10 b14000", [(0, 16)]),
    ],
    ids=[
        "own track",
        "half pedal",
        "full range",
        "raised rest",
        "Reset All Controllers",
        "noise",
        "other port",
        "half pedal with a full range on another channel",
    ],
)
def test_the_pedal_reaches_both_tracks_of_its_channel(pedal_track, expected):
    score = read_score(create_file(NOTE, create_note(key=48), pedal_track))
    assert list(zip(*pedal_presses(list(score.tracks), 96), strict=True)) == expected


MESSAGES = st.one_of(
    st.builds(mido.Message, st.just("note_on"), note=st.integers(0, 127), channel=st.integers(0, 1)),
    st.builds(mido.Message, st.just("program_change"), program=st.integers(0, 127)),
    st.builds(mido.Message, st.just("aftertouch"), value=st.integers(0, 127)),
    st.builds(mido.Message, st.just("sysex"), data=st.lists(st.integers(0, 127), max_size=200)),
    st.builds(mido.MetaMessage, st.just("text"), text=st.text("aä\0", max_size=200)),
)


@given(st.lists(st.lists(st.tuples(MESSAGES, st.integers(0, 2**17)), max_size=12), min_size=1, max_size=3))
def test_the_parser_agrees_with_mido(tracks):
    midi = mido.MidiFile(
        tracks=[mido.MidiTrack(message.copy(time=time) for message, time in track) for track in tracks]
    )
    data = save_to_bytes(midi)
    assert read_messages(data).tracks == mido.MidiFile(file=BytesIO(data)).tracks


def test_packets_escapes_and_foreign_chunks_keep_their_bytes():
    data = create_file("00 f003411042 0a f70312f3f7 00 f701fa 00 ff510407a12000" + NOTE, NOTE)
    data = data.replace(b"MTrk", b"XFIH\0\0\0\1!MTrk") + b"XFKM\0\0\0\2ab"
    assert save_to_bytes(copied(read_messages(data))) == data


def test_a_late_reset_moves_with_all_of_its_packets():
    midi = read_messages(create_file(NOTE, "70 f0027e7f 08 f7030901f7"))
    arrangement = read_midi_parts(midi)
    assert find_late_resets(arrangement.parts, 96, 120) == {}

    resets = find_late_resets(arrangement.parts, 96, 192)
    tracks = move_resets([list(with_ticks(track)) for track in midi.tracks], arrangement, resets, 96)
    midi.tracks = [track_of(events) for events in tracks]
    assert bytes.fromhex(NOTE + "00 f0027e7f 00 f7030901f7 00ff2f00") in save_to_bytes(midi)
    assert len(midi.tracks[1]) == 1


def render_tracks(*tracks):
    return render(read_messages(create_file(*tracks))).astype(float)


def test_a_kit_on_another_channel_and_a_tuning_render_as_their_equivalents():
    assert np.array_equal(render_tracks(GS_KIT_ON_CHANNEL_11, create_note(10)), render_tracks(create_note(9)))
    assert np.array_equal(render_tracks(UP_TWO_SEMITONES, NOTE), render_tracks(create_note(key=62)))


@pytest.mark.parametrize(
    "master_volume",
    ["00 f007 7f7f04010040f7", "00 f00a 41104212400004407cf7", "00 f008 43104c00000440f7"],
    ids=["universal", "GS", "XG"],
)
def test_master_volume_scales_the_channel_volume_until_a_reset(master_volume):
    actual = render_tracks(master_volume, "00 b0077f" + NOTE + GM_RESET + NOTE)
    expected = render_tracks("00 b00740" + NOTE + "00 b00764" + NOTE)
    assert np.array_equal(actual, expected)


def test_an_opening_reset_undoes_an_earlier_master_volume():
    delayed_reset = "10" + GM_RESET.strip()[2:]
    actual = render_tracks("00 f0077f7f04010000f7" + delayed_reset + NOTE)
    assert np.array_equal(actual, render_tracks(delayed_reset + NOTE))


def test_parts_on_two_ports_render_as_the_sum_of_each():
    tracks = [
        f"00 ff2101{index // 9:02x} 00 c{index % 9:x}{4 * index:02x}" + create_note(index % 9) for index in range(18)
    ]
    expected = render_tracks(*tracks[:9]) + render_tracks(*tracks[9:])
    assert np.corrcoef(render_tracks(*tracks).ravel(), expected.ravel())[0, 1] > 0.999


def test_a_loud_file_renders_as_the_unclipped_sum_of_its_tracks():
    chord = "".join(f"00 9{{0:x}}{key:02x}7f " for key in (48, 55, 60, 64))
    tracks = [f"00 c{{0:x}}3d 00 b{{0:x}}077f {chord} 60 b{{0:x}}7b00".format(channel) for channel in range(6)]
    actual = render_tracks(*tracks)
    expected = 6 * render_tracks(tracks[0])
    assert np.abs(expected).max() > 1.5 * 2**15
    assert np.abs(actual / np.abs(actual).max() - expected / np.abs(expected).max()).max() < 0.001


def test_one_channel_that_is_too_loud_does_not_clip():
    chord = "".join(f"00 90{key:02x}7f " for key in range(36, 84))
    sound = np.abs(render_tracks(f"00 c03d 00 b0077f {chord} 60 b07b00"))
    assert sound.max() > 0.99 * 2**15
    assert np.count_nonzero(sound > 0.999 * sound.max()) < 5


@dataclass
class OneNote(Music):
    def to_midi(self):
        return read_messages(create_file(NOTE))


@pytest.mark.parametrize("name", ["a.pdf", "a.musicxml", "a.MXL", "a.ly", "a.m4a", "a.wav"])
def test_saving_under_another_formats_name_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="saved as MIDI"):
        OneNote().save(tmp_path / name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["a", "take.2", "mix.v2", "Op. 9"])
def test_a_name_without_an_extension_gets_one(tmp_path, name):
    assert OneNote().save(tmp_path / name).name == f"{name}.mid"
