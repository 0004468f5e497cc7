"""Prepare the data of `base`: band songs and style accompaniments under strict curation, joined to the open corpus.

    python packages/midilm/recipes/base/prepare_mixture.py PREPARED_OPEN BAND STYLES OUTPUT

PREPARED_OPEN is the output of recipes/starter/curate.py. BAND and STYLES each have a metadata.csv with the columns
file_name, source, genre, style, work, split and commercial, and optionally caption. Rows with one `work` are versions
of one song. Their artists and titles are not stored, so no generated caption names them.
"""

import argparse
import csv
import re
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from midilm.data.curation import read_curated_piece, weight_by_genre
from midilm.data.preparing import ARRAYS, create_reading
from moe_core import InputError
from moe_core.corpus.prepared import PreparedData, Record
from moe_core.corpus.preparing import Reading, prepare_corpus, write_index
from moe_core.corpus.sources import Entry
from moe_core.files import atomic_output, require_free

CORPUS_PROBABILITIES = {"band": 0.72, "styles": 0.07, "open": 0.21}
GIVEN_CAPTION_PROBABILITY = 0.15
GENRE_REFERENCE_COUNT = 4000
MAX_VERSION_COUNT = 4
JAZZ_SOLO_WEIGHT = 0.7

# The starter's corpus gives game music a weight of 8, for lack of band songs. Here it has 1.5.
GAME_WEIGHT_FACTOR = 1.5 / 8

# MMA names a groove in one word. The first pattern that matches gives its style.
GROOVE_STYLES = {
    "bossa": "bossa nova", "jazzwaltz": "jazz waltz", "waltz": "waltz", "mambo": "mambo", "salsa|^son$|cuban": "salsa",
    "samba": "samba", "tango": "tango", "rhumba|beguine|bolero": "rumba", "chacha": "cha-cha", "merengue": "merengue",
    "calypso": "calypso", "triphop": "trip hop", "bo+g+ie": "boogie-woogie", "bluegrass": "bluegrass",
    "zydeco": "zydeco", "^ska": "ska", "polka": "polka", "foxtrot|quickstep": "foxtrot", "ambient": "ambient",
    "house": "house", "techno|rave": "techno", "trance": "trance", "motown|60ssoul": "motown",
    "bigband|basie": "big band", "dixie|charleston": "traditional jazz", "gypsy": "gypsy jazz", "swing": "swing",
    "shuffle": "shuffle", "ballad": "ballad", "spiritual": "gospel", "50s_?rock|twist|jive": "rock and roll",
    "lullaby": "lullaby",
}  # fmt: skip


def read_entry(entry: Entry) -> Reading:
    """Curate a file as an uncaptioned one, because most of its examples get generated captions."""
    if entry.metadata["commercial"] != "yes":
        raise InputError("its licence does not allow commercial use")
    return replace(create_reading(read_curated_piece(entry.path, "strict"), entry), weight=1.0)


def get_genre(row: dict[str, str]) -> str:
    style = row["style"]
    if row["source"] == "mma":
        style = next((name for pattern, name in GROOVE_STYLES.items() if re.search(pattern, style)), "")
    return "; ".join(dict.fromkeys(filter(None, [row["genre"], style])))


def label_records(table: Path, records: list[Record]) -> list[Record]:
    """Give each record only its source, genre and work as metadata, and only the `caption` column as a caption."""
    with table.open(encoding="utf-8", newline="") as lines:
        rows = {row["file_name"]: row for row in csv.DictReader(lines)}

    labelled = []
    for record in records:
        row = rows[record.name]
        metadata = {"source": row["source"], "genre": get_genre(row), "work": row["work"]}
        labelled.append(replace(record, metadata=metadata, captions=[row["caption"]] if row.get("caption") else []))
    return labelled


def weight_band(records: list[Record]) -> list[Record]:
    """Raise the weights of rare genres, and lower those of songs with several versions."""
    version_counts = Counter(record.metadata["work"] for record in records)
    return [
        replace(record, weight=record.weight / min(MAX_VERSION_COUNT, version_counts[record.metadata["work"]]) ** 0.5)
        for record in weight_by_genre(records, GENRE_REFERENCE_COUNT)
    ]


def weight_styles(records: list[Record]) -> list[Record]:
    return [replace(record, weight=1 if record.metadata["source"] == "mma" else JAZZ_SOLO_WEIGHT) for record in records]


def weight_open(records: list[Record]) -> list[Record]:
    weighted = []
    for record in records:
        genre = record.metadata.get("genre", "").replace("drum beat", "drums only")
        weight = record.weight * (GAME_WEIGHT_FACTOR if "game" in genre else 1)
        weighted.append(replace(record, weight=weight, metadata=record.metadata | {"genre": genre}))
    return weighted


def split_by_caption(record: Record) -> list[Record]:
    """Return a captioned record and an uncaptioned copy, because a record with a caption is never rearranged."""
    if not record.captions:
        return [record]
    return [
        replace(record, captions=[], weight=record.weight * (1 - GIVEN_CAPTION_PROBABILITY)),
        replace(record, weight=record.weight * GIVEN_CAPTION_PROBABILITY),
    ]


def append_corpus(corpus: str, source_directory: Path, records: list[Record], output_directory: Path) -> list[Record]:
    """Append a prepared corpus's arrays, and return its `records` with their new spans and normalized weights."""
    offsets = {}
    for name, dtype in ARRAYS.items():
        filename = f"{name}.bin"
        with (source_directory / filename).open("rb") as source, (output_directory / filename).open("ab") as target:
            offsets[name] = target.tell() // dtype.itemsize
            shutil.copyfileobj(source, target)

    scale = CORPUS_PROBABILITIES[corpus] / sum(record.weight for record in records if record.split == "train")
    appended = []
    for record in records:
        spans = {name: [index + offsets[name] for index in span] for name, span in record.spans.items()}
        metadata = record.metadata | {"corpus": corpus}
        appended += split_by_caption(replace(record, spans=spans, metadata=metadata, weight=record.weight * scale))
    return appended


def prepare_mixture(prepared_open: Path, band: Path, styles: Path, output: Path) -> None:
    require_free(output)
    with atomic_output(output) as output_directory:
        output_directory.mkdir()
        open_records = weight_open(PreparedData(prepared_open, ARRAYS).records)
        records = append_corpus("open", prepared_open, open_records, output_directory)
        skipped: dict[str, str] = {}

        for corpus, directory, weight_records in (("band", band, weight_band), ("styles", styles, weight_styles)):
            table = directory / "metadata.csv"
            with TemporaryDirectory(dir=output_directory) as temporary_directory:
                prepared = Path(temporary_directory, corpus)
                skipped |= prepare_corpus(table, prepared, ARRAYS, read_entry, partial(label_records, table)).skipped
                corpus_records = weight_records(PreparedData(prepared, ARRAYS).records)
                records += append_corpus(corpus, prepared, corpus_records, output_directory)
        write_index(output_directory, records, skipped)
    print(f"Wrote {len(records):,} records to {output}, and skipped {len(skipped):,} files.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for argument in ("prepared_open", "band", "styles", "output"):
        parser.add_argument(argument, type=Path)
    prepare_mixture(**vars(parser.parse_args()))
