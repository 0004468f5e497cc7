"""Leanings in a new piece's first bars, in logits. These set a texture that the rest takes up."""

from collections.abc import Sequence

import numpy as np

from midilm.composing.voices import Voice
from midilm.music.piece import STEPS_PER_QUARTER, Array

BARS = 4

# A small model sets a thin texture. So each doubling of a note's length past a 16th costs this much, and a chordal
# part gains for each further note of a chord, until that is full. Beside more than one other part,
# bass and drums aside, the texture is full without that.
_LINGERING, _BRIEF = 0.55, STEPS_PER_QUARTER // 4
_FULLER, _FULL = 0.5, 4

# For a line's second note at once, in more than a duo.
_DOUBLE_STOP, _DUO = 1.5, 2

# For each semitone that a part starts a bar out of its place: a bass above the C under middle C, an accompanist above
# the A there, or a tune below the E over it. Pianos play a tune over their own bass.
_OUT_OF_PLACE, _LOW_C, _LOW_A, _TUNE, _FIFTH = 0.5, 48, 57, 64, 7
_PIANOS, _MELODIC = range(8), {"line", "wind"}
_PITCHES = np.arange(128)


def duration_bias(voices: Sequence[Voice], durations: Array, current: int) -> Array:
    """Many parts fill a texture sooner than one, so the cost is divided by the root of their number."""
    doublings = np.log2(durations.clip(_BRIEF) / max(_BRIEF, current or STEPS_PER_QUARTER))
    return -_LINGERING * doublings / len(voices) ** 0.5


def chord_bias(voices: Sequence[Voice], track: int, size: int) -> float:
    if voices[track].role == "chords":
        return _FULLER * (size < _FULL and sum(not voice.keeps_time for voice in voices) <= _DUO)
    return -_DOUBLE_STOP * (voices[track].role == "line" and len(voices) > _DUO)


def _takes_the_tune(voices: Sequence[Voice], track: int) -> bool:
    """Whether a chordal part is asked to, or is the last of several in a band that has nobody else for it."""
    if any(voice.leads for voice in voices):
        return voices[track].leads
    roles = [voice.role for voice in voices]
    nimble = [each for each, voice in enumerate(voices) if voice.role == "chords" and not voice.sustains]
    return "bass" in roles and _MELODIC.isdisjoint(roles) and roles.count("chords") > 1 and nimble[-1:] == [track]


def lowest_bias(voices: Sequence[Voice], track: int) -> Array | float:
    """Harmony is written before the melody. If it starts high, the model takes it for the tune, and writes two."""
    voice, others = voices[track], [*voices[:track], *voices[track + 1 :]]
    if voice.role == "bass":
        return _under(_LOW_C) if others and not voice.leads else 0.0
    if voice.role in _MELODIC:
        is_backing = not voice.leads and any(other.leads for other in others)
        return _under(max(_LOW_A, voice.lowest + _FIFTH)) if is_backing else 0.0
    if voice.role != "chords" or voice.lowest > _LOW_C or not others:
        return 0.0
    if _takes_the_tune(voices, track):
        return 0.0 if voice.program in _PIANOS else -_OUT_OF_PLACE * (_TUNE - _PITCHES).clip(0)
    return _under(_LOW_A) if any(other.role in _MELODIC or other.leads for other in others) else 0.0


def _under(pitch: int) -> Array:
    return -_OUT_OF_PLACE * (_PITCHES - pitch).clip(0)
