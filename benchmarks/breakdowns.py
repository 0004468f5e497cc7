"""Whether long music breaks down: into a loop, into silence, or into a pile of notes."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

# For how many seconds a loop goes on, by its longest period.
LOOP_SECONDS, LOOP_LIKENESS = {4: 30, 15: 120}, 0.9
SILENT_SECONDS = 5
PILE_SECONDS, PILE_VOICES, PILE_NOTES_A_SECOND = 10, 16, 60


def _is_loop(pitches: Any, rounds: float) -> bool:
    periods = range(1, int(len(pitches) / rounds) + 1)
    return any(np.mean(pitches[period:] == pitches[:-period]) >= LOOP_LIKENESS for period in periods)


def breakdowns(score: Any) -> set[str]:
    """Those of a symusic score, which is judged on its pitched notes if it has any."""
    tracks = score.to("second").tracks
    columns = [track.notes.numpy() for track in [each for each in tracks if not each.is_drum] or tracks]
    starts, lengths, pitches = (
        np.concatenate([each[name] for each in columns]) for name in ("time", "duration", "pitch")
    )
    order = np.lexsort((pitches, starts.round(1)))
    starts, ends, pitches = starts[order], (starts + lengths)[order], pitches[order]

    found = {"silence"} if (starts[1:] - np.maximum.accumulate(ends)[:-1] > SILENT_SECONDS).any() else set()
    for first in np.arange(starts[0], starts[-1] - PILE_SECONDS, 5):
        sounding = (ends.clip(first, first + PILE_SECONDS) - starts.clip(first, first + PILE_SECONDS)).sum()
        struck = ((starts >= first) & (starts < first + PILE_SECONDS)).sum()
        if sounding > PILE_VOICES * PILE_SECONDS or struck > PILE_NOTES_A_SECOND * PILE_SECONDS:
            found.add("pile")
        for period, seconds in LOOP_SECONDS.items():
            within = (starts >= first) & (starts < first + seconds)
            if first + seconds < starts[-1] and _is_loop(pitches[within], seconds / period):
                found.add("loop")
    return found


def tally(scores: Iterable[Any]) -> str:
    found = [breakdowns(score) for score in scores]
    return (
        f"{sum(map(bool, found))} of {len(found)} break down {dict(Counter(kind for each in found for kind in each))}"
    )
