"""`compare`: the paper's ablations, the two token formats, and the three ways to adapt a model."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import torch

from midilm.composer import PLAIN_SAMPLING, Composer, load
from midilm.data.preparing import opened, prepare, stored_piece
from midilm.judging.captions import Caption
from midilm.judging.marks import Answer, mark
from midilm.music.description import describe_piece
from midilm.music.keys import find_key
from midilm.music.piece import Piece
from midilm.text.captions import full_caption
from midilm.tokens.encoding import Layout, encode_bars
from midilm.training import REPLACED_SETTINGS, SETTINGS, train
from moe_core import InputError, comparing
from moe_core.comparing import Comparison, Scores, Study, Subject
from moe_core.corpus.locating import locate
from moe_core.files import PathLike
from moe_core.training.settings import SETTINGS_FILE, Settings, plain_settings, read_settings

_PIECES, _SEEDS, _BARS = 96, 3, 8

# An excerpt fits the window in either format: remi+ takes up to five tokens for a note, and some for each bar.
_TOKENS_PER_NOTE = 6

_SMALL: Settings = {
    "preset": "starter",
    "hidden_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 96,
    "text_intermediate_size": 192,
    "max_music_tokens": 256,
    "steps": 1000,
    "batch_size": 16,
    "micro_batch_size": 16,
    "learning_rate": 5e-3,
    "validate_every": 500,
}

_ABLATIONS: dict[str, Settings] = {
    "full": {},
    "no-isolation": {"modality_isolation": False},
    "no-experts": {"use_experts": False},
    "neither": {"modality_isolation": False, "use_experts": False},
}
_FORMATS: dict[str, Settings] = {name: {"token_format": name} for name in ("bars", "remi+")}
_PATHS: dict[str, Settings] = {
    "music": {"adapt": "music"},
    "text": {"adapt": "text"},
    "alignment": {"lora": "attention"},
}

STUDIES = {
    "ablations": Study(lambda _: _ABLATIONS, _SMALL),
    "tokens": Study(lambda _: _FORMATS, _SMALL),
    "adaptation": Study(lambda _: _PATHS, {"model": "starter", "steps": 100}),
}

Case = tuple[Caption, Piece]


def _cases(data: PathLike, notes: int) -> Iterator[Case]:
    """The openings of validation pieces, with their captions and facts. They are the same for every run."""
    with opened(data) as prepared:
        records = [record for record in prepared.records if record.split == "validation"]
        if not records:
            raise InputError(f"{data} has no validation pieces to score on. Give more pieces.")

        for record in Random(0).sample(records, min(_PIECES, len(records))):
            whole = stored_piece(prepared, record)
            first, end = whole.note_bars[0], whole.note_bars[notes] if notes < len(whole.notes) else len(whole.bars)
            piece = whole.excerpt(first, max(first + 1, end)).without_silent_tracks()

            facts = describe_piece(whole if record.captions else piece)
            random = Random(os.fsencode(record.name))
            text = record.captions[0] if record.captions else full_caption(facts, record.metadata, random)
            yield Caption(0, text, "", None, facts.key, facts.tempo, facts.meter, frozenset(facts.programs)), piece


@torch.no_grad()
def _loss_per_note(composer: Composer, cases: Sequence[Case]) -> float:
    """In nats, over all tokens. Unlike the loss per token, it compares across token formats."""
    (model, processor), total = composer.pair, 0.0
    for caption, piece in cases:
        in_bars = processor.token_format == "bars"
        music = encode_bars(piece, Layout(ending=False)) if in_bars else processor.encode_music(piece)[:-1]
        batch = processor.pad([processor.encode_text(caption.text, truncation=True)], [music], labels=True)
        inputs = {name: each.to(model.device) for name, each in batch.items()}
        total += float(model(**inputs, num_items_in_batch=1).cross_entropy)
    return total / sum(len(piece.notes) for _, piece in cases)


def _answer(piece: Piece) -> Answer:
    """Our own key finder has music21's method and profiles, and takes a thousandth of the time."""
    return Answer.of(piece, find_key(piece.notes[piece.pitched]) if piece.pitched.any() else None)


def _obedience(composer: Composer, captions: Sequence[Caption]) -> Scores:
    """As the paper measures: nothing enforced, and plain sampling."""
    plain = {"free": True, "bars": _BARS, "truncation": True, **PLAIN_SAMPLING}
    marks = [
        mark(_answer(song.piece), caption)
        for seed in range(_SEEDS)
        for song, caption in zip(
            composer.generate([each.text for each in captions], seed=seed, **plain), captions, strict=True
        )
    ]
    given = {name: [each[name] or 0 for each in marks if name in each] for name in ("tb", "ck", "ct", "recall")}
    return {name: fmean(values) for name, values in given.items() if values}


def _measure(run: Path, device: str, shared: Settings, known: str | None = None) -> Scores:
    settings, composer = read_settings(run / SETTINGS_FILE), load(run, device)
    base = load(settings["model"], device) if "model" in settings else None
    scores: Scores = {}

    for prefix, data in {"": settings["data"], "known_": known}.items():
        if data is not None:
            cases = list(_cases(data, composer.model.config.max_music_tokens // _TOKENS_PER_NOTE))
            captions = [caption for caption, _ in cases]
            after, *before = (
                {"nll_per_note": _loss_per_note(each, cases)} | _obedience(each, captions)
                for each in filter(None, (composer, base))
            )
            scores |= {f"{prefix}{name}": value for name, value in after.items()}
            for start in before:
                scores |= {f"{prefix}{name} change": (after[name] or 0) - (start[name] or 0) for name in after}
    return scores


SUBJECT = Subject(__name__, STUDIES, SETTINGS, train, _measure, prepare, REPLACED_SETTINGS)


def compare(data: PathLike, output: PathLike, *, known: PathLike | None = None, **options: Any) -> Comparison:
    """Train variants under one budget. The options are those of `moe_core.comparing.compare`.

    `known` is music like that which a model was trained on. What adapting to `data` costs there is what it forgets.
    """
    measuring = {} if known is None else {"known": plain_settings({"data": locate(known)})["data"]}
    return comparing.compare(SUBJECT, data, output, options=measuring, **options)
