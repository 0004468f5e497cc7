"""A channel's state over time: controllers, programs, bends, drum mode and tuning, as one array of controls."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from moe_core.midi.events import Array
from moe_core.midi.pedal import PRESSED_FROM, SUSTAIN_CONTROL

# `row` is the event's row in the event table. `number` is a controller's, or one of those from 128 below.
CONTROL = np.dtype([(name, np.int64) for name in ("tick", "row", "track", "number", "value")])

BANK = 0
MODULATION = 1
VOLUME = 7
PAN = 10
EXPRESSION = 11
FINE_BANK = 32
PORTAMENTO = 65
SOSTENUTO = 66
SOFT_PEDAL = 67
ALL_SOUND_OFF = 120
RESET_CONTROLLERS = 121
ALL_NOTES_OFF = 123
MONO_MODE = 126
POLY_MODE = 127

PROGRAM = 128
BEND = 129  # from -8192 to 8191
RHYTHM_MODE = 130
SYSTEM_RESET = 131
MPE_MEMBER_COUNT = 132

# In semitones, with 64 for none.
COARSE_TUNING = 133
KEY_SHIFT = 134
MASTER_SHIFT = 135
TRANSPOSITIONS = (COARSE_TUNING, KEY_SHIFT, MASTER_SHIFT)

MASTER_VOLUME = 136

# These reach every channel of a port.
GLOBAL_CONTROLS = (SYSTEM_RESET, MASTER_SHIFT, MASTER_VOLUME)

DATA_ENTRY = 6
RPN_LSB = 100
RPN_MSB = 101
_NRPN_CONTROLS = (98, 99)
_REGISTERED_PARAMETERS = {(0, 2): COARSE_TUNING, (0, 6): MPE_MEMBER_COUNT}

# Every mode message from All Notes Off up also ends the notes.
NOTE_ENDING_CONTROLS = (ALL_SOUND_OFF, *range(ALL_NOTES_OFF, 128))

# What Reset All Controllers restores. It leaves volume, pan, program and tuning.
RESET_BY_CONTROLLER_RESET = (MODULATION, EXPRESSION, SUSTAIN_CONTROL, PORTAMENTO, SOSTENUTO, SOFT_PEDAL, BEND)

_DEFAULT_VALUES = {VOLUME: 100, PAN: 64, EXPRESSION: 127, MASTER_VOLUME: 127, **dict.fromkeys(TRANSPOSITIONS, 64)}
_MIN_PEDAL_RANGE = 16

_GM2_DRUM_BANK = 120
_GM2_MELODIC_BANK = 121
_XG_DRUM_BANKS = (126, 127)


def get_default_value(number: int) -> int:
    return _DEFAULT_VALUES.get(number, 0)


@lru_cache
def _create_mask(numbers: tuple[int, ...]) -> Array:
    mask = np.zeros(MASTER_VOLUME + 1, bool)
    mask[list(numbers)] = True
    return mask


def select_controls(controls: Array, numbers: Collection[int]) -> Array:
    return controls.compress(_create_mask(tuple(numbers)).take(controls["number"]))


def get_changes(controls: Array, number: int) -> Array:
    """Return the controls that set `number`, with each reset of it as a change to its default value."""
    resets = (SYSTEM_RESET, RESET_CONTROLLERS) if number in RESET_BY_CONTROLLER_RESET else (SYSTEM_RESET,)
    changes = select_controls(controls, (number, *resets))
    changes["value"][changes["number"] != number] = get_default_value(number)
    changes["number"] = number
    return changes


def get_values_at(controls: Array, number: int, ticks: Array) -> Array:
    """Return the value of `number` after all events up to each of `ticks`."""
    changes = get_changes(controls, number)
    return np.append(get_default_value(number), changes["value"])[changes["tick"].searchsorted(ticks, "right")]


def decode_registered_parameters(controls: Array) -> None:
    """In one channel's `controls`, renumber each data entry that sets the coarse tuning or an MPE zone."""
    numbers = controls["number"]
    indices = np.isin(numbers, (DATA_ENTRY, RPN_LSB, RPN_MSB, *_NRPN_CONTROLS, RESET_CONTROLLERS)).nonzero()[0]
    selection = {RPN_MSB: 127, RPN_LSB: 127}
    is_registered = False
    for index, (*_, number, value) in zip(indices.tolist(), controls[indices].tolist(), strict=True):
        if number in selection:
            selection[number] = value
            is_registered = True
        elif number != DATA_ENTRY:
            is_registered = False
        elif is_registered:
            numbers[index] = _REGISTERED_PARAMETERS.get((selection[RPN_MSB], selection[RPN_LSB]), DATA_ENTRY)


def normalize_pedal(controls: Array) -> None:
    """In one channel's `controls`, shift the sustain values so that the middle of their range is PRESSED_FROM."""
    is_pedal = controls["number"] == SUSTAIN_CONTROL
    values = controls["value"][is_pedal]
    if not len(values) or values.min() == values.max():
        return

    # A pedal that never falls to half of its maximum rests above 0.
    min_value = values.min() if 2 * values.min() >= values.max() else 0
    if values.max() - min_value >= _MIN_PEDAL_RANGE:
        shift = PRESSED_FROM - (min_value + values.max() + 1) // 2
        controls["value"][is_pedal] = np.where(values > 0, np.minimum(values + shift, 127), 0)


def find_program_changes(controls: Array, is_drum_channel: bool, standards: Collection[str]) -> Array:
    """Return the controls that change the instrument, with the program as `value`, plus 128 for a drum kit.

    A bank takes effect at the next program change. Bank 127 has drum kits in XG but melodic sounds in GS, so
    `standards` decides. Without either, only its program 0, the standard kit, counts as drums.
    """
    changes = select_controls(controls, (BANK, PROGRAM, RHYTHM_MODE, SYSTEM_RESET))
    is_xg = "XG" in standards
    bank = None
    program = 0
    is_drums = is_drum_channel
    has_rhythm_mode = False
    values = []
    for *_, number, value in changes.tolist():
        if number == BANK:
            bank = value
        elif number == RHYTHM_MODE:
            is_drums = has_rhythm_mode = value > 0
        elif number == SYSTEM_RESET:
            bank = None
            program = 0
            is_drums = is_drum_channel
            has_rhythm_mode = False
        else:
            program = value
            if bank == _GM2_DRUM_BANK or (bank in _XG_DRUM_BANKS and (is_xg or (not standards and value == 0))):
                is_drums = True
            elif bank == _GM2_MELODIC_BANK or (
                bank is not None and not has_rhythm_mode and (not is_drum_channel or set(standards) == {"XG"})
            ):
                is_drums = False
        values.append(program + 128 * is_drums)
    changes["value"] = values
    return changes[changes["number"] != BANK]
