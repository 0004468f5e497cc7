"""Between MIDI files and the model's tensors."""

import os
from collections.abc import Sequence
from typing import Any, Self

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import BatchFeature, PreTrainedTokenizerFast, ProcessorMixin

from dsmr.model.configuration import DsmrConfig
from dsmr.notes import Notes, read_notes
from dsmr.performance import Performance
from dsmr.tokens import vocabulary
from dsmr.tokens.decoding import decode
from dsmr.tokens.encoding import encode
from moe_core import InputError
from moe_core.conventions import IGNORED_LABEL
from moe_core.files import PathLike, user_path
from moe_core.midi.reading import naming_file


def _named_tokens() -> Any:
    """A tokenizer between ids and their names, such as "on:60 velocity:74 wait:250ms off:60"."""
    names = vocabulary.token_names()
    words = Tokenizer(models.WordLevel({name: token for token, name in enumerate(names)}))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()

    special = {"pad_token": vocabulary.PAD, "bos_token": vocabulary.BOS, "eos_token": vocabulary.EOS}
    return PreTrainedTokenizerFast(tokenizer_object=words, **{role: names[token] for role, token in special.items()})


class DsmrProcessor(ProcessorMixin):
    """Turns performances into tokens and back. Its `tokenizer` knows the tokens' names."""

    def __init__(self, tokenizer: Any, ensemble: bool = False) -> None:
        self.ensemble = ensemble
        super().__init__(tokenizer)

    @classmethod
    def from_config(cls, config: DsmrConfig) -> Self:
        return cls(_named_tokens(), config.ensemble)

    @classmethod
    def from_preset(cls, name: str) -> Self:
        return cls.from_config(DsmrConfig.from_preset(name))

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask"]

    def __call__(
        self,
        midi: PathLike | Sequence[PathLike] | None = None,
        labels: bool = False,
        padding: bool = True,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """Inputs for `generate`: files to go on from, or without any a fresh start. A batch is always padded.

        With `labels`, these are whole pieces to train on instead.
        """
        rows = [[vocabulary.BOS]] if midi is None else []
        for path in [midi] if isinstance(midi, str | os.PathLike) else midi or []:
            with naming_file(path):
                tokens = self.encode(read_notes(user_path(path), self.ensemble))
            rows.append(tokens if labels else tokens[:-1])

        side = "right" if labels else "left"
        batch = dict(self.tokenizer.pad({"input_ids": rows}, padding_side=side, return_tensors="pt", verbose=False))
        if labels:
            batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IGNORED_LABEL)
        return BatchFeature(batch, tensor_type=return_tensors)

    def encode(self, notes: Notes) -> list[int]:
        """A whole performance's ids, from BOS to EOS."""
        return encode(notes, programs=self.ensemble).tolist()

    def decode(self, ids: Tensor | Sequence[int], skip_special_tokens: bool = True) -> Performance:
        """The performance that one row of `generate`'s output spells. Special tokens never become notes."""
        rows = torch.atleast_2d(torch.as_tensor(ids))
        if len(rows) != 1:
            raise InputError(f"These are {len(rows)} rows of ids. Decode one, or all with batch_decode.")
        return Performance.from_notes(decode(rows[0].tolist()))

    def batch_decode(
        self, rows: Tensor | Sequence[Sequence[int]], skip_special_tokens: bool = True
    ) -> list[Performance]:
        return [self.decode(row) for row in rows]
