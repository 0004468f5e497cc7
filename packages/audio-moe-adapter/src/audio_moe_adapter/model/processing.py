"""Between people's recordings and words, and the model's tensors."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from jinja2 import TemplateError
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, BatchFeature, ProcessorMixin, WhisperFeatureExtractor

from audio_moe_adapter.containers import Warn
from audio_moe_adapter.model import chat
from audio_moe_adapter.model.chat import AUDIO_TOKEN, Message
from audio_moe_adapter.model.configuration import CHUNK_FRAMES, AudioMoeConfig
from audio_moe_adapter.model.pretrained import DOWNLOAD_OPTIONS, fetching, resolve_moved_part
from audio_moe_adapter.sound import SAMPLE_RATE, Audio, Samples, attach_sampling_rate, naming, read_audio
from moe_core import InputError
from moe_core.conventions import IGNORED_LABEL

_FRAME_SAMPLES = 320
_CHUNK_SAMPLES = CHUNK_FRAMES * _FRAME_SAMPLES

_ROOM_FOR_TEXT = 256

# Clips are brought to this peak, but one that is nearly silent is not made to roar.
_PEAK, _QUIETEST_PEAK = 0.7, 0.02


@dataclass(frozen=True)
class Tokens:
    """One conversation. `audio` marks the placeholders, and `answers` what the loss covers."""

    ids: list[int]
    audio: list[bool]
    answers: list[bool]

    def __len__(self) -> int:
        return len(self.ids)


class AudioMoeProcessor(ProcessorMixin):
    """Log-mel chunks for Whisper, and the language model's own tokenizer and chat format, loaded by name."""

    audio_token = AUDIO_TOKEN

    def __init__(
        self,
        language_model: str,
        language_model_revision: str | None,
        context: int,
        mel_bins: int,
        frames_per_token: int,
        silence_seconds: float,
        normalize_loudness: bool,
        system_prompt: str,
        added_tokens: Sequence[tuple[str, bool]] = (),
    ) -> None:
        super().__init__()
        self.language_model, self.language_model_revision = language_model, language_model_revision
        self.context, self.system_prompt = context, system_prompt
        self.mel_bins, self.frames_per_token = mel_bins, frames_per_token
        self.silence_seconds, self.normalize_loudness = silence_seconds, normalize_loudness
        self.added_tokens = added_tokens
        self._base_vocab_size: int | None = None
        self._download_options: dict[str, Any] = {}

    @classmethod
    def from_config(cls, config: AudioMoeConfig) -> Self:
        config.look_up_parts(revisions=False)
        text = config.language_model, config.language_model_revision, config.shape("language_model")["context"]
        sound = config.shape(config.parts[0])["mel_bins"], config.frames_per_token, config.silence_seconds
        return cls(*text, *sound, config.normalize_loudness, config.system_prompt)

    @classmethod
    def from_preset(cls, name: str, **changes: Any) -> Self:
        return cls.from_config(AudioMoeConfig.from_preset(name, **changes))

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Self:
        processor = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        processor.language_model = resolve_moved_part(processor.language_model, pretrained_model_name_or_path)
        processor._download_options = {key: kwargs[key] for key in DOWNLOAD_OPTIONS if key in kwargs}
        return processor

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in inspect.signature(self.__init__).parameters}  # type: ignore[misc]
        # Tokens that the user added, in order of id, each with whether it is special.
        if self._base_vocab_size is not None:
            tokens = sorted(self.tokenizer.added_tokens_decoder.items())
            fields["added_tokens"] = [
                (token.content, token.special) for index, token in tokens if index >= self._base_vocab_size
            ]
        if not fields["added_tokens"]:
            del fields["added_tokens"]
        return fields | {"processor_class": type(self).__name__}

    @cached_property
    def tokenizer(self) -> Any:
        options = {"revision": self.language_model_revision, "trust_remote_code": False, **self._download_options}
        with fetching(self.language_model, **options):
            tokenizer = AutoTokenizer.from_pretrained(self.language_model, **options)

        # The model never sees this id, so its embeddings need not grow.
        tokenizer.add_tokens([AUDIO_TOKEN], special_tokens=True)
        self._base_vocab_size = len(tokenizer)
        for content, is_special in self.added_tokens:
            tokenizer.add_tokens([content], special_tokens=is_special)
        tokenizer.chat_template = tokenizer.chat_template or chat.PLAIN_TEMPLATE
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer

    @cached_property
    def feature_extractor(self) -> Any:
        return WhisperFeatureExtractor(feature_size=self.mel_bins)

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", "audio_mask", "input_features", "feature_attention_mask", "chunk_tokens"]

    @property
    def token_samples(self) -> int:
        return self.frames_per_token * _FRAME_SAMPLES

    def read(self, audio: Audio, warn: Warn | None = None) -> Samples:
        """A recording's samples. What is refused is refused with a reason, which `naming` completes."""
        limit = f"which is all that fits the language model's {self.context:,} tokens. Ask in windows, or cut it"
        max_samples = (self.context - min(_ROOM_FOR_TEXT, self.context // 2)) * self.token_samples
        return read_audio(audio, max_samples, limit, warn)

    def count_tokens(self, samples: Samples) -> int:
        return -(-len(samples) // self.token_samples)

    def encode_sound(self, clips: Sequence[Samples]) -> dict[str, Tensor]:
        """The clips in chunks of up to 30 s. A shorter one is followed by a little silence, which Whisper expects."""
        silence = round(self.silence_seconds * SAMPLE_RATE / self.token_samples)
        mels, counts = [], []
        for clip in clips:
            gain = _PEAK / max(float(np.abs(clip).max()), _QUIETEST_PEAK) if self.normalize_loudness else 1.0
            for chunk in np.split(gain * clip, range(_CHUNK_SAMPLES, len(clip), _CHUNK_SAMPLES)):
                counts.append(self.count_tokens(chunk))
                length = min(_CHUNK_SAMPLES, (counts[-1] + silence) * self.token_samples)
                options = {"sampling_rate": SAMPLE_RATE, "max_length": length, "return_tensors": "pt"}
                mels.append(self.feature_extractor(chunk, **options).input_features[0].T)

        return {
            "input_features": pad_sequence(mels, batch_first=True).mT,
            "feature_attention_mask": pad_sequence([torch.ones(len(each), dtype=torch.int64) for each in mels], True),
            "chunk_tokens": torch.tensor(counts),
        }

    def render(self, messages: list[dict[str, str]], **options: Any) -> tuple[str, list[tuple[int, int]]]:
        """Flat messages as text, under the system prompt if they have none and the template takes one."""
        options = {"enable_thinking": False} | options
        if self.system_prompt and messages[0]["role"] != "system":
            try:
                return chat.render(
                    self.tokenizer, [{"role": "system", "content": self.system_prompt}, *messages], **options
                )
            except TemplateError:
                pass
        try:
            return chat.render(self.tokenizer, messages, **options)
        except TemplateError as error:
            raise InputError(f"The language model's chat format refuses this conversation: {error}.") from None

    def tokenize(self, text: str, clip_tokens: Sequence[int], answers: Sequence[tuple[int, int]] = ()) -> Tokens:
        """Rendered text as ids, with as many placeholders for each clip as it has tokens."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids = np.array(encoded.input_ids)
        placeholder = self.tokenizer.convert_tokens_to_ids(AUDIO_TOKEN)
        is_audio = ids == placeholder
        if is_audio.sum() != len(clip_tokens):
            raise InputError(
                f"The text has {is_audio.sum()} of {AUDIO_TOKEN} for {len(clip_tokens)} clips. Match them."
            )

        repeats = np.ones_like(ids)
        repeats[is_audio] = clip_tokens
        if repeats.sum() >= self.context:
            seconds = sum(clip_tokens) * self.token_samples / SAMPLE_RATE
            raise InputError(
                f"The text and {seconds:,.0f} s of audio take {repeats.sum():,} tokens, and the language model reads "
                f"{self.context:,}, its answer included. Ask in windows, or give less."
            )

        in_answer = np.array(chat.answer_mask(text, encoded.offset_mapping, list(answers))) & ~is_audio
        columns = np.where(is_audio, self.tokenizer.pad_token_id, ids), is_audio, in_answer
        return Tokens(*(np.repeat(column, repeats).tolist() for column in columns))

    def pad(self, rows: Sequence[Tokens], labels: bool = False, side: str | None = None) -> dict[str, Tensor]:
        """One batch. A prompt to go on from is padded on the left, and a conversation with `labels` on the right."""

        def padded(values: list[list[Any]], padding: int = 0) -> Tensor:
            tensors = [torch.tensor(each) for each in values]
            return pad_sequence(tensors, True, padding, padding_side=side or ("right" if labels else "left"))

        ids = padded([row.ids for row in rows], self.tokenizer.pad_token_id)
        batch = {"input_ids": ids, "attention_mask": padded([[1] * len(row) for row in rows])}
        batch["audio_mask"] = padded([row.audio for row in rows])
        return batch | {"labels": ids.where(padded([row.answers for row in rows]), IGNORED_LABEL)} if labels else batch

    def _encode(
        self, rendered: Sequence[tuple[str, Sequence[tuple[int, int]]]], audio: Sequence[Audio], **padding: Any
    ) -> dict[str, Tensor]:
        clips, rows = [], []
        for each in audio:
            with naming(each):
                clips.append(self.read(each))

        counts = [self.count_tokens(clip) for clip in clips]
        for number, (text, answers) in enumerate(rendered, 1):
            taken = text.count(AUDIO_TOKEN) if number < len(rendered) else len(counts)
            rows.append(self.tokenize(text, counts[:taken], answers))
            del counts[:taken]
        return self.pad(rows, **padding) | (self.encode_sound(clips) if clips else {})

    def __call__(
        self,
        text: str | Sequence[str],
        audio: Audio | Sequence[Audio] | None = None,
        sampling_rate: int = SAMPLE_RATE,
        padding: bool = True,
        padding_side: str | None = None,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """Inputs from text that is in the chat format already, with one <|audio|> for each clip.

        Arrays are at `sampling_rate`. A batch is always padded.
        """
        clips = [] if audio is None else audio if isinstance(audio, list | tuple) else [audio]
        clips = [attach_sampling_rate(clip, sampling_rate) for clip in clips]
        rendered = [(each, ()) for each in ([text] if isinstance(text, str) else text)]
        return BatchFeature(self._encode(rendered, clips, side=padding_side), tensor_type=return_tensors)

    def apply_chat_template(
        self,
        conversation: Sequence[Message] | Sequence[Sequence[Message]],
        tokenize: bool = False,
        return_dict: bool = True,
        return_tensors: str = "pt",
        padding: bool = True,
        output_labels: bool = False,
        sampling_rate: int | None = None,
        **options: Any,
    ) -> Any:
        """One conversation or a batch as text, or with `tokenize` as the model's inputs.

        `output_labels` adds `labels` that cover the assistant's answers alone. `options` go to the chat template.
        `sampling_rate`, also accepted in `processor_kwargs` or `audio_kwargs`, applies to arrays that state none.
        """
        processor_options = options.pop("processor_kwargs", None) or {}
        audio_options = options.pop("audio_kwargs", None) or processor_options.get("audio_kwargs") or {}
        sampling_rate = sampling_rate or processor_options.get("sampling_rate") or audio_options.get("sampling_rate")
        with_mask = options.pop("return_assistant_tokens_mask", False)
        is_batch = bool(conversation) and not isinstance(conversation[0], Mapping)
        batch: Any = conversation if is_batch else [conversation]
        flat = [chat.flatten(each) for each in batch]
        rendered = [self.render(messages, **options) for messages, _ in flat]
        if not tokenize:
            return [text for text, _ in rendered] if is_batch else rendered[0][0]

        audio = chat.require_clips([attach_sampling_rate(clip, sampling_rate) for _, clips in flat for clip in clips])
        inputs = BatchFeature(
            self._encode(rendered, audio, labels=output_labels or with_mask), tensor_type=return_tensors
        )
        if with_mask:
            inputs["assistant_masks"] = ((inputs.get if output_labels else inputs.pop)("labels") != IGNORED_LABEL) * 1
        return inputs if return_dict else inputs["input_ids"]
