"""Which earlier bar a bar is drawn back to, so that a piece has a theme that returns."""

from dataclasses import dataclass

PHRASE_BARS = 4

# In logits, on each token of the earlier bar. A return is begun firmly, and the model decides how long it lasts.
_ANSWER, _RETURN, _GOING_ON = 2.0, 6.0, 1.5

# The last bars are the cadence's.
_CLOSING_BARS = 2


@dataclass(frozen=True)
class Recall:
    """An earlier bar, counted from 0, and how hard it pulls."""

    bar: int
    pull: float


def phrase_recall(bar: int, bars: int) -> Recall | None:
    """What a phrase that starts here goes back to. In eights of bars, a long piece is A A B B A A C C and so on.

    Within each eight, the second phrase is drawn gently to begin as the first did.
    """
    if not bar or bar % PHRASE_BARS or bar >= bars - _CLOSING_BARS:
        return None

    phrase = bar // PHRASE_BARS
    if phrase % 2:
        return Recall(bar - PHRASE_BARS, _ANSWER)
    if phrase % 4:
        return Recall(bar - 2 * PHRASE_BARS, _RETURN)
    return None if phrase % 8 else Recall(0, _RETURN)


def recall_at(bar: int, bars: int, followed: Recall | None) -> Recall | None:
    """`followed` is that of the bar before, if that bar kept to it throughout."""
    if followed and bar < bars - _CLOSING_BARS and bar % (2 * PHRASE_BARS):
        return Recall(followed.bar + 1, _GOING_ON)
    return phrase_recall(bar, bars)
