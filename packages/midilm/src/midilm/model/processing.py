"""Between people's text and music, and the model's tensors."""

import os
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, BatchFeature, ProcessorMixin

from midilm.files.reading import read_piece
from midilm.model.configuration import MidiLMConfig
from midilm.model.presets import STARTER
from midilm.music.piece import Piece
from midilm.song import Song
from midilm.tokens import vocabulary
from midilm.tokens.decoding import decode_bars
from midilm.tokens.encoding import encode_bars
from midilm.tokens.remi import decode_remi, encode_remi
from moe_core import InputError
from moe_core.conventions import IGNORED_LABEL
from moe_core.files import PathLike, user_path


def _padded(rows: Sequence[Sequence[int]], padding: int, side: str = "right", width: int = 0) -> tuple[Tensor, Tensor]:
    """The rows as one tensor, at least `width` wide, and its mask."""
    tensors = [torch.tensor(row, dtype=torch.int64) for row in [*rows, [0] * width]]
    ids = pad_sequence(tensors, batch_first=True, padding_value=padding, padding_side=side)
    mask = pad_sequence([torch.ones_like(row) for row in tensors], batch_first=True, padding_side=side)
    return ids[:-1], mask[:-1]


class MidiLMProcessor(ProcessorMixin):
    """A text tokenizer and a music token format.

    With `attend_to_padding`, every prompt is filled to `max_text_tokens` with the end token, which is not masked.
    The authors' weights were trained that way.
    """

    def __init__(
        self, tokenizer: Any, token_format: str = "bars", max_text_tokens: int = 128, attend_to_padding: bool = False
    ) -> None:
        self.token_format = token_format
        self.max_text_tokens = max_text_tokens
        self.attend_to_padding = attend_to_padding
        super().__init__(tokenizer)

    @classmethod
    def from_config(cls, config: MidiLMConfig) -> Self:
        """The processor for a new model: its text encoder's tokenizer, or else the starter's."""
        tokenizer = AutoTokenizer.from_pretrained(config.text_encoder or STARTER, trust_remote_code=False)
        return cls(tokenizer, config.token_format, config.max_text_tokens)

    @classmethod
    def from_preset(cls, name: str) -> Self:
        return cls.from_config(MidiLMConfig.from_preset(name))

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", "text_input_ids", "text_attention_mask"]

    def __call__(
        self,
        text: str | Sequence[str],
        midi: PathLike | Sequence[PathLike] | None = None,
        truncation: bool = False,
        padding: bool = True,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """Inputs for `generate`, or with one `midi` file per text, inputs and `labels` for training.

        A batch is always padded. `truncation` cuts over-long text, which is otherwise refused.
        """
        texts = [self.encode_text(each, truncation) for each in ([text] if isinstance(text, str) else text)]
        if midi is None:
            batch = self.pad(texts, [[vocabulary.BOS]] * len(texts))
        else:
            paths = [midi] if isinstance(midi, str | os.PathLike) else midi
            batch = self.pad(texts, [self.encode_music(read_piece(user_path(path))) for path in paths], labels=True)
        return BatchFeature(batch, tensor_type=return_tensors)

    def encode_text(self, text: str, truncation: bool = False) -> list[int]:
        """A prompt's ids. Empty text has none, which is the condition that guidance compares with."""
        ids: list[int] = self.tokenizer(text, verbose=False)["input_ids"] if text else []
        if len(ids) > self.max_text_tokens and not truncation:
            raise InputError(
                f"The prompt has {len(ids)} tokens, and the model reads {self.max_text_tokens}. Shorten it."
            )

        ids = ids[: self.max_text_tokens]
        return (
            ids + [self.tokenizer.eos_token_id] * (self.max_text_tokens - len(ids)) if self.attend_to_padding else ids
        )

    def encode_music(self, piece: Piece) -> list[int]:
        return encode_bars(piece) if self.token_format == "bars" else encode_remi(piece)

    def pad(
        self, texts: Sequence[Sequence[int]], music: Sequence[Sequence[int]], labels: bool = False, multiple: int = 1
    ) -> dict[str, Tensor]:
        """One batch of ids. Music to go on from is padded on the left, and music with `labels` on the right."""
        if len(texts) != len(music):
            raise InputError(f"There are {len(texts)} texts for {len(music)} pieces. Give one of each.")

        def width(rows: Sequence[Sequence[int]]) -> int:
            return -(-max(1, *map(len, rows)) // multiple) * multiple

        text_ids, text_mask = _padded(texts, 0, width=width(texts))
        ids, mask = _padded(music, vocabulary.PAD, "right" if labels else "left", width(music))
        batch = dict(zip(self.model_input_names, [ids, mask, text_ids, text_mask], strict=True))
        return batch | {"labels": self._create_labels(ids, mask.bool())} if labels else batch

    def pack(
        self, texts: Sequence[Sequence[int]], music: Sequence[Sequence[int]], multiple: int = 1
    ) -> dict[str, Tensor]:
        """Return a batch with `labels` whose music is concatenated into one row, padded to a `multiple` of tokens."""
        batch = self.pad(texts, music, labels=True)
        mask = batch.pop("attention_mask").bool()
        padding = (0, -int(mask.sum()) % multiple)

        # The last token of an example must not predict the first of the next.
        batch["labels"][:, 0] = IGNORED_LABEL
        return batch | {
            "input_ids": F.pad(batch["input_ids"][mask], padding, value=vocabulary.PAD)[None],
            "labels": F.pad(batch["labels"][mask], padding, value=IGNORED_LABEL)[None],
            "music_lengths": mask.sum(1),
        }

    def _create_labels(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return `ids` with IGNORED_LABEL at padding, and at the tokens that are only ever given to the model."""
        if self.token_format == "bars":
            mask = mask & (ids < vocabulary.LOOKAHEAD)
        return ids.masked_fill(~mask, IGNORED_LABEL)

    def decode(self, ids: Tensor | Sequence[int], skip_special_tokens: bool = True) -> Song:
        """The song that one row of `generate`'s output spells. Special tokens never become notes."""
        tokens = torch.as_tensor(ids).tolist()
        return Song((decode_bars if self.token_format == "bars" else decode_remi)(tokens).without_overlaps())

    def batch_decode(self, rows: Tensor | Sequence[Sequence[int]], skip_special_tokens: bool = True) -> list[Song]:
        return [self.decode(row) for row in rows]
