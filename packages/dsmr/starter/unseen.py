"""List the performances of a split whose music is not in the training data, not even as a score.

    python packages/dsmr/starter/unseen.py PREPARED FOLDER SPLIT

A performance counts as seen when one training piece holds more than a small share of the runs of intervals in its top
line and its bass.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsmr.data.preparing import ARRAYS
from dsmr.notes import Notes, chord_numbers, keys_of, read_notes
from moe_core.corpus.prepared import PreparedData
from moe_core.corpus.sources import entries_beside

RUN = 8
SEEN_SHARE = 0.03


def runs_of(notes: Notes) -> NDArray[np.int64]:
    """Scales and plain figures, which have few different intervals, say nothing and are left out."""
    keys = keys_of(notes)
    firsts = np.flatnonzero(np.diff(chord_numbers(keys), prepend=-1))
    lines = [extreme.reduceat(keys["key"].astype(np.int64), firsts) for extreme in (np.maximum, np.minimum)]
    runs = sliding_window_view(np.diff(np.concatenate(lines)), RUN)
    varied = (np.diff(np.sort(np.abs(runs)), axis=1) != 0).sum(1) >= 4
    return np.unique((runs[varied] + 100) @ 200 ** np.arange(RUN))


if __name__ == "__main__":
    data = PreparedData(Path(sys.argv[1]), ARRAYS)
    trained = [runs_of(data.arrays(record)["performances"]) for record in data.records if record.split == "train"]
    runs, owners = np.concatenate(trained), np.repeat(np.arange(len(trained)), [len(each) for each in trained])

    for entry in entries_beside([Path(sys.argv[2])]):
        if entry.split == sys.argv[3]:
            own = runs_of(read_notes(entry.path))
            share = np.bincount(owners[np.isin(runs, own)]).max(initial=0) / len(own)
            print(f"{share:6.1%} {entry.metadata.get('title', entry.name)}", file=sys.stderr)
            if share <= SEEN_SHARE:
                print(entry.path)
