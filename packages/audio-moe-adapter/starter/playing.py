"""Notes and short phrases of the starter's instruments, played by a General MIDI soundfont."""

from pathlib import Path

import numpy as np
from mido import Message, MidiFile, MidiTrack

from audio_moe_adapter.sound import Samples, resample
from moe_core.midi.rendering import SAMPLE_RATE, render

# The programs, counted from 0, and the lowest and highest key. General MIDI has no tabla.
INSTRUMENTS = {
    "acoustic guitar": ([25], 40, 76),
    "bassoon": ([70], 34, 72),
    "cello": ([42], 36, 76),
    "clarinet": ([71], 50, 89),
    "double bass": ([32, 43], 28, 57),
    "electric bass": ([33, 34], 28, 60),
    "electric guitar": ([26, 27], 40, 81),
    "electric piano": ([2, 4], 36, 88),
    "flute": ([73], 60, 96),
    "french horn": ([60], 36, 77),
    "glockenspiel": ([9], 79, 108),
    "harmonium": ([20], 40, 79),
    "harp": ([46], 28, 98),
    "harpsichord": ([6], 29, 89),
    "nylon guitar": ([24], 40, 79),
    "organ": ([19], 28, 88),
    "piano": ([0, 1], 24, 103),
    "saxophone": ([65, 66], 46, 81),
    "trombone": ([57], 36, 72),
    "trumpet": ([56], 54, 84),
    "tuba": ([58], 28, 60),
    "vibraphone": ([11], 53, 89),
    "violin": ([40], 55, 96),
    "xylophone": ([13], 65, 105),
}

_PHRASE_SHARE = 0.45
_SHORTEST_MS, _LONGEST_MS = 800, 3000
_RELEASE_MS = 200
_SLOT_MS = 4000

# In steps of 16-bit sound.
_FAINTEST = 30


def _notes(lowest: int, highest: int, length_ms: int, rng: np.random.Generator) -> list[Message]:
    """One held note, or a few that wander from it. A tick is a millisecond."""
    count = int(rng.integers(2, 10)) if rng.random() < _PHRASE_SHARE else 1
    keys = (rng.integers(lowest, highest + 1) + rng.integers(-4, 5, count).cumsum()).clip(lowest, highest)

    messages = []
    for key in keys.tolist():
        messages.append(Message("note_on", note=key, velocity=int(rng.integers(50, 128))))
        messages.append(Message("note_off", note=key, time=length_ms // count))
    return messages


def play(soundfont: Path, instrument: str, count: int, rng: np.random.Generator) -> list[Samples]:
    """`count` clips, less those on keys that have no sample. They are one piece, as a soundfont is slow to load."""
    programs, lowest, highest = INSTRUMENTS[instrument]
    lengths_ms = rng.integers(_SHORTEST_MS, _LONGEST_MS, count).tolist()

    # Without reverb, and with all sound cut off at the end of its slot, no clip rings into the next.
    track = MidiTrack([Message("control_change", control=91, value=0)])
    for length_ms in lengths_ms:
        notes = _notes(lowest, highest, length_ms, rng)
        track += [Message("program_change", program=int(rng.choice(programs))), *notes]
        track.append(Message("control_change", control=120, time=_SLOT_MS - sum(each.time for each in notes)))

    sound = render(MidiFile(ticks_per_beat=500, tracks=[track]), soundfont).mean(1, dtype=np.float32)
    per_ms = SAMPLE_RATE // 1000
    slots = sound[: count * _SLOT_MS * per_ms].reshape(count, -1)
    clips = (slot[: (length_ms + _RELEASE_MS) * per_ms] for slot, length_ms in zip(slots, lengths_ms, strict=True))
    return [resample(clip, SAMPLE_RATE) for clip in clips if np.abs(clip).max() > _FAINTEST]
