"""Replies, and the probabilities of given answers, for conversations whose audio is features already."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from audio_moe_adapter.data.batches import Example, build_example
from audio_moe_adapter.model.loading import Pair
from audio_moe_adapter.words import spellings
from moe_core import InputError
from moe_core.corpus.parallel import with_progress

MAX_CHOICES = 1000

_ROWS_AT_ONCE = 16
_TOKENS_AT_ONCE = 8192


def prompt_inputs(pair: Pair, prompts: Sequence[Example]) -> dict[str, Tensor]:
    """One batch for `generate`."""
    batch = pair[1].pad([each.tokens for each in prompts])
    batch["audio_features"] = torch.cat([each.features.to(pair[0].device) for each in prompts])
    return {name: each.to(pair[0].device) for name, each in batch.items()}


def _batches(prompts: Sequence[Example]) -> list[list[int]]:
    """Prompts of like length go together."""
    batches: list[list[int]] = [[]]
    for index in sorted(range(len(prompts)), key=lambda index: len(prompts[index])):
        if len(batches[-1]) >= min(_ROWS_AT_ONCE, max(1, _TOKENS_AT_ONCE // len(prompts[index]))):
            batches.append([])
        batches[-1].append(index)
    return batches if prompts else []


def replies(pair: Pair, prompts: Sequence[Example], **options: Any) -> list[str]:
    """What the model says to each prompt. `options` go to `generate`."""
    if options.get("max_new_tokens", 1) < 1:
        raise InputError(f"An answer needs at least 1 token, not {options['max_new_tokens']}.")
    if options.get("num_return_sequences", 1) != 1:
        raise InputError("There is one answer for each clip. For several, give the clip several times.")

    (model, processor), said, batches = pair, dict[int, str](), _batches(prompts)
    options = {"pad_token_id": processor.tokenizer.pad_token_id} | options
    for batch in batches if len(batches) < 3 else with_progress(batches, "Answering", len(batches)):
        inputs = prompt_inputs(pair, [prompts[index] for index in batch])
        new_tokens = model.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :]
        said |= dict(zip(batch, processor.tokenizer.batch_decode(new_tokens, skip_special_tokens=True), strict=True))
    return [said[index].strip() for index in range(len(prompts))]


def check_choices(choices: str | Sequence[str]) -> list[str]:
    """The different choices in a list, or in a text with commas."""
    named = [str(each).strip() for each in (choices.split(",") if isinstance(choices, str) else choices)]
    different = list({min(spellings(each.lower())): each for each in reversed(named) if each}.values())[::-1]
    if not 2 <= len(different) <= MAX_CHOICES:
        raise InputError(f"Give from 2 to {MAX_CHOICES:,} different choices, as in dog,rain, not {len(different):,}.")
    return different


def _log_likelihoods(pair: Pair, prompt: Example, endings: list[list[int]]) -> Tensor:
    """The prompt is read once, and its cache copied for each group of endings."""
    model, inputs = pair[0], prompt_inputs(pair, [prompt])
    read = model(**inputs, use_cache=True, logits_to_keep=1)
    first, totals = read.logits[0, -1].float().log_softmax(-1), []

    size = max(1, min(4 * _ROWS_AT_ONCE, _TOKENS_AT_ONCE // len(prompt)))
    for start in range(0, len(endings), size):
        rows = [torch.tensor(each, device=model.device) for each in endings[start : start + size]]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        ids, cache = padded.clamp(min=0), copy.deepcopy(read.cache)
        cache.reorder_cache(ids.new_zeros(len(ids)))

        later = model(ids[:, :-1], cache=cache).logits.float().log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
        totals.append(first[ids[:, 0]] + later.where(padded[:, 1:] >= 0, 0).sum(1))
    return torch.cat(totals)


@torch.no_grad()
def choice_probabilities(
    pair: Pair, messages: list[dict[str, str]], features: list[Tensor], choices: list[str]
) -> dict[str, float]:
    """How likely each choice is to be the whole reply, in any usual spelling, given that one of them is."""
    processor = pair[1]
    prompt = build_example(processor, messages, features, add_generation_prompt=True)
    owners = {spelling: choice for choice in choices for spelling in spellings(choice)}
    owners |= {choice: choice for choice in choices}

    endings = []
    for spelling in owners:
        tokens = build_example(processor, [*messages, {"role": "assistant", "content": spelling}], features).tokens
        end = len(tokens) - tokens.answers[::-1].index(True)
        start = end - tokens.answers[:end][::-1].index(False)
        endings.append(tokens.ids[start:end])

    shares = _log_likelihoods(pair, prompt, endings).double().softmax(0).tolist()
    totals = dict.fromkeys(choices, 0.0)
    for choice, share in zip(owners.values(), shares, strict=True):
        totals[choice] += share
    totals = {choice: min(1.0, total) for choice, total in totals.items()}
    return dict(sorted(totals.items(), key=lambda pair: -pair[1]))
