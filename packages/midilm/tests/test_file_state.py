"""Edits of files whose sound depends on more than their notes. The new notes are given, so no model runs."""

from io import BytesIO

import mido
import numpy as np
import pytest
from mido import Message, MetaMessage
from test_editing import note, track_of
from witness import notes_of, timed

import midilm
from midilm import editing
from midilm.data.augmentation import NO_AUGMENTATION
from midilm.data.examples import Examples
from midilm.data.preparing import opened
from midilm.files.reading import read_piece
from midilm.music.piece import NOTE
from midilm.text.controls import Controls
from midilm.tokens.remi import encode_remi

BAR = 1920
NEW_PITCH = 50
GS_KIT_ON_CHANNEL_2 = Message("sysex", data=bytes.fromhex("411042124012150118"))


def create_midi(*tracks):
    return mido.MidiFile(tracks=[track_of(events) for events in tracks])


def create_tune(bar_count=8, channel=0):
    return [event for beat in range(4 * bar_count) for event in note(480 * beat, 400, 60 + beat % 5, channel)]


def create_controls(tick, *pairs, channel=0):
    return [(tick, Message("control_change", channel=channel, control=n, value=value)) for n, value in pairs]


def apply_edit(edit):
    """Return the file with one note of NEW_PITCH, as long as the bar, in each cell of the edit."""
    region, change = edit
    rows = [(96 * bar, 96, NEW_PITCH, 80, track) for bar, tracks in region.cells.items() for track in tracks]
    return change.apply(np.array(rows, NOTE)).to_midi()


def continue_midi(midi):
    return apply_edit(editing.continuation(midilm.read(midi).document, 2, False, Controls()))


def accompany_midi(midi, instrument="bass"):
    return apply_edit(editing.accompaniment(midilm.read(midi).document, instrument, None, Controls()))


def infill_midi(midi, bars="3-4"):
    return apply_edit(editing.infilling(midilm.read(midi).document, bars, 1, Controls()))


def find_events(midi, message_type):
    return [(tick, message) for tick, message in timed(mido.merge_tracks(midi.tracks)) if message.type == message_type]


def test_describe_prepare_and_the_editor_read_the_same_instruments_and_lengths(tmp_path):
    names = ("Vln. II", "Kick", "Grand")
    tracks = [[(0, MetaMessage("track_name", name=name)), *create_tune()] for name in names]
    tracks[0].append((BAR, Message("note_on", note=80)))
    create_midi(*tracks).save(path := tmp_path / "a.mid")

    song = midilm.read(path)
    assert next(iter(midilm.describe(path)))["instruments"] == [*song.tracks.values()] == ["violin", "drums", "piano"]
    with opened(tmp_path) as data:
        assert data.records[0].programs == [40, 128, 0]
    assert np.array_equal(song.piece.notes, read_piece(path).notes)
    assert song.piece.notes["duration"].max() == 7 * 96 - 4


def test_an_unreleased_note_is_released_before_the_new_bars():
    result = continue_midi(create_midi([(0, Message("note_on", note=36)), *create_tune()]))
    assert [event.end for event in notes_of(result) if event.pitch == 36] == [8 * BAR - 80]


@pytest.mark.parametrize(
    ("bpms", "expected_bpm"),
    [
        ({0: 120, 28: 40}, 120),
        ({0: 120, **{beat: 120 - 5 * (beat - 19) for beat in range(20, 34)}}, 120),
        ({0: 120, 16: 60}, 60),
        ({0: 120, 12: 60, 30: 30}, 60),
    ],
    ids=["last bar", "gradual", "slow section", "slow section with a ritardando"],
)
def test_a_continuation_resumes_the_tempo_before_a_ritardando(bpms, expected_bpm):
    tempos = [(480 * beat, MetaMessage("set_tempo", tempo=mido.bpm2tempo(bpm))) for beat, bpm in bpms.items()]
    piece = midilm.read(continue_midi(create_midi(create_tune(), tempos))).piece
    assert piece.excerpt(8, 10).tempos["bpm"].tolist() == [expected_bpm]


def test_each_bar_is_written_for_the_program_that_holds_there():
    programs = [(0, Message("program_change", program=73)), (4 * BAR, Message("program_change", program=58))]
    document = midilm.read(create_midi(programs + create_tune())).document
    region, _ = editing.infilling(document, "4-5", 1, Controls())
    assert [[region.piece.programs[track] for track in cells] for cells in region.cells.values()] == [[73], [58]]
    region, _ = editing.continuation(document, 1, False, Controls())
    assert [region.piece.programs[track] for track in region.tracks] == [58]


def test_new_notes_sound_at_their_pitch_on_a_tuned_channel():
    midi = create_midi(create_controls(0, (101, 0), (100, 2), (6, 66)) + create_tune())
    for result in (infill_midi(midi), continue_midi(midi)):
        assert {event.pitch for event in notes_of(result) if event.pitch < 60} == {NEW_PITCH - 2}
    assert {event.pitch for event in notes_of(accompany_midi(midi)) if event.track == 1} == {NEW_PITCH}


def test_all_notes_off_does_not_cut_new_notes():
    controls = [event for beat in range(33) for event in create_controls(480 * beat + 410, (123, 0))]
    midi = create_midi(create_tune(), controls)
    old_ticks = [tick for tick, _ in controls]
    assert [tick for tick, _ in find_events(infill_midi(midi), "control_change")] == old_ticks[:8] + old_ticks[16:]
    assert [tick for tick, _ in find_events(continue_midi(midi), "control_change")] == [*old_ticks[:-1], 8 * BAR]


def test_bends_in_another_track_do_not_detune_an_infill():
    bends = [(2 * BAR + 100, Message("pitchwheel", pitch=4000)), (2 * BAR + 300, Message("pitchwheel", pitch=0))]
    assert find_events(infill_midi(create_midi(create_tune(), bends)), "pitchwheel") == []


def test_a_new_track_avoids_kits_and_mpe_zones_and_resets_its_channel():
    setup = [(0, GS_KIT_ON_CHANNEL_2), *create_controls(0, (101, 0), (100, 6), (6, 12), channel=15)]
    setup += create_controls(0, (64, 127), (101, 0), (100, 2), (6, 70), channel=2)
    messages = accompany_midi(create_midi(setup, create_tune())).tracks[-1]
    controls = [(message.control, message.value) for message in messages if message.is_cc()]
    assert {message.channel for message in messages if not message.is_meta} == {2}
    assert {(100, 2), (6, 64), (64, 0)} <= set(controls)


def test_a_new_track_uses_a_free_channel_of_another_port():
    tracks = [create_tune(2, channel) for channel in range(16)]
    tracks.append([(0, MetaMessage("midi_port", port=1)), *create_tune(2)])
    messages = accompany_midi(create_midi(*tracks)).tracks[-1]
    assert [message.port for message in messages if message.type == "midi_port"] == [1]
    assert {message.channel for message in messages if not message.is_meta} == {1}


def test_an_mpe_take_is_one_track_and_one_stem():
    notes = [event for beat in range(32) for event in note(480 * beat, 400, 60, 1 + beat % 15)]
    song = midilm.read(create_midi(create_controls(0, (101, 0), (100, 6), (6, 15)) + notes))
    assert list(song.tracks.values()) == ["piano"]
    assert [len(notes_of(stem)) for stem in song.stems().values()] == [32]
    assert {each.channel for each in notes_of(continue_midi(song)) if each.pitch == NEW_PITCH} == {0}


def test_edits_keep_sysex_packets_and_foreign_chunks():
    create_midi(create_tune()).save(file=(file := BytesIO()))
    packets = bytes.fromhex("00 f003411042 0a f70312f3f7")
    track = packets + file.getvalue()[22:]
    chunk = b"XFIH\0\0\0\1!"
    data = file.getvalue()[:14] + b"MTrk" + len(track).to_bytes(4) + track + chunk
    for edit in (infill_midi, continue_midi, accompany_midi):
        edit(data).save(file=(file := BytesIO()))
        assert packets in file.getvalue()
        assert file.getvalue().endswith(chunk)


def test_remi_skips_and_names_pieces_in_metres_that_it_lacks(tmp_path):
    for numerator, denominator in ((4, 4), (2, 2), (7, 8), (9, 8)):
        signature = MetaMessage("time_signature", numerator=numerator, denominator=denominator)
        create_midi([(0, signature), *create_tune()]).save(tmp_path / f"{numerator}-{denominator}.mid")
    assert encode_remi(read_piece(tmp_path / "2-2.mid")) == encode_remi(read_piece(tmp_path / "4-4.mid"))
    with pytest.raises(midilm.InputError, match="no 7/8"):
        encode_remi(read_piece(tmp_path / "7-8.mid"))

    processor = midilm.MidiLMProcessor.from_preset("tiny")
    processor.token_format = "remi+"
    with opened(tmp_path) as data:
        splits = [Examples(data, split, processor, 64, NO_AUGMENTATION, 0) for split in ("train", "validation", "test")]
    assert sorted(record.name for split in splits for record in split.records) == ["2-2.mid", "4-4.mid"]
    assert sorted(name for split in splits for name in split.skipped) == ["7-8.mid", "9-8.mid"]


def test_a_closing_reset_of_all_channels_leaves_them_free():
    closing = []
    for channel in range(16):
        closing += create_controls(8 * BAR, (121, 0), (123, 0), channel=channel)
        closing.append((8 * BAR - 40, Message("program_change", channel=channel, program=0)))
    result = accompany_midi(create_midi(create_tune(), closing))
    assert [event.start for event in notes_of(result) if event.pitch == NEW_PITCH] == list(range(0, 8 * BAR, BAR))
    assert list(midilm.read(result).tracks.values()) == ["piano", "bass"]


@pytest.mark.parametrize("control", [7, 11])
def test_new_drums_are_audible_on_an_unused_channel_that_the_file_mutes(control):
    result = accompany_midi(create_midi(create_tune(), create_controls(0, (control, 0), channel=9)), "drums")
    tick, message = [event for event in find_events(result, "control_change") if event[1].control == control][-1]
    assert (tick, message.channel) == (0, 9)
    assert message.value >= 100


@pytest.mark.parametrize(
    "template", ["7f7f040100{0:02x}", "41104212400004{0:02x}{1:02x}", "43104c000004{0:02x}"], ids=["GM", "GS", "XG"]
)
def test_a_continuation_restores_a_master_volume_that_has_faded_out(template):
    fade = [
        (tick, Message("sysex", data=bytes.fromhex(template.format(volume, (60 - volume) % 128))))
        for tick, volume in {0: 110, 7 * BAR: 50, 8 * BAR - 80: 0}.items()
    ]
    *old_events, (tick, message) = find_events(continue_midi(create_midi(create_tune(), fade)), "sysex")
    assert len(old_events) == 3
    assert (tick, message.data) == (8 * BAR, (0x7F, 0x7F, 4, 1, 0, 110))


def test_late_note_offs_for_all_keys_do_not_cut_a_continuation():
    releases = [(8 * BAR + 700, Message("note_off", note=key)) for key in range(128)]
    events = find_events(continue_midi(create_midi(create_tune() + releases)), "note_off")
    assert [tick for tick, message in events if message.note == NEW_PITCH] == [8 * BAR, 9 * BAR, 10 * BAR]
    assert sum(tick == 8 * BAR + 700 for tick, _ in events) == 127
