"""Drawing training examples from cached features, with domains mixed by weight."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from random import Random

from torch import Tensor

from audio_moe_adapter.data.batches import Example, build_example
from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.items import Item
from audio_moe_adapter.data.questions import kinds_of, plain_messages, varied_messages
from audio_moe_adapter.model.processing import AudioMoeProcessor
from moe_core import InputError
from moe_core.training.settings import check_shares

_FEWEST_TOKENS = 8


@dataclass(frozen=True)
class Mixing:
    """What a run draws. The manual's page on training explains each field."""

    where: str = ""
    hold_out: float = 0.1
    domain_weights: str = ""
    class_balance: float = 0.5
    augmented_takes: int = 0
    thinned: float = 0.0
    follow_ups: float = 0.1
    cache: str = ""

    def __post_init__(self) -> None:
        shares = "hold_out", "class_balance", "thinned", "follow_ups"
        check_shares(**{name: getattr(self, name) for name in shares})
        if self.augmented_takes < 0:
            raise InputError(f"augmented_takes must be at least 0, not {self.augmented_takes}.")

    def weights_of(self, sizes: Counter[str]) -> dict[str, float]:
        """Each domain's weight: its size, or if any weights are given, those, and 1 for the rest."""
        if not self.domain_weights.strip():
            return dict(sizes)

        weights = dict.fromkeys(sizes, 1.0)
        for pair in self.domain_weights.lower().split(","):
            domain, _, value = (part.strip() for part in pair.partition("="))
            if domain not in sizes or not value.replace(".", "", 1).isdecimal():
                raise InputError(f"'{pair}' is not domain=weight for one of the data's domains: {', '.join(sizes)}.")
            weights[domain] = float(value)
        if not any(weights.values()):
            raise InputError("domain_weights are all 0. Give one domain a weight above that.")
        return weights


def _thin(features: Tensor, rng: Random) -> Tensor:
    """Some of a clip's tokens, in order. Each has heard the whole clip, and fewer are cheaper to learn from."""
    count = max(_FEWEST_TOKENS, math.ceil(len(features) * rng.uniform(0.15, 0.6)))
    return features[sorted(rng.sample(range(len(features)), min(count, len(features))))]


class Examples:
    """A run's examples. The n-th depends only on n and the seed."""

    def __init__(
        self, items: Sequence[Item], cache: FeatureCache, processor: AudioMoeProcessor, mixing: Mixing, seed: int
    ) -> None:
        self.items = items
        self.cache = cache
        self.processor = processor
        self.mixing = mixing
        self.seed = seed

        class_sizes = Counter((item.domain, item.label) for item in items)
        self.classes: dict[str, list[str]] = defaultdict(list)
        for domain, label in (each for each in class_sizes if each[1]):
            self.classes[domain].append(label)

        # Items without a label count as those of a class of the mean size.
        usual = sum(size for (_, label), size in class_sizes.items() if label) / max(
            1, sum(map(len, self.classes.values()))
        )
        rarities = [usual / class_sizes[item.domain, item.label] if item.label else 1.0 for item in items]
        weights = [item.weight * rarity**mixing.class_balance for item, rarity in zip(items, rarities, strict=True)]

        totals: dict[str, float] = defaultdict(float)
        for item, weight in zip(items, weights, strict=True):
            totals[item.domain] += weight
        shares = mixing.weights_of(Counter(item.domain for item in items))
        self.bounds = list(
            accumulate(
                weight * shares[each.domain] / totals[each.domain] for each, weight in zip(items, weights, strict=True)
            )
        )

    def _turn(self, rng: Random) -> tuple[list[dict[str, str]], list[Tensor]]:
        (item,) = rng.choices(self.items, cum_weights=self.bounds)
        kind = rng.choice(kinds_of(item))
        features = [self.cache.get(file, rng.randint(0, self.mixing.augmented_takes)) for file in item.files]
        if kind == "label" and rng.random() < self.mixing.thinned:
            features = [_thin(each, rng) for each in features]
        return varied_messages(item, kind, self.classes[item.domain], rng), features

    def draw(self, number: int) -> Example:
        rng = Random(f"{self.seed} {number}")
        messages, features = self._turn(rng)
        if rng.random() < self.mixing.follow_ups:
            more_messages, more_features = self._turn(rng)
            if more_messages[0]["role"] == "user":
                with suppress(InputError):
                    return build_example(self.processor, messages + more_messages, features + more_features)
        return build_example(self.processor, messages, features)


def plain_example(item: Item, cache: FeatureCache, processor: AudioMoeProcessor) -> Example:
    """An item under its most usual question."""
    return build_example(processor, plain_messages(item, kinds_of(item)[0]), [cache.get(file) for file in item.files])
