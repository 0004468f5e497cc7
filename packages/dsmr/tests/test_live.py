"""Live play on a made-up clock, and through a made-up MIDI system."""

import signal
import sys
from collections import deque
from types import SimpleNamespace

import mido
import numpy as np
import pytest
import torch
from recitals import presses, recital, timed

import dsmr
from dsmr.live.accompanying import Accompanist
from dsmr.live.context import Context
from dsmr.live.part import Part
from dsmr.live.ports import choose_port
from dsmr.live.responding import Responder
from dsmr.live.session import Session, Wiring
from dsmr.live.starting import LiveOptions
from dsmr.tokens.decoding import decode
from dsmr.tokens.vocabulary import BOS, PLAYER_ON, WAIT
from moe_core.decoding import Sampler


class Stage:
    """A clock, a player who follows a script, and an instrument that may echo. Each look at the input takes 1 ms."""

    def __init__(self, script, until=0, echoes=False):
        self.now, self.script, self.sent = 0.0, deque(sorted(script, key=lambda each: each[0])), []
        self.until, self.echoes, self.returning = until, echoes, deque()

    @property
    def is_finished(self):
        return not self.script and self.now >= self.until

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        pass

    def receive(self, now):
        self.now += 0.001
        for waiting in (self.script, self.returning):
            while waiting and waiting[0][0] <= now:
                yield waiting.popleft()

    def send(self, message):
        self.sent.append((self.now, message))
        if self.echoes:
            self.returning.append((self.now + 0.005, message))

    def onsets(self):
        return [start for start, *_ in presses(self.sent)[0]]


def phrase(start, keys, gap=0.25):
    ons = [(start + gap * index, mido.Message("note_on", note=key, velocity=71)) for index, key in enumerate(keys)]
    return ons + [(second + 0.8 * gap, message.copy(velocity=0)) for second, message in ons]


def control(second, number, value):
    return second, mido.Message("control_change", control=number, value=value)


@pytest.fixture(scope="module", params=["tiny", "selective", "starter"])
def model(request, tiny):
    options = {"cached_share": 0.7} if request.param == "selective" else {}
    return dsmr.load("starter" if request.param == "starter" else tiny, dtype="float32", **options).model


class Eager(Sampler):
    """Makes an untrained model busy: it prefers short waits, and seldom expects the player."""

    def draw(self, scores):
        scores[WAIT[:15]] += 4
        scores[PLAYER_ON] -= 2
        return super().draw(scores)


def session_of(model, stage, mode="respond", pause=1.0, reply=3.0):
    part = Part(Context(model, [BOS]), Sampler(0) if model.config.num_hidden_layers > 3 else Eager(0))
    partner = Responder(part, pause, reply) if mode == "respond" else Accompanist(part)
    return Session(partner, Wiring(stage, stage, stage, channel=2, turn_control=67))


def played(model, stage, *options, **more):
    session = session_of(model, stage, *options, **more)
    session.run()
    return session


TUNE = [72, 74, 76, 77, 79, 77, 76, 74]


def test_it_answers_after_the_pause_for_the_replys_length_and_on_its_channel(model):
    stage = Stage(phrase(1, TUNE), until=10)
    session = played(model, stage)

    assert stage.onsets()[0] == pytest.approx(2.95 + 1, abs=0.05)
    assert stage.onsets()[-1] <= stage.onsets()[0] + 3.01
    assert stage.sent[-1][0] < 8
    assert {message.channel for _, message in stage.sent} == {2}
    assert session.partner.latencies == pytest.approx([stage.onsets()[0] - 3.95], abs=0.003)


def test_a_held_key_is_no_pause_and_only_the_turn_pedal_ends_that_turn(model):
    held = [(1, mido.Message("note_on", note=60, velocity=50)), (9, mido.Message("note_off", note=60))]
    stage = Stage([*held, control(2, 64, 127), control(3, 64, 0), control(5, 67, 127), control(5.2, 67, 0)])
    played(model, stage)
    assert stage.onsets()[0] == pytest.approx(5, abs=0.05)


def test_the_player_can_break_in(model):
    stage = Stage(phrase(0, TUNE) + phrase(4, TUNE), until=7)
    played(model, stage, reply=10)
    before = [each for each in stage.sent if each[0] < 4.01]

    assert presses(before)[0]
    assert stage.sent[len(before)][0] == pytest.approx(6.95, abs=0.05)


@pytest.mark.parametrize("mode", ["respond", "accompany"])
def test_its_own_notes_echoed_back_change_nothing(model, mode):
    jitter = [control(second + wait, 64, value) for second in (0, 1.1, 9) for wait, value in ((0, 70), (0.003, 60))]
    script = phrase(0, TUNE) + phrase(8, TUNE) + jitter
    plain, echoing = Stage(script, 11), Stage(script, 11, echoes=True)
    sessions = [played(model, stage, mode) for stage in (plain, echoing)]

    assert plain.sent == echoing.sent != []
    assert sessions[0].heard == sessions[1].heard


@pytest.mark.parametrize("echoes", [False, True])
def test_the_players_pedal_and_held_key_are_never_taken_for_echoes(model, echoes):
    rehearsal = Stage(phrase(0, TUNE), until=6)
    played(model, rehearsal)
    start, _, key, _ = max(presses(rehearsal.sent)[0], key=lambda note: note[1] - note[0])

    # The player breaks in on a key that the model holds, and pedals just after the model has lifted its own.
    held = [(start + 0.02, mido.Message("note_on", note=key, velocity=71)), (9, mido.Message("note_off", note=key))]
    pedal = [control(start + 0.1, 64, 127), control(start + 0.2, 64, 0)]
    notes, changes = presses(played(model, Stage(phrase(0, TUNE) + held + pedal, echoes=echoes)).heard)
    assert (notes[-1][1], changes) == (9, [start + 0.1, start + 0.2])


@pytest.mark.parametrize("mode", ["respond", "accompany"])
def test_the_model_remembers_just_what_was_played_however_often_it_replanned(model, mode):
    stage = Stage([each for each in timed(recital(2, notes=80)) if not each[1].is_meta])
    session = played(model, stage, mode, pause=0.1)
    context = session.partner.part.context
    while context.is_behind:
        context.read_on()

    heard, own = presses(session.heard)[0], presses(stage.sent)[0]
    remembered = decode(context.tokens)
    assert len(own) > 5
    assert sorted(remembered["key"][remembered["key"] < 128]) == sorted(key for _, _, key, _ in heard + own)
    with torch.no_grad():
        expected = model(torch.tensor([context.tokens], device=model.device)).logits[0, -1]
    assert context.logits == pytest.approx(expected.cpu().numpy(), abs=2e-3)


@pytest.mark.parametrize(("shift", "side"), [(0, -1), (-36, 1)])
def test_it_accompanies_in_the_free_register_on_time_and_stops_when_the_player_does(model, shift, side):
    stage = Stage(phrase(1, [key + shift for key in TUNE * 8]))
    session = played(model, stage, "accompany")
    notes = np.array(presses(stage.sent)[0])

    assert len(notes) > 5
    assert (side * (notes[:, 2] - 72 - shift) > 0).all()
    assert 1 <= notes[:, 0].min() < notes[:, 1].max() < 19.6
    assert max(session.delays) < 0.1
    assert (notes[:, 1] - notes[:, 0]).max() < 7.1


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_nothing_is_left_down_after_a_failure_and_the_duet_is_kept(model, failure):
    stage = Stage([control(0, 64, 127), *phrase(1, TUNE * 8)])
    session = session_of(model, stage, "accompany")

    def fail_on_a_press():
        if any(message.type == "note_on" for _, message in stage.sent):
            raise failure

    with pytest.raises(failure):
        session.run(fail_on_a_press)

    assert [len(each) for each in presses(stage.sent)] == [1, 2]
    recording = session.recording()
    assert [track.name for track in recording.to_score().tracks] == ["Player", "dsmr"]
    assert presses(timed(mido.MidiFile(ticks_per_beat=500, tracks=recording.to_midi().tracks[:1])))[0]


@pytest.fixture
def midi_system(monkeypatch):
    """A keyboard that plays one note as soon as it is opened, and a synthesizer that asks to stop at its first."""
    system = SimpleNamespace(names=["Midi Through 14:0", "Digital Piano 20:0"], opened=[], sent=[])

    class Input(mido.ports.BaseInput):
        def _open(self, callback, virtual=False, **_):
            system.opened.append((self.name, virtual))
            for kind in ("clock", "note_on", "note_off"):
                callback(mido.Message(kind))

    class Output(mido.ports.BaseOutput):
        def _open(self, virtual=False, **_):
            system.opened.append((self.name, virtual))

        def _send(self, message):
            system.sent.append((0, message))
            if message.type == "note_on" and sum(each.type == "note_on" for _, each in system.sent) == 1:
                signal.raise_signal(signal.SIGINT)

    def get_devices(**_):
        return [{"name": name, "is_input": True, "is_output": True} for name in system.names]

    monkeypatch.setitem(sys.modules, "made_up", SimpleNamespace(Input=Input, Output=Output, get_devices=get_devices))
    mido.set_backend("made_up")
    yield system
    mido.set_backend()


def test_a_duet_through_ports_ends_on_ctrl_c_and_is_recorded(tiny, midi_system, tmp_path):
    duet = dsmr.load(tiny).live(output="virtual", pause=0.05, record=tmp_path / "duet", seed=0)
    assert midi_system.opened == [("Digital Piano 20:0", False), ("dsmr", True)]
    assert len(presses(midi_system.sent)[0]) == duet.facts["model_notes"] > 0
    assert len(presses(timed(mido.MidiFile(tmp_path / "duet.mid")))[0]) == 1 + duet.facts["model_notes"]


def test_ports_are_found_by_part_of_their_name_and_doubt_is_refused(midi_system):
    midi_system.names.append("Stage Piano 24:0")
    assert choose_port("input", "STAGE") == "Stage Piano 24:0"
    for wanted in (None, "piano", "organ"):
        with pytest.raises(dsmr.InputError, match="Digital Piano 20:0; Stage Piano 24:0"):
            choose_port("input", wanted)

    del midi_system.names[1:]
    assert choose_port("output", None) == "virtual"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"turn_pedal": "Sustain"}, "cannot end a turn"),
        ({"turn_pedal": 64}, "cannot end a turn"),
        ({"turn_pedal": "none", "pause": 0}, "never end"),
        ({"channel": 17}, "from 1 to 16"),
        ({"record": f"{__file__}/duet.mid"}, "cannot be written"),
        ({"mode": "duet"}, "respond or accompany"),
        ({"replay": "a.mid", "input": "piano"}, "either"),
    ],
)
def test_options_that_cannot_work_are_refused(options, reason):
    with pytest.raises(dsmr.InputError, match=reason):
        LiveOptions(**options)
