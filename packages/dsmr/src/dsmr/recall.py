"""A direct test of long memory: is a theme easier to predict when it has been heard before, long ago?"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from dsmr.tokens.encoding import Tokens

_LONGEST_THEME = 256
_MOST_PIECES = 24


def theme_gains(
    losses: Callable[[Tokens], NDArray[np.float64]], pieces: Sequence[Tokens], distance: int
) -> list[float]:
    """For each piece that is long enough, the nats per token that its opening saves on its return.

    A piece is played for `distance` tokens, and then its opening comes again. The control is the same but for its
    first statement, which is another piece's opening. So only what is remembered of that can make a difference.
    """
    length = min(_LONGEST_THEME, distance // 4)
    pieces = [each for each in pieces if len(each) > distance][:_MOST_PIECES]
    gains = []
    for own, other in zip(pieces, [*pieces[1:], *pieces[:1]], strict=True) if len(pieces) > 1 else ():
        between, theme = own[length + 1 : distance + 1], own[1 : length + 1]
        heard, unheard = (losses(np.concatenate([each[: length + 1], between, theme])) for each in (own, other))
        gains.append(float((unheard - heard)[-length:].mean()))
    return gains
