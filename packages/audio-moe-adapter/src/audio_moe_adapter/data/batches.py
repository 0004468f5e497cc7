"""Conversations whose audio is features already, one by one and in batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from audio_moe_adapter.model.processing import AudioMoeProcessor, Tokens
from moe_core.conventions import IGNORED_LABEL


@dataclass(frozen=True)
class Example:
    tokens: Tokens
    features: Tensor

    def __len__(self) -> int:
        return len(self.tokens)


def build_example(
    processor: AudioMoeProcessor, messages: list[dict[str, str]], features: list[Tensor], **options: bool
) -> Example:
    """Flat messages, and the features of each of their clips."""
    text, answers = processor.render(messages, **options)
    tokens = processor.tokenize(text, [len(each) for each in features], answers)
    return Example(tokens, torch.cat(features or [torch.zeros(0)]))


def collate(processor: AudioMoeProcessor, examples: Sequence[Example]) -> dict[str, Tensor]:
    """A batch for training. Logits are taken only where some row has an answer."""
    batch = processor.pad([each.tokens for each in examples], labels=True)
    # With padding on the right no real token can see it, and attention is faster without a mask.
    del batch["attention_mask"]

    predicting = (batch["labels"][:, 1:] != IGNORED_LABEL).any(0).nonzero()[:, 0]
    return batch | {"audio_features": torch.cat([each.features for each in examples]), "logits_to_keep": predicting}
