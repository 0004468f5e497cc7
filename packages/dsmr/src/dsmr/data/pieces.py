"""Whole pieces as training reads them: augmented, then tokenized."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray

from dsmr.data.humanizing import has_dynamics, humanize, is_sequenced
from dsmr.notes import DRUMS, HIGHEST_KEY, LOWEST_KEY, PEDAL, Notes, keys_of
from dsmr.tokens import vocabulary
from dsmr.tokens.encoding import Tokens, encode
from dsmr.tokens.vocabulary import ON
from moe_core.training.settings import check_shares

_MOST_SEMITONES = 6
_MOST_STRETCH = 1.18
_SHORTER_HORIZONS = (0.5, 0.25, 0.1, 0.0)

# A passage returns when this many notes in a row have been played before.
_PASSAGE_NOTES = 6


@dataclass(frozen=True)
class Augmentation:
    """The share of pieces that each change is made to.

    `humanize` touches only pieces that were sequenced. `duets` teaches accompaniment, `endings` teaches how to finish
    on cue, and `shorten_horizons` how to do with a smaller memory.
    """

    transpose: float = 1.0
    vary_tempo: float = 1.0
    humanize: float = 0.0
    duets: float = 0.2
    endings: float = 0.8
    shorten_horizons: float = 0.1

    def __post_init__(self) -> None:
        check_shares(**vars(self))


@dataclass(frozen=True)
class Piece:
    tokens: Tokens
    horizon_share: float


def _transpose(notes: Notes, random: Generator) -> None:
    pitched = (notes["key"] != PEDAL) & (notes["program"] != DRUMS)
    keys = notes["key"][pitched].astype(int)
    down = np.clip(keys.min(initial=HIGHEST_KEY) - LOWEST_KEY, 0, _MOST_SEMITONES)
    up = np.clip(HIGHEST_KEY - keys.max(initial=LOWEST_KEY), 0, _MOST_SEMITONES)
    notes["key"][pitched] = keys + random.integers(-down, up + 1)


def _as_duet(notes: Notes, random: Generator) -> tuple[Notes, NDArray[np.bool_]]:
    """Give the player one register and the pedal, which some players leave alone. Return which notes are theirs."""
    notes = keys_of(notes) if random.random() < 0.25 else notes
    split = np.median(keys_of(notes)["key"]) + random.integers(-6, 5)
    players = ((notes["key"] >= split) == (random.random() < 0.7)) | (notes["key"] == PEDAL)

    notes["start"][~players] += vocabulary.PLAYER_LEAD_SECONDS
    notes["end"][~players] += vocabulary.PLAYER_LEAD_SECONDS
    return notes, players


def augmented_piece(notes: Notes, shares: Augmentation, ensemble: bool, random: Generator) -> Piece:
    chosen = {name: random.random() < share for name, share in vars(shares).items()}
    notes, players, first = notes.copy(), None, vocabulary.BOS

    if chosen["vary_tempo"]:
        stretch = _MOST_STRETCH ** random.uniform(-1, 1)
        notes["start"] *= stretch
        notes["end"] *= stretch
    if chosen["transpose"]:
        _transpose(notes, random)
    if chosen["humanize"] and is_sequenced(notes):
        first = vocabulary.BOS if has_dynamics(notes) else vocabulary.SCORE
        notes = humanize(notes, random)
    if chosen["duets"]:
        notes, players = _as_duet(notes, random)

    tokens = encode(notes, players, chosen["endings"], ensemble)
    tokens[0] = first
    return Piece(tokens, float(random.choice(_SHORTER_HORIZONS)) if chosen["shorten_horizons"] else 1.0)


def returning_notes(tokens: Tokens, distance: int) -> NDArray[np.bool_]:
    """Which tokens strike the last note of a passage that was last played more than `distance` tokens before.

    Only a long memory can know these, so they are what the structure loss covers.
    """
    places = np.flatnonzero((tokens >= ON.start) & (tokens < ON[PEDAL]))
    returning = np.zeros(len(tokens), bool)
    if len(places) <= _PASSAGE_NOTES:
        return returning

    passages = sliding_window_view(tokens[places] - ON.start, _PASSAGE_NOTES) @ 128 ** np.arange(_PASSAGE_NOTES)
    order = passages.argsort(kind="stable")
    ends = places[_PASSAGE_NOTES - 1 :][order]
    returning[ends[1:]] = (np.diff(passages[order]) == 0) & (np.diff(ends) > distance)
    return returning
