from io import BytesIO

import mido
import pytest
from mido import Message

from dsmr.notes import make_notes
from dsmr.playing.joining import Opening

NEW_NOTES = make_notes([0, 2.5], [2.5, 5], [70, 72], 80)
GM_RESET = Message("sysex", data=[0x7E, 0x7F, 9, 1], time=300)


def create_notes(count, channel=0):
    return [Message("note_on", channel=channel), Message("note_off", channel=channel, time=500)] * count


def create_control(control, value, time=0):
    return Message("control_change", control=control, value=value, time=time)


def continue_tracks(*tracks):
    """Return the messages, in playing order, of the file with NEW_NOTES after it."""
    mido.MidiFile(ticks_per_beat=500, tracks=[mido.MidiTrack(track) for track in tracks]).save(file=(file := BytesIO()))
    return list(mido.merge_tracks(Opening.of(file.getvalue(), False).followed_by(NEW_NOTES).to_midi().tracks))


def find_new_notes(messages):
    return [index for index, message in enumerate(messages) if message.type == "note_on" and message.note > 0]


@pytest.mark.parametrize(
    "setup",
    [Message("program_change", program=40), Message("sysex", data=bytes.fromhex("411042124011150119"))],
    ids=["violin", "GS kit"],
)
def test_new_notes_go_to_the_piano_when_another_track_sets_up_the_channels(setup):
    messages = continue_tracks([setup], create_notes(8), create_notes(2, channel=1))
    assert [messages[index].channel for index in find_new_notes(messages)] == [1, 1]


@pytest.mark.parametrize(
    ("late_message", "expected"),
    [
        (Message("pitchwheel", pitch=4000), Message("pitchwheel", pitch=0)),
        (Message("pitchwheel", pitch=4000, time=900), Message("pitchwheel", pitch=0)),
        (create_control(1, 90), create_control(1, 0)),
        (create_control(66, 127, 900), create_control(66, 0)),
        (Message("program_change", program=40, time=900), Message("program_change", program=4)),
        (GM_RESET, Message("program_change", program=4)),
    ],
)
@pytest.mark.parametrize("has_own_track", [False, True])
def test_state_left_after_the_last_note_is_undone(late_message, expected, has_own_track):
    tracks = [[Message("program_change", program=4), *create_notes(2)], [mido.MetaMessage("text", time=1000)]]
    tracks[has_own_track].append(late_message)
    messages = continue_tracks(*tracks)
    before = [
        message for message in messages[: find_new_notes(messages)[-1]] if message.type not in ("note_on", "note_off")
    ]
    assert [message for message in before if not message.is_meta][-1].bytes() == expected.bytes()


@pytest.mark.parametrize("delay_ms", [0, 300, 4000])
def test_a_closing_all_notes_off_precedes_the_new_notes(delay_ms):
    messages = continue_tracks(create_notes(2), [create_control(123, 0, 1000 + delay_ms)])
    [index] = [index for index, message in enumerate(messages) if message.is_cc(123)]
    assert index < find_new_notes(messages)[0]


def test_new_notes_are_written_against_the_coarse_tuning():
    messages = continue_tracks([create_control(101, 0), create_control(100, 2), create_control(6, 67)], create_notes(2))
    assert [messages[index].note for index in find_new_notes(messages)] == [67, 69]


def test_a_system_reset_during_the_new_notes_moves_before_them():
    program_change = Message("program_change", program=4)
    messages = continue_tracks([program_change, *create_notes(1)], [GM_RESET.copy(time=3500)])
    preceding = messages[: find_new_notes(messages)[0]]
    actual = [message.bytes() for message in preceding if message.type in ("sysex", "program_change")]
    assert actual == [program_change.bytes(), GM_RESET.bytes(), program_change.bytes()]
    assert sum(message.type == "sysex" for message in messages) == 1
