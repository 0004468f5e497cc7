"""`load`, and what a loaded model does: generate, continue, play live and evaluate."""

import os
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import torch
from mido import MidiFile

from dsmr.evaluating import Evaluation, evaluate
from dsmr.live.context import Context
from dsmr.live.starting import LiveOptions, play_live
from dsmr.model.budgeting import halving_on_failure
from dsmr.model.loading import LOADER, shape_memory
from dsmr.model.modeling import DsmrForCausalLM
from dsmr.model.processing import DsmrProcessor
from dsmr.notes import Notes
from dsmr.performance import Performance
from dsmr.playing.improvising import Improviser
from dsmr.playing.joining import Opening
from dsmr.playing.keyboard import Keyboard
from dsmr.playing.sampling import PianoSampler
from dsmr.tokens.vocabulary import BOS, OFF, PROGRAM
from moe_core import InputError
from moe_core.decoding import decode
from moe_core.devices import choose_device, choose_precision
from moe_core.files import PathLike, user_path
from moe_core.midi.music import Music
from moe_core.midi.reading import MAX_SECONDS, naming_file
from moe_core.midi.splicing import copied

Source: TypeAlias = PathLike | Music | MidiFile


def _check_length(seconds: float) -> None:
    if not isinstance(seconds, Real) or not 1 <= float(seconds) <= MAX_SECONDS:
        raise InputError(f"The length is from 1 to {MAX_SECONDS:,} seconds, not {seconds!r}.")


def _opening(source: Source, ensemble: bool) -> Opening:
    if isinstance(source, Music | MidiFile):
        with naming_file("That performance"):
            music = source if isinstance(source, Music) else Performance(copied(source))
            return Opening.of(music.to_bytes(), ensemble)
    with naming_file(source):
        return Opening.of(user_path(source), ensemble)


@dataclass(frozen=True)
class Pianist:
    """A model and its processor, both plain Hugging Face objects."""

    model: DsmrForCausalLM
    processor: DsmrProcessor

    def __repr__(self) -> str:
        return f"Pianist({self.model.name_or_path!r}, device={self.model.device}, dtype={self.model.dtype})"

    def generate(
        self,
        seconds: float = 60,
        *,
        seed: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
    ) -> Performance:
        """A new piece of this length."""
        _check_length(seconds)
        sampler = PianoSampler(seed, temperature, top_p)
        notes = self._improvise([BOS], seconds, sampler, range(len(PROGRAM)) if self.model.config.ensemble else ())
        return Performance.from_notes(notes, **self._facts(sampler))

    def continue_(
        self,
        source: Source,
        seconds: float = 60,
        *,
        seed: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
    ) -> Performance:
        """A file or an earlier result, unchanged, and then so many seconds more from where its last key comes up."""
        _check_length(seconds)
        sampler, ensemble = PianoSampler(seed, temperature, top_p), self.model.config.ensemble
        opening = _opening(source, ensemble)
        notes = self._improvise(opening.tokens, seconds, sampler, list(opening.parts) if ensemble else ())
        return opening.followed_by(notes, **self._facts(sampler))

    def live(
        self,
        mode: str = "respond",
        *,
        after: Source | None = None,
        seed: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        **options: Any,
    ) -> Performance:
        """Play with a person until Ctrl-C, and return the duet. `options` are those of LiveOptions.

        `after` is a performance that the model remembers from the start.
        """
        sampler, chosen = PianoSampler(seed, temperature, top_p), LiveOptions(mode, **options)
        if not chosen.takes_turns and "duets" not in self.model.get_trained_features():
            raise InputError(
                "The mode accompany needs a model trained on duets, and this one was trained with duets=0. "
                "Use the mode respond, or fine-tune the model with duets above 0."
            )

        tokens = [BOS] if after is None else _opening(after, ensemble=False).tokens
        tokens += [OFF[key] for _, key in Keyboard(tokens).held]
        context = halving_on_failure(self.model.config, lambda: Context(self.model, tokens))
        return play_live(context, sampler, chosen, self._facts(sampler))

    def evaluate(
        self, *paths: PathLike | Sequence[PathLike], split: str | None = None, themes: int | None = None
    ) -> Evaluation:
        """The loss on these files, and all in these folders. With `split`, on those that a table puts in it.

        `themes` is a distance in tokens, at which the recall of each piece's opening is tested too.
        """
        listed = [path for each in paths for path in ([each] if isinstance(each, str | os.PathLike) else each)]
        return evaluate(self.model, listed, split, themes)

    def _improvise(self, prompt: list[int], seconds: float, sampler: PianoSampler, programs: Collection[int]) -> Notes:
        ids = torch.tensor([prompt[:-1]], dtype=torch.int64, device=self.model.get_execution_device())
        use_cues = "endings" in self.model.get_trained_features()

        def attempt() -> Notes:
            improviser = Improviser(prompt, seconds, deepcopy(sampler), programs, use_cues)
            decode(self.model.start_decoding(ids), [improviser.write()])
            return improviser.notes()

        return halving_on_failure(self.model.config, attempt)

    def _facts(self, sampler: PianoSampler) -> dict[str, Any]:
        config = self.model.config
        changes = {"horizon_changes": config.horizon_changes} if config.horizon_changes else {}
        return sampler.facts | {"horizons": config.horizons} | changes


def load(
    model: PathLike = "starter",
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    **memory_options: Any,
) -> Pianist:
    """Open "starter", a folder or a Hub id, by default on the best device and in the best precision at hand.

    `memory_options` are `memory` (a size such as "2GB"), `cached_share`, `long_layers_in_fp32`, and `schedule` with
    the other fields of a Schedule.
    """
    place = choose_device(device)
    precision, is_int8 = choose_precision(dtype, place)

    # Layers that stay in fp32 must not be rounded on the way.
    is_mixed = memory_options.get("long_layers_in_fp32") or LOADER.load_config(model).long_layers_in_fp32
    network, processor = LOADER.load(model, torch.float32 if is_mixed else precision)
    network = network.to_int8() if is_int8 else network
    processor.ensemble = network.config.ensemble
    shape_memory(network.config, precision, place, **memory_options)
    return Pianist(network.with_precision(precision).to(place).eval(), processor)
