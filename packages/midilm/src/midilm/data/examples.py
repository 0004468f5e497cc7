"""Training examples. Each is cut, arranged, captioned and tokenized when it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from random import Random

import numpy as np
import torch
from torch import Tensor

from midilm.data import arranging
from midilm.data.accents import add_accents
from midilm.data.augmentation import Augmentation
from midilm.data.preparing import stored_piece
from midilm.data.windows import EncodedWindow, Window, cut_window, encode_window
from midilm.model.processing import MidiLMProcessor
from midilm.music.description import describe_piece
from midilm.music.patterns import find_patterns
from midilm.music.piece import DRUMS
from midilm.text.captions import random_caption
from midilm.text.transposing import transpose_caption
from midilm.tokens.remi import find_unsupported_meters
from midilm.tokens.vocabulary import BAR
from moe_core import InputError
from moe_core.corpus.prepared import PreparedData

# Shapes that repeat let the CPU's product library reuse its compiled code.
_LENGTH_MULTIPLE = 32

_SHORT_WINDOW_FRACTIONS = 1 / 6, 2 / 3
_HEADER_WINDOW_TOKEN_COUNT = 384
_HEADER_BPM_RANGE = 30, 256

# A window's length depends on its density, so a caption that stated it would make "five minutes" mean "sparse".
_CAPTION_LENGTH_RANGE = 4, 300

# A caption names only the patterns that already hold in this many first bars.
_OPENING_BAR_COUNT = 8


@dataclass(frozen=True)
class Example:
    """A caption, its token ids, and the music's token ids."""

    caption: str
    text: list[int]
    music: list[int]

    def __len__(self) -> int:
        return len(self.music)


def _sample_log_uniform(low: float, high: float, random: Random) -> float:
    return float(low * (high / low) ** random.random())


def _arrange_window(
    window: Window, metadata: dict[str, str], augmentation: Augmentation, random: Random
) -> tuple[Window, dict[str, str]]:
    """Change instruments, tempo and metre. With drums, the first two belong to the genre, so they change less."""
    piece = window.piece
    has_drums = DRUMS in piece.programs
    stated_topics = set(window.stated_topics)

    if random.random() < augmentation.rescore / (4 if has_drums else 1):
        is_chordal = len(piece.notes) > 1.6 * len(np.unique(piece.notes["start"]))
        if piece.programs == (0,) and is_chordal and random.random() < 0.5:
            piece = arranging.with_melody_apart(piece)
        piece = arranging.rescored(piece, random)
        stated_topics.add("instruments")
    if random.random() < augmentation.vary_tempo:
        piece = arranging.at_speed(piece, random.lognormvariate(0, 0.06 if has_drums else 0.2))
    if random.random() < augmentation.odd_meters and (recut := arranging.in_another_meter(piece, random)):
        # It may still be rock, but it is no longer a waltz or a reel.
        piece = recut
        metadata = {"genre": metadata.get("genre", "").split(";")[0]}
        stated_topics.add("meter")
    return replace(window, piece=piece, stated_topics=frozenset(stated_topics)), metadata


def _write_caption(encoded: EncodedWindow, metadata: dict[str, str], topics: frozenset[str], random: Random) -> str:
    piece = encoded.piece
    description = describe_piece(piece, encoded.chords)
    patterns = description.patterns
    if patterns and len(piece.bars) > 1.5 * _OPENING_BAR_COUNT:
        opening_patterns = find_patterns(piece.excerpt(0, _OPENING_BAR_COUNT))
        patterns = tuple(pattern for pattern in patterns if pattern in opening_patterns)

    description = replace(
        description,
        patterns=patterns,
        bars=round(_sample_log_uniform(*_CAPTION_LENGTH_RANGE, random)),
        seconds=random.randint(*_CAPTION_LENGTH_RANGE),
    )
    return random_caption(description, metadata, random, stated=topics)


class Examples:
    """The examples of one split, of at most `length` tokens. Example `index` depends only on `seed` and the data."""

    def __init__(
        self,
        data: PreparedData,
        split: str,
        processor: MidiLMProcessor,
        length: int,
        augmentation: Augmentation,
        seed: int,
    ) -> None:
        self.data = data
        self.processor = processor
        self.length = length
        self.augmentation = augmentation
        self.seed = seed
        self.records = [record for record in data.records if record.split == split]
        self.skipped: dict[str, str] = {}
        if processor.token_format == "remi+":
            self._skip_unsupported_meters(split)
        self.weights = list(accumulate(record.weight for record in self.records))

    def _skip_unsupported_meters(self, split: str) -> None:
        """Leave out, and name in `skipped`, the pieces in a metre that remi+ lacks. No augmentation makes one."""
        self.augmentation = replace(self.augmentation, odd_meters=0)
        for record in self.records:
            if meters := find_unsupported_meters(self.data.arrays(record)["bars"]):
                self.skipped[record.name] = f"remi+ has no {meters[0]} metre"
        self.records = [record for record in self.records if record.name not in self.skipped]
        if self.skipped and not self.records and split == "train":
            name, reason = next(iter(self.skipped.items()))
            raise InputError(f"No piece is left to train on ({name}: {reason}). Set token_format=bars.")

    def draw(self, index: int) -> Example:
        """Return example `index` of an endless stream."""
        random = Random(f"{self.seed} {index}")
        record = random.choices(self.records, cum_weights=self.weights)[0]
        caption = random.choice(record.captions) if record.captions else ""
        metadata = record.metadata
        augmentation = replace(self.augmentation, fewer_tracks=0) if caption else self.augmentation

        # The paper's format has no header, so its sequences must start where the piece does.
        has_header = self.processor.token_format == "bars"
        is_header_only = has_header and random.random() < augmentation.headers
        token_count = self.length
        if is_header_only:
            token_count = min(token_count, _HEADER_WINDOW_TOKEN_COUNT)
            # Only the header is kept, so metres that are rare in the data cost little to teach.
            augmentation = replace(augmentation, odd_meters=min(1, 4 * augmentation.odd_meters), chords=0, lookahead=0)
        elif random.random() < augmentation.short_windows:
            token_count = int(token_count * _sample_log_uniform(*_SHORT_WINDOW_FRACTIONS, random))

        window = cut_window(stored_piece(self.data, record), token_count, augmentation, random, not has_header)
        if not caption:
            window, metadata = _arrange_window(window, metadata, augmentation, random)
        if is_header_only and not caption:
            bpm = round(_sample_log_uniform(*_HEADER_BPM_RANGE, random))
            topics = window.stated_topics | {"tempo"}
            window = replace(window, piece=arranging.at_tempo(window.piece, bpm), stated_topics=topics)

        if random.random() < augmentation.transpose and (semitones := random.randint(-5, 6)):
            transposed_caption = transpose_caption(caption, semitones) if caption else ""
            if transposed_caption is not None:
                window = replace(window, piece=arranging.transposed(window.piece, semitones))
                caption = transposed_caption

        if random.random() < augmentation.flat_dynamics:
            window = replace(window, piece=arranging.with_flat_dynamics(window.piece))
        elif random.random() < augmentation.accents:
            window = replace(window, piece=add_accents(window.piece))

        encoded = self._encode(window, token_count, augmentation, random)
        music = encoded.tokens
        if is_header_only and BAR in music:
            music = music[: music.index(BAR) + 1]
        if not is_header_only and random.random() < augmentation.caption_dropout:
            caption = ""
        elif not caption:
            caption = _write_caption(encoded, metadata, window.stated_topics, random)
        return Example(caption, self.processor.encode_text(caption, truncation=True), music)

    def _encode(self, window: Window, token_count: int, augmentation: Augmentation, random: Random) -> EncodedWindow:
        if self.processor.token_format == "bars":
            return encode_window(window, token_count, augmentation, random)

        piece = window.piece.without_silent_tracks()
        tokens = self.processor.encode_music(piece)[: None if window.has_ending else -1]
        return EncodedWindow(piece, [], tokens[:token_count])

    def collate(self, examples: Sequence[Example], header_loss_weight: float = 1.0) -> dict[str, Tensor]:
        """Return `examples` as one packed batch. `header_loss_weight` scales the loss up to each one's first `Bar`."""
        texts = [example.text for example in examples]
        music = [example.music for example in examples]
        batch = self.processor.pack(texts, music, multiple=_LENGTH_MULTIPLE)
        if header_loss_weight == 1 or self.processor.token_format != "bars":
            return batch

        loss_weights = torch.ones(batch["labels"].shape)
        start = 0
        for tokens in music:
            header_length = tokens.index(BAR) + 1 if BAR in tokens else len(tokens)
            loss_weights[0, start : start + header_length] = header_loss_weight
            start += len(tokens)
        return batch | {"loss_weights": loss_weights}
