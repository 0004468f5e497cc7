"""`analyze`: which experts each domain uses, and whether the domains' gradients help or fight one another."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from audio_moe_adapter.data.batches import collate
from audio_moe_adapter.data.examples import plain_example
from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.items import Item
from audio_moe_adapter.data.preparing import usable
from audio_moe_adapter.data.sources import Listing, list_items
from audio_moe_adapter.model.loading import Pair
from audio_moe_adapter.model.modeling import AudioMoeForConditionalGeneration
from moe_core import InputError
from moe_core.corpus.parallel import with_progress
from moe_core.files import PathLike

_MOST_DOMAINS = 12

# The length of the step whose influence is measured, as a share of the adapter's own norm.
_STEP = 1e-4


@dataclass(frozen=True)
class Estimate:
    """A table of means, and their standard errors."""

    mean: list[list[float]]
    error: list[list[float]]

    @classmethod
    def of(cls, rounds: Sequence[Tensor]) -> Self:
        samples = torch.stack(list(rounds)).double()
        return cls(samples.mean(0).tolist(), (samples.std(0) / len(samples) ** 0.5).tolist())


@dataclass(frozen=True)
class Analysis:
    """Rows are `domains`. `activation` is the share of a domain's tokens that each expert gets; a dense model has none.

    `cosine` is between the adapter's gradients on two batches with no clip in common, so its diagonal is how far a
    domain agrees with itself. `influence` is the change in the column's loss after a small step on the row's.
    """

    domains: list[str]
    rounds: int
    batch_size: int
    activation: Estimate | None
    cosine: Estimate
    influence: Estimate
    skipped: dict[str, str]

    def tables(self) -> dict[str, tuple[Estimate, list[str], str]]:
        """Each table's title, with its numbers, its columns and their format."""
        tables = {}
        if self.activation:
            experts = [str(number) for number in range(1, len(self.activation.mean[0]) + 1)]
            tables["Share of tokens routed to each expert"] = self.activation, experts, ".2f"
        tables["Cosine between gradients"] = self.cosine, self.domains, ".3f"
        tables["Change in the column's loss after a step on the row (below 0 helps)"] = (
            self.influence,
            self.domains,
            ".4f",
        )
        return tables

    def __str__(self) -> str:
        lines = [f"Means ± standard errors over {self.rounds} rounds."]
        width = max(map(len, self.domains))
        for title, (estimate, columns, style) in self.tables().items():
            rows = [
                [f"{mean:{style}}±{error:{style}}" for mean, error in zip(*row, strict=True)]
                for row in zip(estimate.mean, estimate.error, strict=True)
            ]
            size = 2 + max(len(cell) for row in [columns, *rows] for cell in row)
            lines += ["", title]
            for name, row in zip(["", *self.domains], [columns, *rows], strict=True):
                lines.append(f"{name:<{width}}" + "".join(cell.rjust(size) for cell in row))
        return "\n".join(lines)


def _by_domain(items: Sequence[Item]) -> dict[str, list[Item]]:
    """Data of one domain is analysed class by class."""
    by_label = len({item.domain for item in items}) < 2
    groups = defaultdict(list)
    for item in items:
        groups[item.label if by_label else item.domain].append(item)

    kept = {name: group for name, group in sorted(groups.items()) if name and len(group) > 1}
    if not 2 <= len(kept) <= _MOST_DOMAINS:
        raise InputError(
            f"Analysis compares from 2 to {_MOST_DOMAINS} domains or classes with several clips, and this data has "
            f"{len(kept)}. Add a domain column, or choose rows with --where."
        )
    return kept


def _measure(model: AudioMoeForConditionalGeneration, batches: list[list[dict[str, Tensor]]]) -> list[Tensor | None]:
    """One round's activation, cosines and influences, from two batches of each domain."""
    weights = list(model.adapter.parameters())
    gradients, losses, shares = [], [], []
    for batch in (batch for pair in batches for batch in pair):
        output = model(**batch)
        gradients.append(F.normalize(parameters_to_vector(torch.autograd.grad(output.cross_entropy, weights)), dim=0))
        losses.append(output.cross_entropy.detach())
        if output.routing:
            chosen = output.routing.experts[batch["audio_mask"]]
            shares.append(chosen.flatten().bincount(minlength=model.config.num_experts) / len(chosen))

    with torch.no_grad():
        start, after = parameters_to_vector(weights), []
        for gradient in gradients[::2]:
            vector_to_parameters(start - _STEP * start.norm() * gradient, weights)
            after.append(torch.stack([model(**second).cross_entropy for _, second in batches]))
        vector_to_parameters(start, weights)

    cosines = torch.stack(gradients[::2]) @ torch.stack(gradients[1::2]).T
    activation = torch.stack(shares).unflatten(0, (-1, 2)).mean(1) if shares else None
    return [activation, (cosines + cosines.T) / 2, torch.stack(after) - torch.stack(losses[1::2])]


@torch.enable_grad()
def analyze(
    pair: Pair, data: PathLike, *, where: str = "", rounds: int = 8, batch_size: int = 6, seed: int = 0, cache: str = ""
) -> Analysis:
    """Measure on `rounds` pairs of batches from each domain, outside the test split unless that is all there is."""
    if rounds < 2 or batch_size < 1:
        raise InputError("Error bars need at least 2 rounds, with a batch size of at least 1.")

    listing, features, rng = list_items(data, where), FeatureCache(*pair, cache), Random(seed)
    listing.print_notices()
    groups = _by_domain([item for item in listing.items if item.split != "test"] or listing.items)
    drawn = [item for group in groups.values() for item in rng.sample(group, min(len(group), 2 * rounds * batch_size))]
    listing = usable(Listing(drawn, listing.skipped), pair, features)
    groups = _by_domain(listing.items)

    # In a lower precision, rounding would be larger than the changes that are measured.
    model, processor = copy.deepcopy(pair[0]).float().eval().requires_grad_(False), pair[1]
    model.adapter.requires_grad_(True)

    def two_batches(group: list[Item], number: int) -> list[dict[str, Tensor]]:
        size = 2 * batch_size
        items = (
            group[number * size :][:size] if len(group) >= rounds * size else rng.sample(group, min(size, len(group)))
        )
        batches = [
            collate(processor, [plain_example(each, features, processor) for each in items[half::2]]) for half in (0, 1)
        ]
        return [{name: each.to(model.device) for name, each in batch.items()} for batch in batches]

    numbers = with_progress(range(rounds), "Measuring", rounds)
    measured = [_measure(model, [two_batches(group, number) for group in groups.values()]) for number in numbers]
    activation, cosine, influence = zip(*measured, strict=True)
    estimates = None if model.config.dense else Estimate.of(activation), Estimate.of(cosine), Estimate.of(influence)
    return Analysis(list(groups), rounds, batch_size, *estimates, listing.skipped)
