"""Volume, pan and reverb for each track, and a GS drum kit. The token formats hold none of them."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from mido import Message

from midilm.music.instruments import INSTRUMENTS
from midilm.music.patterns import find_patterns
from midilm.music.piece import DRUMS, Piece

VOLUME_CONTROL = 7
PAN_CONTROL = 10
REVERB_CONTROL = 91
CENTER_PAN = 64

_FAMILY_SIZE = 8

# Median (volume, reverb) of each General MIDI family, over the tracks that set them in 852 Lakh band songs.
_FAMILY_LEVELS = (
    (100, 60),  # piano
    (100, 80),  # chromatic percussion
    (101, 70),  # organ
    (100, 70),  # guitar
    (105, 20),  # bass
    (101, 70),  # strings
    (100, 80),  # ensemble
    (100, 80),  # brass
    (104, 80),  # reed
    (100, 75),  # pipe
    (100, 70),  # synth lead
    (100, 70),  # synth pad
    (96, 80),  # synth effects
    (100, 64),  # ethnic
    (100, 84),  # percussive
    (100, 95),  # sound effects
    (110, 60),  # drums
)

# The median distance from the centre of the most widely panned families in those songs.
_MAX_PAN_OFFSET = 20

_ACOUSTIC_BASS = 32
_ELECTRIC_BASSES = {33, 34, 35, 36, 37}
_SYNTH_BASSES = {38, 39}
_GUITARS = set(range(24, 32))
_OVERDRIVEN_GUITAR = 29
_DISTORTION_GUITAR = 30
_HORNS = set(range(56, 68))
_ORCHESTRAL_PROGRAMS = {*range(40, 50), *range(56, 62), *range(68, 74)}


class DrumKit(IntEnum):
    """GS kits by their program on channel 10. A player without a kit uses the standard one."""

    STANDARD = 0
    ROOM = 8
    POWER = 16
    ELECTRONIC = 24
    TR_808 = 25
    JAZZ = 32
    BRUSH = 40
    ORCHESTRA = 48


# Keys on which a kit has a different instrument than the standard kit.
_REASSIGNED_PITCHES = {
    DrumKit.ELECTRONIC: {52},  # reverse cymbal
    DrumKit.BRUSH: {39, 40},  # brush slap and swirl
    DrumKit.ORCHESTRA: {*range(27, 31), 39, *range(41, 54), 59},  # hi-hats, castanets, timpani, concert cymbal
}


def choose_drum_kit(piece: Piece) -> DrumKit:
    """Return the first kit that suits the instruments and patterns of `piece` and has every drum that it plays."""
    programs = {piece.programs[track] for track in np.unique(piece.notes["track"]).tolist()} - {DRUMS}
    patterns = set(find_patterns(piece))
    is_jazz = _ACOUSTIC_BASS in programs and bool(patterns & {"swing", "walking bass", "ride"})
    is_dance = "four on the floor" in patterns
    is_synthetic = bool(programs & _SYNTH_BASSES) and (is_dance or not programs & _GUITARS)
    is_rock = bool(programs & _ELECTRIC_BASSES) and "backbeat" in patterns

    matches = {
        DrumKit.BRUSH: is_jazz and not programs & _HORNS,
        DrumKit.JAZZ: is_jazz,
        DrumKit.ELECTRONIC: is_synthetic and is_dance and "open hats" in patterns,
        DrumKit.TR_808: is_synthetic,
        DrumKit.POWER: _DISTORTION_GUITAR in programs or "power chords" in patterns,
        DrumKit.ROOM: is_rock and _OVERDRIVEN_GUITAR in programs,
        DrumKit.ORCHESTRA: bool(programs) and programs <= _ORCHESTRAL_PROGRAMS,
    }
    drum_pitches = set(piece.notes["pitch"][~piece.pitched].tolist())
    playable_kits = (kit for kit in matches if drum_pitches.isdisjoint(_REASSIGNED_PITCHES.get(kit, ())))
    return next((kit for kit in playable_kits if matches[kit]), DrumKit.STANDARD)


def _compute_pan(programs: Sequence[int], track: int) -> int:
    """Spread the tracks of one family evenly from left to right. A single track, basses and drums are centred."""
    family = programs[track] // _FAMILY_SIZE
    family_tracks = [index for index, program in enumerate(programs) if program // _FAMILY_SIZE == family]
    if len(family_tracks) == 1 or INSTRUMENTS[family * _FAMILY_SIZE].role in ("bass", "drums"):
        return CENTER_PAN
    position = 2 * family_tracks.index(track) / (len(family_tracks) - 1) - 1
    return CENTER_PAN + round(position * _MAX_PAN_OFFSET)


def create_setup_messages(piece: Piece, track: int, channel: int) -> list[Message]:
    """Return the program change (for drums, the kit), volume, pan and reverb of `track` on `channel`."""
    program = piece.programs[track]
    volume, reverb = _FAMILY_LEVELS[program // _FAMILY_SIZE]
    controls = {VOLUME_CONTROL: volume, PAN_CONTROL: _compute_pan(piece.programs, track), REVERB_CONTROL: reverb}
    return [
        Message(
            "program_change", channel=channel, program=int(choose_drum_kit(piece)) if program == DRUMS else program
        ),
        *(
            Message("control_change", channel=channel, control=control, value=value)
            for control, value in controls.items()
        ),
    ]
