from itertools import count
from random import Random

import pytest

from midilm.composing.plan import Plan
from midilm.composing.silences import Silence
from midilm.music.keys import Key
from midilm.music.piece import Meter


def longest_rest(song):
    """In seconds, of the pitched notes as mido plays them."""
    now, since, longest, down = 0, 0, 0, 0
    for message in song.to_midi():
        now += message.time
        if message.type in ("note_on", "note_off") and message.channel != 9:
            longest = longest if down else max(longest, now - since)
            down, since = down + (1 if message.type == "note_on" and message.velocity else -1), now
    return longest


@pytest.mark.parametrize("seed", range(20))
def test_the_deadline_is_where_a_rest_would_pass_four_seconds(seed):
    """A flute plays as it likes, and a clarinet only when it must. A step is 1/24 s, and a bar has 288."""
    random, sounding = Random(seed), [{-1}, set()]
    silence = Silence(Plan(Key.on(0, False), Meter(12, 4), 60, (73, 71, 128), 8))

    def play(track, line, offset):
        duration = random.choice([1, 30, 200])
        silence.heard(track, offset, duration, random.randrange(60, 72))
        sounding[track] = {step for step in sounding[track] if step < line + offset}
        sounding[track].update(range(line + offset, line + offset + duration))

    def first_too_late(line):
        both = sounding[0] | sounding[1]
        return next(step for step in count(line) if both.isdisjoint(range(step - 96, step + 1))) - line

    for line in range(0, 8 * 288, 288):
        for offset in sorted(random.sample(range(288), random.randrange(4))):
            play(0, line, offset)
        while (deadline := silence.deadline(1)) < 288:
            assert deadline == first_too_late(line)
            play(1, line, deadline)
        assert first_too_late(line) >= 288
        silence.end_bar()


@pytest.mark.parametrize("players", ["piano", "flute,drums"])
def test_very_slow_music_rests_for_four_seconds_at_most(starter, monkeypatch, players):
    def rests():
        songs = starter.generate(["sparse, hesitant music"] * 8, instruments=players, tempo=20, bars=6, seed=0)
        return max(map(longest_rest, songs))

    assert rests() < 4.01
    monkeypatch.setattr("midilm.composing.silences._LONGEST_SECONDS", 1000)
    assert rests() > 4.01


@pytest.mark.parametrize("texture", [{"grid": "1/2"}, {"density": "1"}, {"grid": "1/8t", "density": "sparse"}])
def test_a_given_texture_wins_over_the_limit_on_rests(starter, texture):
    steps = {"1/2": 48, "1/8t": 8, None: 1}[texture.get("grid")]
    most = {"1": 1, "sparse": 3, None: 2}[texture.get("density")]
    for song in starter.generate(["a flute"] * 4, tempo=20, meter="4/4", bars=6, seed=0, **texture):
        starts = song.piece.notes["start"]
        assert not (starts % steps).any()
        assert max((starts // 96 == bar).sum() for bar in range(6)) <= most
