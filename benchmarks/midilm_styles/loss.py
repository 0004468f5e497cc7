"""Loss per note on a fixed sample of real band songs and scores, the same for every model.

A passage of at most 4,000 tokens is taken from each piece. A model with a shorter window reads it in overlapping
windows, each with a header and as many earlier bars as fit, which advance by a quarter. Every bar is scored once.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
from corpus import CORPORA, Corpus
from likelihood import compute_bar_losses, cut_passage, split_bars
from scipy.stats import bootstrap
from suites import SPLITS

import midilm
from midilm.music.piece import Piece
from midilm.tokens import vocabulary as v
from midilm.tokens.encoding import Layout, encode_bars

_MAX_PASSAGE_TOKEN_COUNT = 4000
_MAX_BAR_TOKEN_COUNT = 900
_LAYOUT = Layout(opening=False, ending=False)

# Start, Midway, numerator, denominator, tempo and key: the part of a header that depends on the first bar.
_HEADER_PREFIX_LENGTH = 6


def sample_passages(corpus: Corpus, split: str, group: str, token_count: int) -> Iterator[Piece]:
    """Yield one passage from each piece, at a random position, until they have `token_count` tokens."""
    for record in corpus.list_records(split, group):
        piece = corpus.read_piece(record)
        try:
            header, bars = split_bars(encode_bars(piece, _LAYOUT))
        except midilm.InputError:
            continue
        if max(map(len, bars)) > _MAX_BAR_TOKEN_COUNT:
            continue

        bounds = np.cumsum([0, *map(len, bars)])
        capacity = _MAX_PASSAGE_TOKEN_COUNT - len(header)
        first_bar = Random(record.name).randint(0, int(bounds.searchsorted(bounds[-1] - capacity)))
        end_bar = int(bounds.searchsorted(bounds[first_bar] + capacity, "right")) - 1
        passage = cut_passage(piece, first_bar, end_bar)
        yield passage
        token_count -= len(encode_bars(passage, _LAYOUT))
        if token_count <= 0:
            return


def plan_windows(bar_lengths: list[int], capacity: int) -> Iterator[tuple[int, int, int]]:
    """Yield the first bar, the first scored bar and the end bar of windows that hold at most `capacity` tokens."""
    if max(bar_lengths) > capacity:
        raise ValueError(f"A bar has {max(bar_lengths)} tokens, more than capacity={capacity}.")
    bounds = np.cumsum([0, *bar_lengths])
    first_scored_bar = 0
    while first_scored_bar < len(bar_lengths):
        stride = capacity // 4 if first_scored_bar else capacity
        end_bar = max(first_scored_bar + 1, int(bounds.searchsorted(bounds[first_scored_bar] + stride, "right")) - 1)
        yield int(bounds.searchsorted(bounds[end_bar] - capacity)), first_scored_bar, end_bar
        first_scored_bar = end_bar


def compute_passage_loss(composer: midilm.Composer, passage: Piece) -> float:
    header, bars = split_bars(encode_bars(passage, _LAYOUT))
    capacity = composer.model.config.max_music_tokens - len(header)
    loss = 0.0
    for first_bar, first_scored_bar, end_bar in plan_windows([len(bar) for bar in bars], capacity):
        prefix = encode_bars(passage.excerpt(first_bar, len(bars)), _LAYOUT)[:_HEADER_PREFIX_LENGTH]
        body = [token for bar in bars[first_bar:end_bar] for token in bar]
        losses = compute_bar_losses(composer, [*prefix, *header[_HEADER_PREFIX_LENGTH:], *body, v.BAR])
        loss += sum(losses[first_scored_bar - first_bar :])
    return loss


def _divide_sums(losses: np.ndarray, note_counts: np.ndarray) -> float:
    return losses.sum() / note_counts.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prepared", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--split", choices=SPLITS, required=True)
    parser.add_argument("--tokens", type=int, default=150_000, help="the size of each of the two samples")
    arguments = parser.parse_args()

    composer = midilm.load(arguments.model, dtype="float32")
    corpus = Corpus(arguments.prepared)
    for group in CORPORA:
        passages = list(sample_passages(corpus, arguments.split, group, arguments.tokens))
        losses = np.array([compute_passage_loss(composer, passage) for passage in passages])
        note_counts = np.array([len(passage.notes) for passage in passages])
        low, high = bootstrap((losses, note_counts), _divide_sums, paired=True, random_state=0).confidence_interval
        print(
            f"{group}: {_divide_sums(losses, note_counts):.3f} nats a note [{low:.3f}, {high:.3f}], "
            f"{note_counts.sum()} notes of {len(passages)} pieces",
            flush=True,
        )


if __name__ == "__main__":
    main()
