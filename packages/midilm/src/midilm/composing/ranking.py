"""Which of several takes is likeliest to please: how well it fits its prompt, less what is musically amiss."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from midilm.composing.gaps import Gaps
from midilm.composing.harmony import clash_share
from midilm.composing.passes import encode_prompt
from midilm.model.loading import Pair
from midilm.music.chords import key_of_passage
from midilm.music.keys import Key
from midilm.music.piece import DRUMS, Array, Piece, in_order
from midilm.song import Song

# What each check counts for in a take's score.
WEIGHTS = {"fit": 5.0, "in_key": 0.5, "clashes": -2.0, "repeats": -0.5, "leaps": -1.0, "rests": -0.5, "imbalance": -0.3}
WEIGHTS["unchanged"] = -0.5

_TOKENS_READ = 384
_LEAP = 12


def prompt_fits(pair: Pair, caption: str, pieces: Sequence[Piece]) -> list[float]:
    """For each piece, by how many nats a token the caption makes its start likelier."""
    model, processor = pair
    if not caption:
        return [0.0] * len(pieces)

    music = [processor.encode_music(piece)[: min(_TOKENS_READ, model.config.max_music_tokens)] for piece in pieces]
    texts = [encode_prompt(pair, each) for each in (caption, "") for _ in pieces]
    batch = {
        name: each.to(model.get_execution_device())
        for name, each in processor.pad(texts, music * 2, labels=True).items()
    }
    targets = batch.pop("labels")[:, 1:]

    with torch.no_grad():
        logits = model(**batch).logits[:, :-1].float()
    losses = torch.nn.functional.cross_entropy(logits.mT, targets, reduction="none").sum(1) / (targets >= 0).sum(1)
    return (losses[len(pieces) :] - losses[: len(pieces)]).tolist()


def musical_checks(given: Piece, notes: Array, bars: range, key: Key) -> dict[str, float]:
    """Shares, about new `notes` in `bars` of a piece that otherwise has only the `given` ones.

    `in_key`: whether the whole is in the key that was meant. `clashes`: of the new notes' time, a semitone from another
    part's. `repeats` and `leaps`: of the steps in each part's top line, with the steps into and out of it. `rests`: of
    its bars. `imbalance` is how far, in doublings, a part's notes per bar are from what it has elsewhere.
    """
    whole = replace(given, notes=in_order(np.concatenate([given.notes, notes])))
    near = whole.excerpt(max(0, bars.start - 1), min(len(whole.bars), bars.stop + 1))
    pitched, own_bars = near.notes[near.pitched], given.bar_lines.searchsorted(notes["start"], "right")

    steps, rests, imbalances = [np.zeros(0)], [], []
    for track in np.unique(notes["track"]).tolist():
        is_own, before = notes["track"] == track, given.note_bars[given.notes["track"] == track]
        rests.append(1 - len(set(own_bars[is_own])) / len(bars))
        if len(before):
            imbalances.append(abs(np.log2(is_own.sum() / len(bars) / (len(before) / len(set(before))))))
        if given.programs[track] != DRUMS:
            line = near.notes[near.notes["track"] == track]
            top = np.maximum.reduceat(line["pitch"].astype(int), np.unique(line["start"], return_index=True)[1])
            steps.append(np.abs(np.diff(top)))

    moves, new = np.concatenate(steps), notes[np.array(given.programs)[notes["track"]] != DRUMS]
    return {
        "in_key": float(not len(pitched) or key_of_passage(near).transposed(0) == key.transposed(0)),
        "clashes": clash_share(new, whole.notes[whole.pitched]),
        "repeats": float(np.mean(moves == 0)) if len(moves) else 0.0,
        "leaps": float(np.mean(moves > _LEAP)) if len(moves) else 0.0,
        "rests": float(np.mean(rests)),
        "imbalance": float(np.mean(imbalances or [0])),
    }


def scored(checks: dict[str, float]) -> dict[str, float]:
    """The checks, rounded, under their weighted sum."""
    score = sum(WEIGHTS[name] * value for name, value in checks.items())
    return {name: round(value, 3) for name, value in ({"score": score} | checks).items()}


def ranked(pair: Pair, takes: Sequence[Song], written: Sequence[Array], gaps: Gaps | None = None) -> list[Song]:
    """The takes with their checks, best first. `written` has each one's notes in the `gaps`, or else all its notes."""
    excerpts, checks = [], []
    for song, notes in zip(takes, written, strict=True):
        given = gaps.piece if gaps else replace(song.piece, notes=notes[:0])
        bars = gaps.bars if gaps else range(len(given.bars))
        excerpts.append(replace(given, notes=notes).excerpt(bars.start, bars.stop).without_silent_tracks())
        checks.append(musical_checks(given, notes, bars, song.controls.key or song.piece.key_at(0)))
        if gaps:
            before, now = (set(each[["start", "pitch", "track"]].tolist()) for each in (gaps.original.notes, notes))
            checks[-1]["unchanged"] = len(before & now) / len(now)

    fits = prompt_fits(pair, takes[0].prompt.strip(), excerpts)
    scores = (scored({"fit": fit} | each) for fit, each in zip(fits, checks, strict=True))
    return sorted((replace(song, checks=next(scores)) for song in takes), key=lambda song: -song.checks["score"])
