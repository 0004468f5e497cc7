"""Prepare the starter's data: commercially usable pieces to train on, and performances to validate on.

    python packages/dsmr/starter/curate.py CORPUS OUTPUT

CORPUS has the folders `piano` and `open`, each with a metadata.csv of file_name, source, genre, split and commercial.
"""

import json
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsmr.data.preparing import prepare
from dsmr.notes import DRUMS, HIGHEST_KEY, LOWEST_KEY, Notes, for_piano, keys_of
from moe_core import InputError
from moe_core.corpus.prepared import RECORDS
from moe_core.corpus.sources import Entry

# Each source's share of the training notes. Vienna is four excerpts, played 22 times.
SHARES = {
    "giantmidi": 0.11,
    "vienna4x22": 0.01,
    "piano_midi_de": 0.22,
    "chopin_first_editions": 0.09,
    "mutopia": 0.16,
    "polish_scores": 0.13,
    "openscore_lieder": 0.15,
    "openscore_quartets": 0.04,
    "mutopia, not for piano": 0.05,
    "polish_scores, not for piano": 0.035,
    "open_hymnal": 0.005,
}

FEWEST_NOTES = 150
MOST_NOTES_A_SECOND = 25
MOST_AT_ONCE = 4.5


def curate(notes: Notes, entry: Entry) -> tuple[Notes, Entry]:
    source, programs = entry.metadata.get("source"), keys_of(notes)["program"]
    if entry.split == "validation" and entry.name.startswith("piano/"):
        return notes, entry
    if entry.split != "train" or entry.metadata.get("commercial") != "yes" or source not in SHARES:
        raise InputError("it is not for the starter")

    if source in ("mutopia", "polish_scores") and programs.max() >= 8:
        source += ", not for piano"

    # Parts in unison become one key, and what lies off the keyboard is left out.
    notes = for_piano(notes)
    notes = notes[np.unique(notes[["start", "key"]], return_index=True)[1]]
    notes = notes[(notes["key"] >= LOWEST_KEY) & ((notes["key"] <= HIGHEST_KEY) | (notes["velocity"] == 0))]

    keys = keys_of(notes)
    if DRUMS in programs or len(keys) < FEWEST_NOTES or np.ptp(keys["key"]) < 24:
        raise InputError("it is too slight, or has drums")
    if len(keys) > MOST_NOTES_A_SECOND * keys["end"].max() or len(keys) > MOST_AT_ONCE * len(np.unique(keys["start"])):
        raise InputError("it is too thick for two hands")
    if (keys["start"][1:] - np.maximum.accumulate(keys["end"])[:-1]).max() > 8:
        raise InputError("it has a long silence")
    return notes, replace(entry, metadata=entry.metadata | {"source": source})


def weigh(folder: Path) -> None:
    records = [json.loads(line) for line in (folder / RECORDS).read_text().splitlines()]
    training, notes = [record for record in records if record["split"] == "train"], Counter()
    for record in training:
        notes[record["metadata"]["source"]] += int(np.diff(record["spans"]["performances"])[0])

    for record in training:
        record["weight"] = SHARES[record["metadata"]["source"]] / notes[record["metadata"]["source"]]
    (folder / RECORDS).write_text("".join(json.dumps(record) + "\n" for record in records))
    print(dict(notes))


if __name__ == "__main__":
    print(prepare(sys.argv[1], sys.argv[2], curate))
    weigh(Path(sys.argv[2]))
