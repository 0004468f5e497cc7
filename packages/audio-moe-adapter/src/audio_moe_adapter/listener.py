"""`load`, and what a loaded model does: answer, chat, evaluate and analyse."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import TextIteratorStreamer

from audio_moe_adapter.answering import check_choices, choice_probabilities, replies
from audio_moe_adapter.data.batches import Example, build_example
from audio_moe_adapter.judging.analysis import Analysis, analyze
from audio_moe_adapter.judging.evaluation import evaluate
from audio_moe_adapter.judging.report import Evaluation
from audio_moe_adapter.model.chat import Message, flatten, require_clips, turn
from audio_moe_adapter.model.loading import LOADER, Pair
from audio_moe_adapter.model.modeling import AudioMoeForConditionalGeneration
from audio_moe_adapter.model.presets import STARTER
from audio_moe_adapter.model.processing import AudioMoeProcessor
from audio_moe_adapter.sound import (
    SAMPLE_RATE,
    Audio,
    Samples,
    UnusableAudioError,
    attach_sampling_rate,
    naming,
    read_windows,
)
from moe_core import InputError
from moe_core.devices import choose_device, choose_dtype
from moe_core.files import PathLike

USUAL_QUESTION = "What is this sound?"

Choices = str | Sequence[str] | None
Shots = Sequence[tuple[Audio, str]]

_SHORTEST_WINDOW_SECONDS = 0.1
_CLIPS_AT_ONCE = 16


class Answer(str):
    """A reply. With choices it has their `probabilities`, likeliest first, and from a window, its `seconds`."""

    probabilities: dict[str, float] | None = None
    seconds: tuple[float, float] | None = None

    @classmethod
    def likeliest(cls, probabilities: dict[str, float]) -> Self:
        answer = cls(next(iter(probabilities)))
        answer.probabilities = probabilities
        return answer


def _without_sliver(windows: Iterator[Samples], size: int) -> Iterator[Samples]:
    """A last window of under a quarter of the size joins the one before it."""
    held = next(windows)
    for window in windows:
        if 4 * len(window) < size:
            held = np.concatenate([held, window])
        else:
            yield held
            held = window
    yield held


@dataclass(frozen=True)
class Listener:
    """A model and its processor. Answers are greedy unless `options`, which go to `generate`, say otherwise.

    The option `sampling_rate` is the rate of arrays that state none.
    """

    model: AudioMoeForConditionalGeneration
    processor: AudioMoeProcessor

    @property
    def pair(self) -> Pair:
        return self.model, self.processor

    def hear(self, audio: Audio) -> Tensor:
        """A recording's frozen features, [tokens, width]."""
        with naming(audio):
            chunks = self.processor.encode_sound([self.processor.read(audio)])
        return self.model.encode_audio(**{name: each.to(self.model.device) for name, each in chunks.items()})

    def _asking(self, question: str, examples: Shots) -> tuple[list[dict[str, str]], list[Tensor]]:
        """The messages up to the reply, and the features of all clips but the last."""
        messages = [
            each for _, answer in examples for each in (turn("user", question, None), turn("assistant", answer))
        ]
        return flatten([*messages, turn("user", question, None)])[0], [self.hear(clip) for clip, _ in examples]

    def answer_heard(
        self, heard: Sequence[Tensor], question: str, choices: Choices = None, examples: Shots = (), **options: Any
    ) -> list[Answer]:
        """Like `ask`, for what `hear` gave."""
        messages, shown = self._asking(question, examples)
        if choices is not None:
            allowed = check_choices(choices)
            return [
                Answer.likeliest(choice_probabilities(self.pair, messages, [*shown, each], allowed)) for each in heard
            ]

        prompts = [
            build_example(self.processor, messages, [*shown, each], add_generation_prompt=True) for each in heard
        ]
        return [Answer(reply) for reply in replies(self.pair, prompts, **options)]

    def ask(
        self,
        audio: Audio | list[Audio],
        question: str = USUAL_QUESTION,
        choices: Choices = None,
        examples: Shots = (),
        **options: Any,
    ) -> Any:
        """The Answer about a clip, or a list of them for a list of clips.

        With `choices` it is the likeliest of those. `examples` are clips with their answers, which are shown first.
        """
        is_batch = isinstance(audio, list | tuple)
        sampling_rate = options.pop("sampling_rate", None)
        heard = [self.hear(attach_sampling_rate(clip, sampling_rate)) for clip in (audio if is_batch else [audio])]
        examples = [(attach_sampling_rate(clip, sampling_rate), answer) for clip, answer in examples]
        answers = self.answer_heard(heard, question, choices, examples, **options)
        return answers if is_batch else answers[0]

    def ask_along(
        self, audio: Audio, question: str = USUAL_QUESTION, window: float = 5.0, choices: Choices = None, **options: Any
    ) -> Iterator[Answer]:
        """An Answer for each `window` seconds of a recording, which may be of any length."""
        longest = self.processor.context * self.processor.token_samples / SAMPLE_RATE / 2
        if not _SHORTEST_WINDOW_SECONDS <= window <= longest:
            raise InputError(f"A window is from {_SHORTEST_WINDOW_SECONDS} to {longest:,.0f} seconds, not {window}.")

        audio = attach_sampling_rate(audio, options.pop("sampling_rate", None))
        size, start = round(window * SAMPLE_RATE), 0
        windows = _without_sliver(read_windows(audio, size), size)
        while True:
            with naming(audio):
                clips = [clip for _, clip in zip(range(_CLIPS_AT_ONCE), windows, strict=False)]
            if not clips:
                return
            for clip, answer in zip(clips, self.ask(clips, question, choices, **options), strict=True):
                answer.seconds = (start / SAMPLE_RATE, (start + len(clip)) / SAMPLE_RATE)
                start = start + len(clip)
                yield answer

    def ask_files(
        self, files: Sequence[str], question: str, choices: Choices = None, window: float | None = None, **options: Any
    ) -> Iterator[tuple[str, Answer | InputError]]:
        """Each file with each of its answers. One that cannot be read has its error instead, and the rest go on."""
        size = _CLIPS_AT_ONCE if window is None else 1
        for batch in (files[start : start + size] for start in range(0, len(files), size)):
            heard = []
            for file in batch:
                try:
                    if window is None:
                        heard.append((file, self.hear(file)))
                    else:
                        yield from ((file, each) for each in self.ask_along(file, question, window, choices, **options))
                except UnusableAudioError as error:
                    yield file, error

            answers = self.answer_heard([features for _, features in heard], question, choices, **options)
            yield from zip((file for file, _ in heard), answers, strict=True)

    def _prompt(self, messages: Sequence[Message], sampling_rate: int | None) -> Example:
        flat, clips = flatten(messages)
        features = [self.hear(attach_sampling_rate(clip, sampling_rate)) for clip in require_clips(clips)]
        going_on = {"continue_final_message" if flat[-1]["role"] == "assistant" else "add_generation_prompt": True}
        return build_example(self.processor, flat, features, **going_on)

    def chat(self, messages: Sequence[Message] | Sequence[Sequence[Message]], **options: Any) -> Any:
        """The reply to a conversation in transformers' chat format, or a list of replies to a list of them."""
        is_batch = bool(messages) and not isinstance(messages[0], Mapping)
        batch: Any = messages if is_batch else [messages]
        sampling_rate = options.pop("sampling_rate", None)
        responses = replies(self.pair, [self._prompt(conversation, sampling_rate) for conversation in batch], **options)
        return responses if is_batch else responses[0]

    def stream(self, messages: Sequence[Message], **options: Any) -> Iterator[str]:
        """The reply to a conversation, piece by piece as it is written. Closing the iterator stops the model."""
        prompt, closed = self._prompt(messages, options.pop("sampling_rate", None)), Event()
        streamer = TextIteratorStreamer(self.processor.tokenizer, skip_prompt=True, skip_special_tokens=True)

        def is_closed(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.full((len(ids),), closed.is_set(), device=ids.device)

        with ThreadPoolExecutor(1) as pool:
            options["stopping_criteria"] = [*options.get("stopping_criteria", []), is_closed]
            writing = pool.submit(replies, self.pair, [prompt], streamer=streamer, **options)
            # Without this, a failure would leave the reader waiting.
            writing.add_done_callback(lambda _: streamer.end())
            try:
                yield from filter(None, streamer)
            finally:
                closed.set()
            writing.result()

    def routing(self, heard: Tensor) -> Tensor | None:
        """Each expert's weight at each moment of what `hear` gave, [tokens, experts]. A dense adapter has none."""
        with torch.no_grad():
            routing = self.model.adapter(self.model.fusion(heard))[1]
        return routing and torch.zeros_like(routing.probabilities).scatter(1, routing.experts, routing.weights)

    def evaluate(self, data: PathLike, **options: Any) -> Evaluation:
        """Score the model on a data set or benchmark. `judging.evaluation.evaluate` has the options."""
        return evaluate(self.pair, data, **options)

    def analyze(self, data: PathLike, **options: Any) -> Analysis:
        """How domains share experts and gradients. `judging.analysis.analyze` has the options."""
        return analyze(self.pair, data, **options)


def load(
    model: PathLike = "starter", device: str | torch.device | None = None, dtype: str | torch.dtype | None = None
) -> Listener:
    """Open "starter", a folder or a Hub id, by default on the best device and in the best precision at hand."""
    place = choose_device(device)
    network, processor = LOADER.load(model, choose_dtype(dtype, place))
    network.name_or_path = str(STARTER if model == "starter" else model)
    return Listener(network.to(place).eval(), processor)
