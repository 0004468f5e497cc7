import resource
import subprocess
import sys
from contextlib import suppress
from io import BytesIO

import mido
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moe_core import InputError
from moe_core.midi.reading import read_messages, read_score

NOTE = "00 903c40 10 803c00"


def midi_file(*tracks, kind=1, division=480):
    contents = [bytes.fromhex(f"{track} 00ff2f00") for track in tracks]
    header = b"MThd\0\0\0\6" + kind.to_bytes(2) + len(tracks).to_bytes(2) + division.to_bytes(2)
    return header + b"".join(b"MTrk" + len(each).to_bytes(4) + each for each in contents)


def riff(data):
    chunks = b"DISP\3\0\0\0odd\0" + b"data" + len(data).to_bytes(4, "little") + data
    return b"RIFF" + (4 + len(chunks)).to_bytes(4, "little") + b"RMID" + chunks


def notes_in(data):
    return sorted(
        (n.time, n.duration, n.pitch, track.program) for track in read_score(data).tracks for n in track.notes
    )


READINGS = {
    "type 0": (midi_file(NOTE, kind=0), [(0, 16, 60, 0)]),
    "type 2 with one piece": (midi_file(NOTE, kind=2), [(0, 16, 60, 0)]),
    "RIFF": (riff(midi_file(NOTE)), [(0, 16, 60, 0)]),
    "a name in Shift JIS": (midi_file(f"00 ff0304 8373 8341 {NOTE}"), [(0, 16, 60, 0)]),
    "another program's chunk": (midi_file(NOTE).replace(b"MTrk", b"XFIH\0\0\0\1!MTrk"), [(0, 16, 60, 0)]),
    "a note that is never released": (midi_file(f"00 904040 {NOTE}"), [(0, 16, 60, 0), (0, 16, 64, 0)]),
    "one whose key is struck again": (
        midi_file(f"00 903c40 20 903c40 10 803c00 {NOTE}"),
        [(0, 32, 60, 0), (32, 16, 60, 0), (48, 16, 60, 0)],
    ),
    "two whose releases come first": (
        midi_file("00 803c00 00 903c40 08 903c40 08 803c00" * 2),
        [(0, 8, 60, 0), (8, 8, 60, 0), (16, 8, 60, 0), (24, 8, 60, 0)],
    ),
    "overlapping notes": (midi_file("00 903c40 08 903c40 08 803c00 10 803c00"), [(0, 16, 60, 0), (8, 24, 60, 0)]),
    "running status after SysEx": (
        midi_file("00 903c40 10 3c00 00 f0027ef7 00 3d40 10 3d00"),
        [(0, 16, 60, 0), (16, 16, 61, 0)],
    ),
    "a program on another track": (midi_file("00 c028 00 c118", NOTE), [(0, 16, 60, 40)]),
    "one that is reset later": (midi_file("00 c028 8100 c000", NOTE), [(0, 16, 60, 40)]),
    "a tempo of 0": (midi_file(f"00 ff5103000000 {NOTE}"), [(0, 16, 60, 0)]),
    "a header that counts too few tracks": (midi_file(NOTE) + midi_file(NOTE)[14:], [(0, 16, 60, 0)] * 2),
    "one on another port": (midi_file("00 ff210101 00 c028", NOTE), [(0, 16, 60, 0)]),
    "a stray event, years after the music": (midi_file(NOTE + " ffffff7f b00740" * 9), [(0, 16, 60, 0)]),
}


@pytest.mark.parametrize(("data", "expected"), READINGS.values(), ids=READINGS)
def test_an_unusual_file_gives_the_notes_that_a_player_sounds(data, expected):
    assert notes_in(data) == expected
    messages = [each for track in read_messages(data).tracks for each in track]
    assert sum(each.type == "note_on" and each.velocity > 0 for each in messages) == len(expected)


REFUSALS = {
    "empty": b"",
    "not a standard MIDI file": b"<html>not found</html>",
    "SMPTE": midi_file(NOTE, division=0xE728),
    "damaged": midi_file(NOTE)[:-6],
    "ends too soon": midi_file(NOTE, NOTE)[:-20],
    "separate pieces": midi_file(NOTE, NOTE, kind=2),
    "1,000 tracks": midi_file(NOTE) + midi_file("")[14:] * 1000,
    "24 hours": midi_file(NOTE + " ffffff7f b00740" * 16 + NOTE),
}


@pytest.mark.parametrize(("reason", "data"), REFUSALS.items(), ids=REFUSALS)
def test_a_bad_file_gets_its_reason(reason, data):
    with pytest.raises(InputError, match=reason):
        read_score(data)


@pytest.mark.parametrize("read", [read_score, read_messages])
def test_too_many_notes_or_bytes_are_refused(read):
    with pytest.raises(InputError, match="2,000,000 notes"):
        read(midi_file(NOTE + "00903c40 003c00" * 2_000_000))
    with pytest.raises(InputError, match="32 MiB"):
        read(midi_file(NOTE) + bytes(2**25))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_tiny_file_that_claims_a_year_is_refused_under_a_memory_cap():
    # At the slowest tempo and one tick to the beat, 2 million ticks are 388 days.
    data = midi_file("00 ff5103ffffff 00 ff5804ff001808 00 903c40 fa8900 803c00", division=1)
    script = f"""
import resource, psutil, pytest
from moe_core.midi.reading import read_messages, read_score
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 100 * 2**20, -1))
for read in (read_messages, read_score):
    with pytest.raises(ValueError, match="24 hours"):
        read({data!r})
"""
    assert len(data) < 100
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


events = st.tuples(st.integers(0, 100), st.sampled_from([0x80, 0x90, 0x91]), st.integers(60, 62), st.integers(0, 2))


@given(st.lists(st.lists(events, max_size=12), min_size=1, max_size=3))
def test_every_key_that_is_struck_is_a_note_however_the_releases_fall(tracks):
    struck = [
        (sum(each[0] for each in track[: index + 1]), pitch)
        for track in tracks
        for index, (_, status, pitch, velocity) in enumerate(track)
        if status >= 0x90 and velocity
    ]
    data = midi_file(*("".join(bytes(event).hex() for event in track) for track in tracks))
    assert sorted((start, pitch) for start, _, pitch, _ in notes_in(data)) == sorted(struck)


@given(st.lists(st.tuples(st.integers(8, 70), st.integers(0, 255)), min_size=1, max_size=4), st.integers(40, 90))
def test_damage_anywhere_gives_notes_or_a_reason(changes, length):
    data = bytearray(midi_file("00 ff510307a120 00 ff580404021808 00 ff59020000", f"00 c005 {NOTE} 00 f0027ef7 {NOTE}"))
    for place, value in changes:
        data[place] = value
    for content in (data, data[:length]):
        with suppress(InputError):
            assert all(start >= 0 and duration >= 0 for start, duration, *_ in notes_in(bytes(content)))


@given(st.lists(st.tuples(st.sampled_from([0x80, 0x93, 0xBF, 0xE1]), st.integers(0, 127), st.integers(0, 127))))
def test_messages_are_those_that_mido_reads(messages):
    data = midi_file("".join(bytes([3, *each]).hex() + bytes([0, *each[1:]]).hex() for each in messages))
    assert read_messages(data).tracks == mido.MidiFile(file=BytesIO(data)).tracks
