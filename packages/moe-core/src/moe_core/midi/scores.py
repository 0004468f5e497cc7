"""An arrangement as a symusic score."""

from typing import Any

import numpy as np
from symusic import ControlChange, KeySignature, Note, PitchBend, Score, Tempo, TextMeta, TimeSignature, Track

from moe_core.midi import controls as cc
from moe_core.midi.events import Array
from moe_core.midi.notes import MAX_TICK
from moe_core.midi.parts import DRUMS, Arrangement, Part
from moe_core.midi.system import LYRIC, MARKER, decode_text


def expand_resets(controls: Array) -> Array:
    """Return `controls` with each reset as changes of the controls that it affects."""
    numbers = controls["number"]
    if not ((numbers == cc.RESET_CONTROLLERS) | (numbers == cc.SYSTEM_RESET)).any():
        return controls
    used_numbers = set(numbers.tolist())
    reset_numbers = used_numbers & {cc.VOLUME, cc.MASTER_VOLUME, cc.PAN, *cc.RESET_BY_CONTROLLER_RESET}
    expanded = np.concatenate(
        [
            cc.select_controls(controls, used_numbers - reset_numbers),
            *(cc.get_changes(controls, number) for number in sorted(reset_numbers)),
        ]
    )
    return expanded[np.lexsort((expanded["row"], expanded["tick"]))]


def _create_track(part: Part) -> Any:
    track: Any = Track(part.track_name, part.program % DRUMS, part.program == DRUMS)
    notes = part.notes
    track.notes = Note.from_numpy(
        np.ascontiguousarray(notes["start"]),
        notes["end"] - notes["start"],
        notes["pitch"].astype(np.int8),
        notes["velocity"].astype(np.int8),
    )

    controls = expand_resets(part.controls)
    ticks = controls["tick"].astype(np.int32)
    numbers = controls["number"].astype(np.uint8)
    if (is_controller := numbers < cc.PROGRAM).any():
        values = controls["value"][is_controller].astype(np.uint8)
        track.controls = ControlChange.from_numpy(ticks[is_controller], numbers[is_controller], values)
    if (is_bend := numbers == cc.BEND).any():
        track.pitch_bends = PitchBend.from_numpy(ticks[is_bend], controls["value"][is_bend].astype(np.int32))
    return track


def create_score(arrangement: Arrangement) -> Any:
    """Return a score in ticks with one track for each part, at the pitches that sound."""
    system = arrangement.system
    score: Any = Score(arrangement.table.ticks_per_quarter)
    for part in arrangement.parts:
        score.tracks.append(_create_track(part))
    tempos = np.array([event for event in system.tempos if event[0] < MAX_TICK], np.int32).reshape(-1, 2)
    score.tempos = Tempo.from_numpy(*np.ascontiguousarray(tempos.T))
    score.time_signatures = [TimeSignature(*event) for event in system.time_signatures if event[0] < MAX_TICK]
    score.key_signatures = [
        KeySignature(tick, sharps, int(is_minor)) for tick, sharps, is_minor in system.key_signatures if tick < MAX_TICK
    ]
    score.markers = [TextMeta(*event) for event in system.get_texts(MARKER) if event[0] < MAX_TICK]

    track_indices = {part.track: index for index, part in reversed(list(enumerate(arrangement.parts)))}
    for event in system.meta_events[LYRIC]:
        if arrangement.parts and event.tick < MAX_TICK:
            lyrics = score.tracks[track_indices.get(event.track, 0)].lyrics
            lyrics.append(TextMeta(event.tick, decode_text(event.payload)))
    return score
