"""How well a model predicts performances. Each is read whole, from an empty memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from dsmr.data.pieces import returning_notes
from dsmr.model.budgeting import halving_on_failure
from dsmr.model.modeling import DsmrForCausalLM
from dsmr.notes import keys_of, read_notes
from dsmr.recall import theme_gains
from dsmr.tokens.encoding import Tokens, encode
from moe_core import InputError
from moe_core.corpus.parallel import with_progress
from moe_core.corpus.sources import Entry, entries_beside
from moe_core.files import PathLike, user_path

# Positions are grouped from 0, from 512, from 1,024, from 2,048, and so on.
_EDGES = np.array([0, *(512 * 2 ** np.arange(24))])

_SEGMENTS_AT_ONCE = 8
_NEAREST_THEME = 32


@dataclass(frozen=True)
class Stretch:
    """The tokens of all pieces from one position up to another."""

    start: int
    end: int
    tokens: int
    nll_per_token: float


@dataclass(frozen=True)
class Evaluation:
    """A model's losses, in nats. That of a note covers its time, key, velocity and release, and the pedal.

    `returning_nll` is that of keys which repeat a passage from beyond the shortest horizon, if any do.
    `theme_gains` are those of `recall.theme_gains`, if they were asked for.
    """

    nll_per_note: float
    perplexity: float
    nll_per_token: float
    returning_nll: float | None
    pieces: int
    notes: int
    tokens: int
    by_position: list[Stretch]
    horizons: list[int]
    skipped: dict[str, str]
    theme_gains: list[float]

    def __str__(self) -> str:
        lines = [
            f"{self.pieces:,} pieces, {self.notes:,} notes, {self.tokens:,} tokens",
            f"perplexity {self.perplexity:.3f}",
            f"loss {self.nll_per_note:.3f} nats per note, {self.nll_per_token:.3f} per token",
        ]
        if gains := self.theme_gains:
            error = np.std(gains, ddof=1) / len(gains) ** 0.5
            lines.append(f"a returning theme saves {np.mean(gains):.3f} nats per token (standard error {error:.3f})")
        rows = [
            f"{each.start:>9,} to {each.end:<9,} {each.nll_per_token:>9.3f} {each.tokens:>11,}"
            for each in self.by_position
        ]
        return "\n".join([*lines, f"{'position in the piece':>22} {'per token':>9} {'tokens':>11}", *rows])


@torch.no_grad()
def token_losses(model: DsmrForCausalLM, tokens: Tokens) -> NDArray[np.float64]:
    """The loss of each token but the first."""
    ids, memory = torch.from_numpy(tokens).to(model.device), model.new_memory(longest=len(tokens))
    size = _SEGMENTS_AT_ONCE * model.config.segment_size
    losses = [
        F.cross_entropy(model(inputs[None], cache=memory).logits[0].float(), targets, reduction="none")
        for inputs, targets in zip(ids[:-1].split(size), ids[1:].split(size), strict=True)
    ]
    return torch.cat(losses).cpu().double().numpy()


def _entries(paths: Sequence[PathLike], split: str | None) -> list[Entry]:
    found = entries_beside([user_path(path) for path in paths], with_tables=bool(split))
    entries = [each for each in found if not split or each.split == split.lower()]
    if not entries:
        raise InputError(
            f"No table beside these files puts any in the split '{split}'. Leave out --split to score all."
        )
    return entries


def evaluate(
    model: DsmrForCausalLM, paths: Sequence[PathLike], split: str | None = None, themes: int | None = None
) -> Evaluation:
    """Score these files, and all in these folders. With `split`, only those that a table beside them puts in it."""
    if themes is not None and themes < _NEAREST_THEME:
        raise InputError(f"A theme returns after at least {_NEAREST_THEME} tokens, not {themes}.")
    return halving_on_failure(model.config, partial(_score, model, _entries(paths, split), themes))


def _score(model: DsmrForCausalLM, entries: list[Entry], themes: int | None) -> Evaluation:
    config, skipped, notes, openings = model.config, {}, 0, []
    sums, counts, returning = np.zeros(len(_EDGES)), np.zeros(len(_EDGES), np.int64), np.zeros(2)

    for entry in with_progress(entries, "Scoring", len(entries)):
        try:
            performance = read_notes(entry.path, config.ensemble)
        except InputError as reason:
            skipped[entry.name] = str(reason)
            continue

        tokens = encode(performance, programs=config.ensemble)
        openings += [tokens[: themes + 1].copy()] if themes else []
        losses = token_losses(model, tokens)
        stretches = _EDGES.searchsorted(np.arange(len(losses)), "right") - 1
        sums += np.bincount(stretches, losses, len(_EDGES))
        counts += np.bincount(stretches, minlength=len(_EDGES))

        returns = returning_notes(tokens, min(config.horizons) + config.segment_size)[1:]
        returning += losses[returns].sum(), returns.sum()
        notes += len(keys_of(performance))

    if not notes:
        name, cause = next(iter(skipped.items()))
        raise InputError(f"{name} cannot be used: {cause}." + " Nor can any other." * (len(skipped) > 1))

    gains = theme_gains(partial(token_losses, model), openings, themes) if themes else []
    if themes and not gains:
        raise InputError(
            f"Testing recall needs two pieces of over {themes:,} tokens. Give longer ones, or ask for less."
        )

    total, tokens_seen = float(sums.sum()), int(counts.sum())
    return Evaluation(
        nll_per_note=total / notes,
        perplexity=math.exp(total / tokens_seen),
        nll_per_token=total / tokens_seen,
        returning_nll=float(returning[0] / returning[1]) if returning[1] else None,
        pieces=len(entries) - len(skipped),
        notes=notes,
        tokens=tokens_seen,
        by_position=[
            Stretch(int(_EDGES[index]), int(_EDGES[index + 1]), int(counts[index]), float(sums[index] / counts[index]))
            for index in np.flatnonzero(counts)
        ],
        horizons=list(config.horizons),
        skipped=skipped,
        theme_gains=gains,
    )
