"""`describe`: a caption and the facts for each of a user's files."""

import os
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

from midilm.files.reading import read_piece
from midilm.music.description import describe_piece
from midilm.music.instruments import INSTRUMENTS
from midilm.text.captions import full_caption
from moe_core import InputError
from moe_core.corpus.parallel import map_files
from moe_core.corpus.sources import Entry, entries_beside
from moe_core.files import PathLike, user_path


def _describe_entry(seed: int, entry: Entry) -> dict[str, Any]:
    try:
        facts = describe_piece(read_piece(entry.path))
    except InputError as reason:
        return {"file": entry.name, "error": str(reason)}

    return {
        "file": entry.name,
        "caption": full_caption(facts, entry.metadata, Random(os.fsencode(f"{seed} {entry.path.name}"))),
        "key": facts.key and str(facts.key),
        "tempo": facts.tempo,
        "meter": str(facts.meter),
        "instruments": [INSTRUMENTS[program].name for program in dict.fromkeys(facts.programs)],
        "bars": facts.bars,
        "notes": facts.notes,
        "seconds": round(facts.seconds, 2),
        "chords": list(facts.chords),
        "patterns": list(facts.patterns),
        "density": facts.density,
        "energy": facts.energy,
        "mood": facts.mood,
        **{name: entry.metadata[name] for name in ("title", "composer", "genre") if name in entry.metadata},
    }


def describe(*paths: PathLike, seed: int = 0) -> Iterator[dict[str, Any]]:
    """A row for each of these files, and each file in these folders. One that cannot be read has `file` and `error`."""
    entries = entries_beside([user_path(path) for path in paths], with_splits=False)
    return map_files(partial(_describe_entry, seed), entries, "Describing")
