"""Conversion of volume, expression and the sustain pedal, which no token format has, into properties of the notes."""

from typing import Any

import numpy as np
import symusic

from midilm.music.piece import Array
from moe_core.midi.pedal import SUSTAIN_CONTROL, pedal_presses

# The General MIDI defaults of volume (7) and expression (11), at which the gain is 1.
_DEFAULT_CONTROL_VALUES = {7: 100, 11: 127}
_MIN_CONTROL_GAIN = 0.5
_MIN_VELOCITY = 16
_MAX_PEDAL_QUARTERS = 4


def _compute_gain(onset_ticks: Array, controls: dict[str, Array], ticks_per_quarter: int) -> float:
    """Return a track's gain, from the median volume and expression at its notes."""
    gain = 1.0
    for number, default_value in _DEFAULT_CONTROL_VALUES.items():
        is_control = controls["number"] == number
        if is_control.any():
            # A swell starts from zero at the onset, so it is read a sixteenth note later.
            indices = controls["time"][is_control].searchsorted(onset_ticks + ticks_per_quarter // 4, "right") - 1
            values = controls["value"][is_control][np.maximum(indices, 0)]
            gain *= max(_MIN_CONTROL_GAIN, float(np.median(values)) / default_value)
    return gain


def _compute_pedal_extensions(score: Any, track: Any, end_ticks: Array) -> Array:
    """Return for how many ticks the pedal holds each note of `track` after its end."""
    press_ticks, release_ticks = pedal_presses([track], score.end())
    if not len(press_ticks):
        return np.zeros_like(end_ticks)
    indices = press_ticks.searchsorted(end_ticks, "right") - 1
    extensions = (release_ticks[indices] - end_ticks) * (indices >= 0)
    return extensions.clip(0, _MAX_PEDAL_QUARTERS * score.ticks_per_quarter)


def apply_controllers(score: Any, relative_gain: bool) -> bool:
    """Scale velocities by each track's gain, and extend notes that the pedal holds. Return whether it held any.

    Args:
        score: A symusic score in ticks, which is changed in place.
        relative_gain: Divide by the gain of the loudest track, so that no velocity clips and a solo keeps its own.
            No velocity is then lowered below 16. Otherwise all are limited to 16 to 127 in tracks with controllers.
    """
    tracks = [(track, track.notes.numpy(), track.controls.numpy()) for track in score.tracks if track.note_num()]
    gains = [_compute_gain(notes["time"], controls, score.ticks_per_quarter) for _, notes, controls in tracks]
    reference_gain = max(gains, default=1.0) if relative_gain else 1.0

    has_held_notes = False
    for (track, notes, controls), gain in zip(tracks, gains, strict=True):
        if gain == reference_gain and not len(controls["time"]):
            continue

        velocities = notes["velocity"]
        min_velocities = np.minimum(velocities, _MIN_VELOCITY) if relative_gain else _MIN_VELOCITY
        notes["velocity"] = (velocities * (gain / reference_gain)).clip(min_velocities, 127).astype(velocities.dtype)
        if not track.is_drum and (controls["number"] == SUSTAIN_CONTROL).any():
            extensions = _compute_pedal_extensions(score, track, notes["time"] + notes["duration"])
            notes["duration"] = (notes["duration"] + extensions).astype(notes["duration"].dtype)
            has_held_notes |= bool(extensions.any())
        track.notes = symusic.Note.from_numpy(**notes)
    return has_held_notes
