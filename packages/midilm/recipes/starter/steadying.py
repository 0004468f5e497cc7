"""Teach a model that a plain word for a mood outweighs a word that merely sounds like another mood.

    python packages/midilm/recipes/starter/steadying.py PREPARED MODEL FOLDER [HELD_OUT ...]

Captions never contradict themselves, so a model hears "ending" in "a happy ending" as sad, and obeys that. Here words
of the table that captions do not have are put beside a caption's own, and the text side learns to predict what it
did without them. Where they stand alone, it learns to read them as before. No word in the HELD_OUT files is used.
"""

import copy
import re
import sys
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor
from words import MOOD, NEUTRAL

import midilm
from midilm.data.augmentation import Augmentation
from midilm.data.examples import Example, Examples
from midilm.data.preparing import ARRAYS
from midilm.model.modeling import ADAPTATION_PATHS
from midilm.music.instruments import PROGRAM_NAMED
from midilm.text.captions import WORDS
from moe_core.corpus.parallel import with_progress
from moe_core.corpus.prepared import PreparedData
from moe_core.training import Recipe
from moe_core.training.optimizers import build_optimizers, take_step

RECIPE = Recipe(steps=150, batch_size=96, optimizer="muon", learning_rate=2e-3, schedule="wsd", decay_share=0.6)
SHARES = Augmentation(rescore=0.4, fewer_tracks=0.85, vary_tempo=0.7, flat_dynamics=0.6, caption_dropout=0, headers=0.1)

# The key is chosen in the header. One longer example in each step keeps the bars as they were.
SHORT_TOKENS, WHOLE_TOKENS, MICRO_BATCH = 24, 512, 32

# Most longer captions state the key, and leave their adjectives little to say.
SHORT_CAPTION_TOKENS, LONG_CAPTIONS = 16, 0.1

# The share of captions whose mood words give way to a stranger, for teacher and student alike.
ALONE = 0.3

MOOD_WORDS = {word for mood in ("warm", "joyful", "sad", "wistful") for word in WORDS["mood"][mood]}
WORD = re.compile(r"[a-z]+(?:-[a-z]+)*")


def strangers_of(composer: midilm.Composer, known: set[str]) -> list[str]:
    """The words of the table that lean to a mood, and are not `known`."""
    rows = composer.processor.tokenizer.get_vocab()
    leanings = composer.model.text_encoder.table.weight[:, MOOD].abs().tolist()
    return sorted(word for word in rows.keys() - known if WORD.fullmatch(word) and leanings[rows[word]] > NEUTRAL)


def texts_for(caption: str, strangers: list[str], random: Random) -> tuple[str, str]:
    """What the teacher reads, and what the student does."""
    if random.random() < ALONE:
        text = WORD.sub(lambda found: random.choice(strangers) if found[0] in MOOD_WORDS else found[0], caption)
        return text, text

    word = next(each for each in WORD.finditer(caption) if each[0] in MOOD_WORDS)
    place = random.choice([word.start(), word.end(), len(caption)])
    aside = random.choice(["{}", "{}", "for my {}", "about the {}"]) if place == len(caption) else "{}"
    return caption, f"{caption[:place]} {aside.format(random.choice(strangers))} {caption[place:]}"


def with_moods(examples: Examples, random: Random) -> Iterator[Example]:
    for example in map(examples.draw, count()):
        is_wanted = len(example.text) <= SHORT_CAPTION_TOKENS or random.random() < LONG_CAPTIONS
        if is_wanted and MOOD_WORDS.intersection(WORD.findall(example.caption)):
            yield example


def divergence(
    composer: midilm.Composer, teacher: torch.nn.Module, music: list[list[int]], texts: list[tuple[str, str]]
) -> Tensor:
    """Of the model's predictions from the teacher's, each under its own text, summed over the batch."""
    processor, predictions = composer.processor, []
    for model, own in zip((teacher, composer.model), zip(*texts, strict=True), strict=True):
        inputs = processor.pad([processor.encode_text(text, truncation=True) for text in own], music, labels=True)
        del inputs["labels"]
        predictions.append(model(**inputs).logits[inputs["attention_mask"] == 1].log_softmax(-1))
    return F.kl_div(predictions[1], predictions[0], reduction="sum", log_target=True)


def teach(composer: midilm.Composer, data: PreparedData, strangers: list[str], recipe: Recipe) -> None:
    model, random = composer.model, Random(recipe.seed)
    teacher = copy.deepcopy(model).requires_grad_(False)
    for name, module in model.named_modules():
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(bool(re.search(ADAPTATION_PATHS["text"], name)))

    short, whole = (
        with_moods(Examples(data, "train", composer.processor, length, SHARES, recipe.seed), random)
        for length in (SHORT_TOKENS, WHOLE_TOKENS)
    )
    optimizers = build_optimizers(model, recipe)
    for step in with_progress(range(recipe.steps), "Steadying", recipe.steps):
        drawn = sorted(islice(short, recipe.batch_size), key=lambda each: len(each.text))
        batches = [drawn[start : start + MICRO_BATCH] for start in range(0, len(drawn), MICRO_BATCH)]
        for batch in [*batches, [next(whole)]]:
            texts = [texts_for(each.caption, strangers, random) for each in batch]
            divergence(composer, teacher, [each.music for each in batch], texts).backward()

        take_step(optimizers, recipe.learning_rate_at(step))


def main(prepared: Path, source: Path, folder: Path, *held_out: Path) -> None:
    composer, data = midilm.load(source, device="cpu", dtype="float32"), PreparedData(prepared, ARRAYS)

    # The words of captions keep the sense that they have there, be they genres, instruments or frames.
    phrases = [phrase for table in WORDS.values() for words in table.values() for phrase in words]
    phrases += [*PROGRAM_NAMED, *(each.metadata.get("genre", "") for each in data.records)]
    text = " ".join([*phrases, *(path.read_text() for path in held_out)]).lower()
    teach(composer, data, strangers_of(composer, {*WORD.findall(text), *re.findall(r"[a-z]+", text)}), RECIPE)

    composer.model.save_pretrained(folder)
    composer.processor.save_pretrained(folder)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
