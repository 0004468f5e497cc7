"""Prepare the open corpus for the starter: commercially usable pieces only, mended, relabelled and weighted.

    python packages/midilm/recipes/starter/curate.py CORPUS OUTPUT [--change unmended|unweighted|grooves]

CORPUS has a metadata.csv with the columns file_name, source, title, composer, genre, split and commercial.
A change is an experiment on the train split: no repairs or dropping, no weights, or real drums under some pieces.
"""

import argparse
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import grooves
import numpy as np
import pickups

from midilm.data import repairs
from midilm.data.preparing import prepare
from midilm.music.instruments import PROGRAM_NAMED
from midilm.music.piece import DRUMS, STEPS_PER_QUARTER, TEMPO, Meter, Piece
from moe_core import InputError
from moe_core.corpus.sources import Entry

FOLK_TUNES = {"airds_airs": "scottish", "oneills_1850": "irish", "ryans_mammoth": "irish"}
UNMARKED_PICKUPS = {*FOLK_TUNES, "mutopia", "open_hymnal"}

# Band music is scarce, and the Polish scores and the folk tunes are plentiful.
BAND_WEIGHT = 8.0
WEIGHTS = {"polish_scores": 0.3, "mutopia": 0.7, "groove": 0.6, "nottingham": 1.5, "open_hymnal": 2.2}
WEIGHTS |= {"piano_midi_de": 1.7, "chopin_first_editions": 1.5, "openscore_quartets": 1.4, "openscore_orchestra": 2.0}
WEIGHTS |= dict.fromkeys(FOLK_TUNES, 0.9)
FORM_WEIGHTS = {"waltz": 3.5, "march": 2.5, "lullaby": 3.0, "technique": 0.2}

# Music with a steady beat bears drums best.
GROOVE_SHARES = {"nottingham": 0.6, "open_hymnal": 0.3, "mutopia": 0.2} | dict.fromkeys(FOLK_TUNES, 0.2)

FORMS_IN_TITLES = {
    "waltz": r"waltz|valse|walzer|\bwalc|ländler",
    "march": r"\bmarch|marsch|marsz|quick ?step",
    "lullaby": r"lullaby|wiegenlied|berceuse|cradle|kołysanka|schlummer",
    "minuet": r"m[ie]nuet",
    "fugue": r"\bfug[ua]",
    "hymn": r"choral",
    "prelude": r"pr(e|é|ä|ae)lud",
    "nocturne": r"nocturne",
    "jig": r"\bjig|gigue",
    "reel": r"\breel",
    "ragtime": r"\brag(time)?\b",
}

FOLK_INSTRUMENTS = ["violin"] * 6 + ["flute", "flute", "whistle", "accordion", "clarinet", "recorder", "banjo", "oboe"]
FOLK_BACKING = ["piano", "piano", "acoustic guitar", "acoustic guitar", "accordion", "harp", "classical guitar"]


def relabelled(piece: Piece, source: str, random: Random) -> Piece:
    """Name the instruments that the music is really for, and join the staves of one keyboard or guitar."""
    programs = list(piece.programs)
    if source in FOLK_TUNES or source == "nottingham":
        names = [random.choice(FOLK_INSTRUMENTS), *[random.choice(FOLK_BACKING)] * len(programs)]
        programs = [PROGRAM_NAMED[name] for name in names[: len(programs)]]
    elif source == "openscore_lieder":
        singers = {PROGRAM_NAMED[name] for name in ("oboe", "choir", "bassoon", "english horn")}
        programs = [PROGRAM_NAMED["voice"] if program in singers else program for program in programs]
    elif source == "open_hymnal":
        programs = [PROGRAM_NAMED[random.choice(["choir", "church organ", "church organ", "piano"])]] * len(programs)
    elif source == "piano_midi_de":
        programs = [0] * len(programs)

    return repairs.merge_split_tracks(replace(piece, programs=tuple(programs)))


def without_doubling(piece: Piece) -> Piece:
    """Drop sound effects, and tracks that only repeat another for a thicker sound."""
    tracks = repairs.find_distinct_tracks(piece)
    if not tracks:
        raise InputError("it has only sound effects")
    return piece.regrouped([[track] for track in tracks])


def with_likely_tempo(piece: Piece, genre: str, random: Random) -> Piece:
    """Folk tunes and hymns carry a default tempo. Give them one that they are played at."""
    meter = piece.meter_at(len(piece.bars) // 2)
    if "hymn" in genre:
        bpm = random.uniform(66, 116)
    else:
        onsets_per_quarter = STEPS_PER_QUARTER * len(np.unique(piece.notes["start"])) / piece.bar_lines[-1]
        dance = re.search("reel|jig|hornpipe|strathspey|fling|polka", genre) or meter.denominator == 8
        bpm = np.clip(random.uniform(*((270, 380) if dance else (120, 280))) / onsets_per_quarter, 66, 200)
    return replace(piece, tempos=np.array([(0, round(bpm))], TEMPO))


def oom_pah_pah(piece: Piece) -> bool:
    """Whether most bars of a piece in 3/4 have a low note on one, and chords above it on two and three."""
    notes = piece.notes[piece.pitched]
    if piece.meter_at(len(piece.bars) // 2) != Meter(3, 4) or not len(notes):
        return False

    starts, first, counts = np.unique(notes["start"], return_index=True, return_counts=True)
    onsets = dict(zip(starts, zip(np.minimum.reduceat(notes["pitch"], first), counts, strict=True), strict=True))
    bars = [[onsets.get(line + beat, (0, 0)) for beat in (0, 24, 48)] for line in piece.bar_lines[:-1]]
    return np.mean([0 < one[0] < min(two[0], three[0]) and two[1] > 1 < three[1] for one, two, three in bars]) > 0.45


def band_style(piece: Piece) -> str:
    """Game music has no genre in the metadata, so its instruments stand in."""
    share = np.bincount(np.array(piece.programs)[piece.notes["track"]], minlength=129)[:DRUMS] / piece.pitched.sum()
    styles = {"rock": share[29:31].sum() * 2, "funk": share[[7, 36, 37]].sum() * 4, "pop": 0.45}
    styles |= {"electronic": share[80:104].sum() + share[38:40].sum(), "orchestral": share[40:61].sum() * 0.8}
    styles["jazz"] = share[[11, 26, 32, 59, 65, 66]].sum() * 1.6
    return max(styles, key=styles.__getitem__)


def genres_of(piece: Piece, entry: Entry) -> list[str]:
    """From general to specific."""
    source, title = entry.metadata["source"], entry.metadata.get("title", "").lower()
    given = [tag.strip() for tag in re.split("[;:/]", entry.metadata.get("genre", ""))]
    genres = [tag for tag in given if tag not in ("", "secular") and not tag.startswith("groove")]

    if DRUMS in piece.programs:
        return [*genres, band_style(piece)] if piece.pitched.any() else [*genres, "drum beat"]
    if source in FOLK_TUNES:
        genres.insert(1, FOLK_TUNES[source])
    elif source in ("polish_scores", "chopin_first_editions") and "sacred" not in genres:
        genres.insert(0, "classical" if source == "polish_scores" else "romantic")

    genres += [form for form, pattern in FORMS_IN_TITLES.items() if re.search(pattern, title)]
    return list(dict.fromkeys(genres + ["waltz"] * bool(oom_pah_pah(piece))))


def mended(piece: Piece, source: str) -> Piece:
    if len(piece.notes) < 32:
        raise InputError("it is only a fragment")

    piece = repairs.round_durations(repairs.quantize_tracks(piece))
    piece = pickups.shorten_pickup_bars(piece)
    if source in UNMARKED_PICKUPS:
        piece = pickups.align_bar_lines(piece)
    if repairs.compute_downbeat_fraction(piece) < 0.75:
        raise InputError("its notes do not line up with its bars")
    return piece


def curate(piece: Piece, entry: Entry, corpus: Path, change: str | None) -> tuple[Piece, Entry]:
    source, random = entry.metadata["source"], Random(entry.name)
    if entry.metadata["commercial"] != "yes":
        raise InputError("its licence does not allow commercial use")

    change = change if entry.split == "train" else None
    piece = piece if change == "unmended" else mended(piece, source)
    piece = relabelled(without_doubling(piece) if DRUMS in piece.programs else piece, source, random).without_overlaps()
    genres = genres_of(piece, entry)
    piece = repairs.smooth_tempo(piece)
    if source in (*FOLK_TUNES, "nottingham", "open_hymnal"):
        piece = with_likely_tempo(piece, "; ".join(genres), random)

    band = DRUMS in piece.programs and len(piece.programs) > 1 and source != "polish_scores"
    weight = BAND_WEIGHT if band or "game" in genres else WEIGHTS.get(source, 1.0)
    weight *= max((FORM_WEIGHTS[genre] for genre in genres if genre in FORM_WEIGHTS), default=1.0)

    if change == "grooves" and random.random() < GROOVE_SHARES.get(source, 0):
        piece = grooves.with_groove(piece, corpus, random)

    metadata = entry.metadata | {"genre": "; ".join(genres), "weight": "1" if change == "unweighted" else str(weight)}
    if band or source == "groove":
        metadata.pop("title", None)
    return piece, replace(entry, metadata=metadata)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--change", choices=["unmended", "unweighted", "grooves"])
    given = parser.parse_args()
    curate_piece = partial(curate, corpus=given.corpus, change=given.change)
    print(prepare(given.corpus, given.output, curate_piece, curation="none"))
