"""A model's loss on the bars of a token sequence, without a caption."""

from dataclasses import replace
from itertools import pairwise

import torch
import torch.nn.functional as F

import midilm
from midilm.music.keys import find_key
from midilm.music.piece import Piece
from midilm.tokens import vocabulary as v


def cut_passage(piece: Piece, first_bar: int, end_bar: int) -> Piece:
    """Return those bars without silent tracks and, as in training, with the key that their notes suggest."""
    passage = piece.excerpt(first_bar, end_bar).without_silent_tracks()
    bars = passage.bars.copy()
    if passage.pitched.any():
        bars["key"] = find_key(passage.notes[passage.pitched]).number
    return replace(passage, bars=bars)


def split_bars(tokens: list[int]) -> tuple[list[int], list[list[int]]]:
    """Return the tokens before the first `Bar`, and those of each bar."""
    starts = [index for index, token in enumerate(tokens) if token == v.BAR]
    return tokens[: starts[0]], [tokens[start:end] for start, end in pairwise([*starts, len(tokens)])]


@torch.inference_mode()
def compute_bar_losses(composer: midilm.Composer, tokens: list[int]) -> list[float]:
    """Return each bar's loss in nats. `tokens` end with a `Bar`, and each `Bar` counts for the bar that it closes.

    The header and the tokens from `Lookahead` up are not scored.
    """
    ids = torch.tensor(tokens, device=composer.model.device)
    logits = composer.model(ids[None, :-1]).logits[0].float()
    losses = F.cross_entropy(logits, ids[1:], reduction="none") * (ids[1:] < v.LOOKAHEAD)
    starts = (ids == v.BAR).nonzero().flatten().tolist()
    return [losses[start:end].sum().item() for start, end in pairwise(starts)]
