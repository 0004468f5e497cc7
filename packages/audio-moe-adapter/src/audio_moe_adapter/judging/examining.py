"""Putting questions to a model: with their audio, with other audio, or with words in its place."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from audio_moe_adapter.answering import replies
from audio_moe_adapter.data.batches import Example, build_example
from audio_moe_adapter.data.features import FeatureCache
from audio_moe_adapter.data.items import Item, Recording
from audio_moe_adapter.data.questions import kinds_of, plain_messages
from audio_moe_adapter.judging.baselines import linear_probe
from audio_moe_adapter.judging.marking import mark, word_errors
from audio_moe_adapter.judging.report import Reply, Score, System
from audio_moe_adapter.model.chat import AUDIO_TOKEN, plain_text
from audio_moe_adapter.model.loading import Pair

_SPARE_TOKENS = 48


@dataclass(frozen=True)
class Trial:
    """One question about an item. `messages` ends in the expected answer, after those of the `shots`."""

    item: Item
    shots: list[Item]
    messages: list[dict[str, str]]
    is_transcript: bool

    @property
    def expected(self) -> str:
        return self.messages[-1]["content"]

    @property
    def sources(self) -> list[tuple[Item, Recording]]:
        return [(item, file) for item in (*self.shots, self.item) for file in item.files]


def make_trials(
    items: Sequence[Item], spare: Sequence[Item] = (), question: str = "", shots: int = 0, seed: int = 0
) -> list[Trial]:
    """Each item is asked for the first thing that it has. Shots are of its own kind and, if possible, its domain."""
    alike: dict[object, list[Item]] = defaultdict(list)
    for item in spare:
        alike[kinds_of(item)[0]].append(item)
        alike[kinds_of(item)[0], item.domain].append(item)

    trials, rng = [], Random(seed)
    for item in items:
        kind = kinds_of(item)[0]
        pool = alike[kind, item.domain] if len(alike[kind, item.domain]) >= shots else alike[kind]
        shown = rng.sample(pool, min(shots, len(pool)))
        asked = [
            plain_messages(each, kind, "" if each.question or each.is_spoken else question) for each in (*shown, item)
        ]
        trials.append(Trial(item, shown, [message for each in asked for message in each], kind == "text"))
    return trials


def _with_words(trial: Trial, words: Callable[[Item, Recording], str]) -> list[dict[str, str]]:
    """A trial's prompt, with words in place of each recording."""
    texts = (plain_text(words(*source)) for source in trial.sources)
    split = [(each["role"], each["content"].split(AUDIO_TOKEN)) for each in trial.messages[:-1]]
    return [
        {"role": role, "content": first + "".join(next(texts) + part for part in rest)}
        for role, (first, *rest) in split
    ]


@dataclass
class Examiner:
    """Puts trials to the model, in several ways, and marks the replies."""

    pair: Pair
    cache: FeatureCache
    classes: Collection[str]
    max_new_tokens: int | None = None
    seed: int = 0

    def _reply(self, trials: Sequence[Trial], prompts: list[Example]) -> list[str]:
        answers = [
            answer for trial in trials for answer in ([trial.expected] if trial.expected else trial.item.choices)
        ]
        longest = max(len(self.pair[1].tokenizer(answer).input_ids) for answer in answers)
        limit = 2 * longest + _SPARE_TOKENS if self.max_new_tokens is None else self.max_new_tokens
        return replies(self.pair, prompts, max_new_tokens=limit, do_sample=False)

    def _prompt(self, messages: list[dict[str, str]], features: list[Tensor]) -> Example:
        return build_example(self.pair[1], messages, features, add_generation_prompt=True)

    def listening(self, trials: Sequence[Trial]) -> list[str]:
        heard = ([self.cache.get(file) for _, file in each.sources] for each in trials)
        return self._reply(trials, [self._prompt(each.messages[:-1], next(heard)) for each in trials])

    def reading(self, trials: Sequence[Trial], words: Callable[[Item, Recording], str]) -> list[str]:
        return self._reply(trials, [self._prompt(_with_words(each, words), []) for each in trials]) if trials else []

    def shuffled(self, trials: Sequence[Trial]) -> list[str]:
        """Each question with the audio of a random one in its domain."""
        pools = defaultdict(list)
        for each in trials:
            pools[each.item.domain, len(each.item.files)].append(each.item.files)
        rng = Random(self.seed)
        for pool in pools.values():
            rng.shuffle(pool)
        items = (replace(each.item, files=pools[each.item.domain, len(each.item.files)].pop()) for each in trials)
        return self.listening([replace(each, item=next(items)) for each in trials])

    def probed(self, trials: Sequence[Trial], known: Sequence[Item]) -> list[str]:
        """One probe for all domains, because the model is not told the domain either."""

        def means(items: Sequence[Item]) -> Tensor:
            return torch.stack([self.cache.get(item.files[0]).float().mean(0) for item in items])

        return linear_probe(means(known), [item.label for item in known], means([each.item for each in trials]))

    def marked(self, trials: Sequence[Trial], said: Sequence[str]) -> list[Reply]:
        rng, marked = Random(self.seed), []
        for trial, reply in zip(trials, said, strict=True):
            result = mark(reply, trial.item, trial.expected, self.classes, rng)
            marked.append(
                Reply(trial.item.name, trial.item.domain, trial.expected, reply, result.read_as, result.is_right)
            )
        return marked

    def system(self, trials: Sequence[Trial], said: Sequence[str]) -> System:
        marked = self.marked(trials, said)
        scored = [reply for trial, reply in zip(trials, marked, strict=True) if not trial.is_transcript]
        errors = [
            word_errors(reply, trial.expected) for trial, reply in zip(trials, said, strict=True) if trial.is_transcript
        ]
        return System(
            Score.of(each.is_right for each in scored) if scored else None,
            {
                domain: Score.of(each.is_right for each in scored if each.domain == domain)
                for domain in sorted({each.domain for each in scored})
            },
            sum(each.read_as is None for each in scored),
            sum(wrong for wrong, _ in errors) / max(1, sum(words for _, words in errors)) if errors else None,
        )
