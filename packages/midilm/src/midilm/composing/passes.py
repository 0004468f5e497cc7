"""Running many pieces of work through the model together."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

from midilm.composing.bars_writer import BarsWriter
from midilm.composing.remi_writer import RemiWriter
from midilm.composing.scribe import Writing
from midilm.model.loading import Pair
from midilm.music.piece import Piece
from midilm.text.denials import without_denials
from midilm.text.hints import with_hints
from midilm.text.stated_length import without_lengths
from midilm.tokens import vocabulary
from moe_core.decoding import Drafter, decode

Result = TypeVar("Result")


@dataclass(frozen=True)
class Pass:
    """The model reads the caption and all of the context but its last token. `writing` goes on from there."""

    caption: str
    context: list[int]
    writing: Writing[None]


# A job asks for one pass after another, and returns what it made.
Job = Generator[Pass, None, Result]


def write_piece(writer: BarsWriter | RemiWriter, caption: str) -> Job[Piece]:
    caption = caption if writer.free else with_hints(without_lengths(caption), writer.controls)
    while not writer.done:
        yield Pass(caption, writer.context(), writer.write())
    return writer.piece()


def encode_prompt(pair: Pair, prompt: str) -> list[int]:
    """A text encoder reads denials for itself, and a table of words does not."""
    model, processor = pair
    is_table = model.config.text_encoder_config is None
    return processor.encode_text(without_denials(prompt) if is_table and prompt else prompt, truncation=True)


def run_jobs(pair: Pair, jobs: Sequence[Job[Result]], guidance: float, drafts: bool = True) -> list[Result]:
    """Each job's result. Their passes are decoded side by side, with guidance where there are words to follow."""
    (model, processor), results = pair, {}
    encode = cache(partial(encode_prompt, pair))
    part_names = range(vocabulary.SIZE)[vocabulary.PROGRAM.ids] if processor.token_format == "bars" else ()

    while True:
        passes = []
        for index in (index for index in range(len(jobs)) if index not in results):
            try:
                passes.append(next(jobs[index]))
            except StopIteration as finished:
                results[index] = finished.value
        if not passes:
            return [results[index] for index in range(len(jobs))]

        texts = [encode(each.caption) for each in passes]
        contexts = [each.context[:-1] for each in passes]
        strength = guidance if any(each.caption for each in passes) else 1
        if strength != 1:
            texts, contexts = texts + [encode("")] * len(passes), contexts * 2

        inputs = processor.pad(texts, contexts)
        step = model.start_decoding(
            **{name: tensor.to(model.get_execution_device()) for name, tensor in inputs.items()}
        )
        drafters = [Drafter(each.context[:-1], part_names) for each in passes if drafts]
        decode(step, [each.writing for each in passes], strength, drafters)
