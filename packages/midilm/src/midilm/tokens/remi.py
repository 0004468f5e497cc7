"""The paper's format: miditok's REMI with tempos, time signatures and programs, 515 tokens."""

from collections.abc import Sequence
from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
from symusic import Score

from midilm.music.piece import STEPS_PER_QUARTER, Array, Meter, Piece
from midilm.music.reading import piece_from_score
from midilm.music.writing import to_midi
from moe_core import InputError

SIZE = 515


@cache
def remi_tokenizer() -> Any:
    """miditok's tokenizer, with the ranges that its release 3.0.5 took by default."""
    from miditok import REMI, TokenizerConfig

    config = TokenizerConfig(
        pitch_range=(21, 108),
        drums_pitch_range=(27, 87),
        special_tokens=["PAD", "BOS", "EOS"],
        use_tempos=True,
        use_time_signatures=True,
        use_programs=True,
    )
    return REMI(config)


@cache
def remi_values(kind: str) -> dict[str, int]:
    """The ids of one kind of token, such as "Pitch", by the text of their value."""
    prefix = f"{kind}_"
    return {
        name.removeprefix(prefix): token for name, token in remi_tokenizer().vocab.items() if name.startswith(prefix)
    }


def find_remi_meter(meter: Meter) -> Meter | None:
    """Return `meter` if the format has it, or else one whose bars are as long and divide alike, or None."""
    candidates = [meter]
    if meter.denominator < 4:
        candidates.append(Meter(meter.numerator * 4 // meter.denominator, 4))
    elif meter.numerator % 3 and meter.steps % STEPS_PER_QUARTER == 0:
        candidates.append(Meter(meter.steps // STEPS_PER_QUARTER, 4))
    return next((candidate for candidate in candidates if str(candidate) in remi_values("TimeSig")), None)


def find_unsupported_meters(bars: Array) -> list[Meter]:
    """Return the metres of a BAR array that the format cannot express."""
    meters = (Meter(*pair) for pair in sorted(set(bars[["numerator", "denominator"]].tolist())))
    return [meter for meter in meters if find_remi_meter(meter) is None]


def encode_remi(piece: Piece) -> list[int]:
    """The tokens of a piece, between the start and end tokens."""
    if unsupported := find_unsupported_meters(piece.bars):
        raise InputError(f"The remi+ format has no {unsupported[0]} metre. Use a model with `bars` tokens.")

    file = BytesIO()
    to_midi(piece).save(file=file)
    score: Any = Score.from_midi(file.getvalue())
    for signature in score.time_signatures:
        meter = Meter(signature.numerator, signature.denominator)
        signature.numerator, signature.denominator = find_remi_meter(meter) or meter

    tokenizer = remi_tokenizer()
    return [tokenizer["BOS_None"], *tokenizer.encode(score).ids, tokenizer["EOS_None"]]


def decode_remi(tokens: Sequence[int]) -> Piece:
    """The piece that the tokens spell, up to the first end token."""
    tokenizer, ids = remi_tokenizer(), list(tokens)
    if tokenizer["EOS_None"] in ids:
        ids = ids[: ids.index(tokenizer["EOS_None"])]
    return piece_from_score(tokenizer.decode(np.array(ids)))
