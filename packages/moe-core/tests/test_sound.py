from dataclasses import dataclass

import numpy as np
import pytest
import soundfile
from mido import Message, MetaMessage, MidiFile, MidiTrack

from moe_core import InputError
from moe_core.midi.music import Music
from moe_core.midi.rendering import SAMPLE_RATE, render
from moe_core.midi.speaker import Speaker

RATE = 48_000


@dataclass
class A440(Music):
    """Half a second of silence, then the A for a quarter of a second. Any pedal lasts two seconds."""

    pedal: int = 0
    title = "<b>$5$</b>"

    def to_midi(self):
        messages = [
            Message("control_change", control=64, value=self.pedal),
            Message("note_on", note=69, velocity=90, time=500),
            Message("note_off", note=69, time=250),
            Message("control_change", control=64, value=0, time=1750),
        ]
        return MidiFile(ticks_per_beat=500, tracks=[MidiTrack(messages)])

    def __str__(self):
        return self.title


def pitch(sound):
    return np.abs(np.fft.rfft(sound)).argmax() * RATE / len(sound)


def loudness(sound, start, end):
    return np.abs(sound[int(start * RATE) : int(end * RATE)]).max(initial=0)


@pytest.mark.parametrize("suffix", [".wav", ".FLAC", ".ogg", ".mp3"])
def test_a_rendered_note_has_its_time_and_its_pitch(tmp_path, suffix):
    sound, rate = soundfile.read(A440().render(tmp_path / f"a{suffix}"))
    assert rate == RATE
    assert loudness(sound, 0, 0.45) < 0.01 < 0.5 < loudness(sound, 0.5, 0.6) <= 1
    assert pitch(sound[:, 0]) == pytest.approx(440, abs=5)


def test_the_pedal_lets_a_note_ring(tmp_path):
    dry, wet = (soundfile.read(A440(pedal).render(tmp_path / f"{pedal}.wav"))[0] for pedal in (0, 127))
    assert loudness(wet, 1.5, 2) > max(0.02, 5 * loudness(dry, 1.5, 2))


def test_a_wrong_name_or_soundfont_is_refused_and_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="no name for sound"):
        A440().render(tmp_path / "a.txt")
    with pytest.raises(InputError, match="not a soundfont"):
        A440().render(tmp_path / "a.wav", soundfont=__file__)
    assert list(tmp_path.iterdir()) == []


def test_a_notebook_gets_a_picture_a_player_and_text_that_stays_text():
    page = A440()._repr_html_()
    assert 'src="data:image/png;base64,iVBOR' in page
    assert "<audio" in page
    assert "<b>" not in page


def test_the_speaker_sounds_a_key_until_it_and_the_pedal_are_up():
    speaker = Speaker()

    def after(*messages):
        for message in messages:
            speaker.send(message)
        return np.concatenate([speaker.mix(441) for _ in range(60)])

    assert not after().any()
    assert pitch(after(Message("note_on", note=69, velocity=100))) == pytest.approx(440, abs=5)
    assert (
        loudness(after(Message("control_change", control=64, value=127), Message("note_off", note=69)), 0.5, 1) > 0.005
    )
    assert loudness(after(Message("control_change", control=64, value=0)), 0.5, 1) == 0


def test_a_stray_event_long_after_the_music_and_a_tempo_of_0_do_not_stop_rendering():
    messages = [MetaMessage("set_tempo", tempo=0), Message("note_on", note=60)]
    messages += [Message("note_off", note=60, time=480), Message("control_change", time=2**27)]
    assert len(render(MidiFile(tracks=[MidiTrack(messages)]))) == pytest.approx(2 * SAMPLE_RATE, rel=0.05)
