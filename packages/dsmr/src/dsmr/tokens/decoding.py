"""Tokens to notes. Any sequence decodes: a token that makes no sense where it stands is passed over."""

from collections import defaultdict, deque
from collections.abc import Iterable

import numpy as np

from dsmr.notes import NOTE, PEDAL, Notes
from dsmr.tokens import vocabulary
from dsmr.tokens.vocabulary import OFF, ON, PLAYER_OFF, PLAYER_ON, PROGRAM, VELOCITY, WAIT

_USUAL_VELOCITY = 64

# A key that is down at the end is held this much longer.
_LAST_STEPS = 10


def decode(tokens: Iterable[int]) -> Notes:
    """The notes up to any EOS, with a duet's two parts together. A key pressed twice is released in order."""
    rows: list[list[int]] = []
    held: dict[tuple[int, int], deque[list[int]]] = defaultdict(deque)
    step, program = 0, 0

    for token in tokens:
        if token == vocabulary.EOS:
            break
        if token in WAIT:
            step += WAIT.index(token) + 1
        elif token in PROGRAM:
            program = PROGRAM.index(token)
        elif token in VELOCITY and rows and rows[-1][2] != PEDAL:
            rows[-1][3] = vocabulary.velocity_of(token)
        elif token in ON or token in PLAYER_ON:
            key = (ON if token in ON else PLAYER_ON).index(token)
            rows.append([step, step, key, *((0, 0) if key == PEDAL else (_USUAL_VELOCITY, program))])
            held[key, rows[-1][4]].append(rows[-1])
        elif token in OFF or token in PLAYER_OFF:
            key = (OFF if token in OFF else PLAYER_OFF).index(token)
            if presses := held[key, 0 if key == PEDAL else program]:
                presses.popleft()[1] = step

    for row in (row for presses in held.values() for row in presses):
        row[1] = step + _LAST_STEPS

    notes = np.array([tuple(row) for row in rows], NOTE)
    notes["start"] /= vocabulary.STEPS_PER_SECOND
    notes["end"] /= vocabulary.STEPS_PER_SECOND
    return notes
