"""`prepare`: what midilm stores of each file."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import get_args

from midilm.data.curation import DEFAULT_CURATION, Curation, read_curated_piece, weight_by_genre
from midilm.music.piece import BAR, NOTE, TEMPO, Meter, Piece
from midilm.tokens.encoding import meter_tokens, track_tokens
from moe_core import InputError
from moe_core.corpus.prepared import PreparedData, Record, is_prepared
from moe_core.corpus.preparing import Reading, Report, prepare_corpus
from moe_core.corpus.sources import Entry
from moe_core.corpus.splitting import fingerprint
from moe_core.files import PathLike, user_path
from moe_core.temporary import create_temporary_directory

logger = logging.getLogger(__name__)

ARRAYS = {"notes": NOTE, "bars": BAR, "tempos": TEMPO}

# Changes a piece or what is said of it, or raises an InputError to skip it. It runs in worker processes.
Curate = Callable[[Piece, Entry], tuple[Piece, Entry]]

# A long piece is drawn more often than a short one, but only up to this many notes.
_FULL_WEIGHT_NOTES = 3000


def _read(curation: Curation, curate: Curate | None, entry: Entry) -> Reading:
    piece = read_curated_piece(entry.path, curation, has_caption=bool(entry.captions))
    if curate:
        piece, entry = curate(piece, entry)
    return create_reading(piece, entry)


def create_reading(piece: Piece, entry: Entry) -> Reading:
    """Return what is stored of `piece`, or raise an InputError if it cannot be tokenized."""
    # What has no tokens is refused now, rather than in the middle of a run.
    track_tokens(piece.programs)
    for meter in set(piece.bars[["numerator", "denominator"]].tolist()):
        meter_tokens(Meter(*meter))

    arrays, count = {name: getattr(piece, name) for name in ARRAYS}, len(piece.notes)
    phrases = fingerprint(piece.notes[piece.pitched] if piece.pitched.any() else piece.notes)
    return Reading(entry, arrays, count, list(piece.programs), phrases, math.sqrt(min(count, _FULL_WEIGHT_NOTES)))


def prepare(
    data: PathLike, output: PathLike, curate: Curate | None = None, *, curation: Curation = DEFAULT_CURATION
) -> Report:
    """Prepare a folder or archive of MIDI, a table of captions, MidiCaps or a Hub data set into a new folder.

    `curation` is "none", "safe" (volume into velocities, pedal into durations) or "strict" (for collections such as
    Lakh: also quantize, skip files without a beat, and weight by genre). `curate` then gets each piece and its entry.
    """
    if curation not in get_args(Curation):
        raise InputError(f"curation must be one of {', '.join(get_args(Curation))}, not {curation!r}.")
    reweight = weight_by_genre if curation == "strict" else None
    return prepare_corpus(data, output, ARRAYS, partial(_read, curation, curate), reweight)


@contextmanager
def opened(data: PathLike) -> Iterator[PreparedData]:
    """Prepared data as it is, and any other prepared temporarily, without curation."""
    if is_prepared(user_path(data)):
        yield PreparedData(user_path(data), ARRAYS)
        return
    with create_temporary_directory() as directory:
        report = prepare(data, directory / "prepared", curation="none")
        for notice in report.notices:
            logger.warning("%s", notice)
        if report.skipped:
            name, reason = next(iter(report.skipped.items()))
            logger.warning("Skipped %d file(s) of %s, such as %s: %s", len(report.skipped), data, name, reason)
        yield PreparedData(report.folder, ARRAYS)


def stored_piece(data: PreparedData, record: Record) -> Piece:
    return Piece(**data.arrays(record), programs=tuple(record.programs))
