"""`prepare`: what dsmr stores of each file."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dsmr.notes import NOTE, Notes, chord_numbers, keys_of, read_notes
from moe_core.corpus.preparing import Reading, Report, prepare_corpus
from moe_core.corpus.sources import Entry
from moe_core.corpus.splitting import fingerprint
from moe_core.files import PathLike

ARRAYS = {"performances": NOTE}
_IGNORED_COLUMNS = ("caption", "title", "composer", "genre")

# Changes a piece or what is said of it, or raises an InputError to skip it. It runs in worker processes.
Curate = Callable[[Notes, Entry], tuple[Notes, Entry]]


def _read(curate: Curate | None, entry: Entry) -> Reading:
    notes = read_notes(entry.path, ensemble=True)
    if curate:
        notes, entry = curate(notes, entry)

    keys = keys_of(notes)
    line = np.zeros(len(keys), [("start", int), ("pitch", int), ("track", int)])
    line["start"], line["pitch"] = chord_numbers(keys), keys["key"]

    programs = np.unique(keys["program"]).tolist()
    return Reading(entry, {"performances": notes}, len(keys), programs, fingerprint(line))


def prepare(data: PathLike, output: PathLike, curate: Curate | None = None) -> Report:
    """Prepare a folder of MIDI, a table of files, MAESTRO or a Hub data set into a new folder."""
    return prepare_corpus(data, output, ARRAYS, partial(_read, curate), ignored_columns=_IGNORED_COLUMNS)
