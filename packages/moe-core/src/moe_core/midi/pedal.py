"""The sustain pedal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

SUSTAIN_CONTROL = 64
PRESSED_FROM = 64

Times = NDArray[Any]


def pedal_presses(tracks: Sequence[Any], end: float) -> tuple[Times, Times]:
    """When a pedal that these symusic tracks share goes down, and when it comes up: at `end`, if it never does."""
    # Tracks on one channel have the same pedal events, which count once.
    timelines = {}
    for track in tracks:
        controls = track.controls.numpy()
        is_pedal = controls["number"] == SUSTAIN_CONTROL
        times = controls["time"][is_pedal]
        values = controls["value"][is_pedal]
        timelines[times.tobytes(), values.tobytes()] = times, values
    times, values = map(np.concatenate, zip(*timelines.values(), strict=True))
    order = times.argsort(kind="stable")

    changes = times[order][np.diff(values[order] >= PRESSED_FROM, prepend=False)]
    if len(changes) % 2:
        changes = np.append(changes, max(end, changes[-1]))
    return changes[::2], changes[1::2]
