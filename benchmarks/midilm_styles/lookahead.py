"""The loss on the 1, 2 and 4 bars before a join in validation pieces, with and without the following bars shown.

Each piece gives 8 bars before a join at a random position. The interval is Student's, of the paired differences.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
from corpus import CORPORA, Corpus
from likelihood import compute_bar_losses, cut_passage, split_bars

import midilm
from midilm.tokens import vocabulary as v
from midilm.tokens.encoding import MAX_LOOKAHEAD_BARS, Layout, encode_bars
from moe_core.statistics import Mean

_LEADING_BAR_COUNT = 8


def sample_joins(corpus: Corpus, group: str, lookahead_bar_count: int) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the tokens of the same bars without and with lookahead, under the same header."""
    bar_count = _LEADING_BAR_COUNT + lookahead_bar_count
    for record in corpus.list_records("validation", group):
        piece = corpus.read_piece(record)
        if len(piece.bars) < bar_count:
            continue
        first_bar = Random(record.name).randint(0, len(piece.bars) - bar_count)
        passage = cut_passage(piece, first_bar, first_bar + bar_count)

        # As in training, reordered bars cannot express a change of metre or tempo.
        has_changes = len(np.unique(passage.bars)) > 1 or len(set(map(v.tempo_token, passage.tempos["bpm"]))) > 1
        if has_changes or len(np.unique(passage.note_bars)) < bar_count:
            continue
        header, bars = split_bars(encode_bars(passage, Layout(opening=False, ending=False)))
        yield (
            [*header, *(token for bar in bars[:_LEADING_BAR_COUNT] for token in bar), v.BAR],
            encode_bars(passage, Layout(opening=False, ending=False, lookahead_bar_count=lookahead_bar_count)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prepared", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--count", type=int, default=50, help="joins for bands, and as many for scores")
    parser.add_argument("--bars", type=int, choices=range(1, MAX_LOOKAHEAD_BARS + 1), default=2, help="bars shown")
    arguments = parser.parse_args()

    composer = midilm.load(arguments.model, dtype="float32")
    corpus = Corpus(arguments.prepared)
    window = composer.model.config.max_music_tokens
    for group in CORPORA:
        joins = (pair for pair in sample_joins(corpus, group, arguments.bars) if len(pair[1]) <= window)
        losses = np.array(
            [
                [compute_bar_losses(composer, tokens)[-_LEADING_BAR_COUNT:] for tokens in pair]
                for pair in islice(joins, arguments.count)
            ]
        )  # [join_count, 2, bar_count]
        for bar_count in 1, 2, 4:
            plain, with_lookahead = losses[:, :, -bar_count:].mean(2).T
            print(
                f"{group}, {len(losses)} joins, last {bar_count} of {_LEADING_BAR_COUNT} bars: {plain.mean():.2f} nats "
                f"a bar without lookahead, {with_lookahead.mean():.2f} with; change {Mean.of(with_lookahead - plain)}"
            )


if __name__ == "__main__":
    main()
