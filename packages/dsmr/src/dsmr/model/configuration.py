"""The model's shape, and its memory's."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from inspect import get_annotations
from itertools import groupby
from typing import Any, Self

import torch
from transformers import PreTrainedConfig

from dsmr.model.presets import preset_fields
from dsmr.tokens import vocabulary
from moe_core import InputError
from moe_core.errors import require_format
from moe_core.schedules import LongPlacement, schedule_horizons

# Only int8 checkpoints have format 2, so any release opens the others.
FORMAT_VERSION = 2

MAX_HORIZON = 2**24

# These can change in a trained model.
ADJUSTABLE_FIELDS = set(
    "horizons horizon_changes segment_size ensemble long_layers_in_fp32 cached_share structure_weight".split()
)

# Several instruments take more tokens for each second. The paper allows them 20 to 30% more.
ENSEMBLE_BUDGET = 1.25


@dataclass(frozen=True)
class Schedule:
    """A request for horizons, as `moe_core.schedules` reads it. Budget and long horizon default to the model's."""

    schedule: str = "two-scale"
    budget: int | None = None
    long_horizon: int | None = None
    long_layers: int = 1
    placement: LongPlacement = "row"
    placement_seed: int = 0

    def horizons(self, current: Sequence[int]) -> list[int]:
        budget = sum(current) if self.budget is None else self.budget
        long = max(current) if self.long_horizon is None else self.long_horizon
        placed = self.long_layers, self.placement, self.placement_seed
        return schedule_horizons(self.schedule, len(current), budget, long, *placed)


SCHEDULE_FIELDS = get_annotations(Schedule)


def horizons_text(horizons: Sequence[int]) -> str:
    """Horizons as --schedule takes them, such as 31744,17x3734."""
    runs = [(len(list(run)), horizon) for horizon, run in groupby(horizons)]
    return ",".join(f"{count}x{horizon}" if count > 1 else str(horizon) for count, horizon in runs)


class DsmrConfig(PreTrainedConfig):
    """The defaults are the starter's. `horizons` has one number of tokens for each layer, lowest first.

    The long layers are those with the longest horizon. With `long_layers_in_fp32` they stay in fp32 whatever the others
    run in. With a `cached_share` below 1 they keep only that share of each segment, which reaches as far back with
    fewer tokens. `ensemble` names instruments in the tokens. `structure_weight` is that of the structure loss.
    With `int8`, the layers' matrices and the memory are int8 rows.
    """

    model_type = "dsmr"
    keys_to_ignore_at_inference = ["cache", "cross_entropy", "structure_loss"]  # noqa: RUF012

    format_version: int = 1
    int8: bool = False
    vocab_size: int = vocabulary.SIZE
    ensemble: bool = False

    hidden_size: int = 256
    num_hidden_layers: int = 8
    num_attention_heads: int = 4
    num_key_value_heads: int = 2
    intermediate_size: int = 672
    gated_mlp: bool = True
    rope_base: float = 500_000.0
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    initializer_range: float = 0.02

    segment_size: int = 512
    horizons: list[int] = field(default_factory=lambda: [512, 512, 16_384, 512, 512, 512, 16_384, 512])
    horizon_changes: list[dict[str, Any]] = field(default_factory=list)
    long_layers_in_fp32: bool = False
    cached_share: float = 1.0
    structure_weight: float = 0.0

    pad_token_id: int = vocabulary.PAD
    bos_token_id: int = vocabulary.BOS
    eos_token_id: int = vocabulary.EOS

    def __post_init__(self, **kwargs: Any) -> None:
        require_format("This checkpoint", self.format_version, FORMAT_VERSION, "dsmr")
        self.check_memory()
        super().__post_init__(**kwargs)

    def check_memory(self) -> None:
        """Refuse memory settings that cannot work. They may have been changed since the config was made."""
        if len(self.horizons) != self.num_hidden_layers or not all(0 <= each <= MAX_HORIZON for each in self.horizons):
            raise InputError(
                f"horizons needs {self.num_hidden_layers} numbers from 0 to {MAX_HORIZON:,}, one for each layer, "
                f"not {horizons_text(self.horizons)}."
            )
        if self.int8 and self.long_layers_in_fp32:
            raise InputError("An int8 model has no layers in fp32. Choose one of the two.")
        if self.segment_size < 2 or not 0 < self.cached_share <= 1:
            raise InputError("segment_size must be at least 2, and cached_share above 0 and at most 1.")

    @classmethod
    def from_preset(cls, name: str, **changes: Any) -> Self:
        """`paper`, `starter` or `tiny`, with any of its fields or its Schedule's changed."""
        fields = preset_fields(name) | changes
        schedule = Schedule(**{key: fields.pop(key) for key in SCHEDULE_FIELDS if key in fields})
        layers = fields.get("num_hidden_layers", cls.num_hidden_layers)
        scale = ENSEMBLE_BUDGET if fields.get("ensemble") and not changes.keys() & {"budget", "schedule"} else 1
        return cls(**{"horizons": [int(scale * each) for each in schedule.horizons([0] * layers)]} | fields)

    def change_horizons(self, horizons: Sequence[int], reason: str) -> None:
        """Use other horizons from now on. The change is announced, and recorded in `horizon_changes`."""
        before, after = list(self.horizons), list(horizons)
        if after == before:
            return

        self.__class__(num_hidden_layers=self.num_hidden_layers, horizons=after)
        self.horizons = after
        self.horizon_changes = [*self.horizon_changes, {"reason": reason, "from": before, "to": after}]
        message = f"Horizons changed from {horizons_text(before)} to {horizons_text(after)}: {reason}."
        logging.getLogger("dsmr").warning(message)

    def halve_horizons(self, reason: str) -> None:
        """Short horizons reach 0 before the long ones do, so the long layers stay the long ones."""
        self.change_horizons([horizon // 2 for horizon in self.horizons], reason)

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def is_long(self) -> list[bool]:
        """For each layer, whether it has the longest horizon."""
        return [horizon == max(self.horizons) for horizon in self.horizons]

    @property
    def kept_tokens(self) -> list[int]:
        """How many tokens of each finished segment each layer keeps."""
        selected = max(1, round(self.cached_share * self.segment_size))
        return [selected if long else self.segment_size for long in self.is_long]

    def stored_horizons(self) -> list[int]:
        """The tokens that each layer stores so as to reach back to its horizon."""
        return [each * kept // self.segment_size for each, kept in zip(self.horizons, self.kept_tokens, strict=True)]

    def layer_dtypes(self, dtype: torch.dtype) -> list[torch.dtype]:
        """Each layer's precision, when the model runs in `dtype`."""
        return [torch.float32 if long and self.long_layers_in_fp32 else dtype for long in self.is_long]

    def memory_dtypes(self, dtype: torch.dtype) -> list[torch.dtype]:
        """What each layer stores its keys and values as."""
        return self.layer_dtypes(torch.int8 if self.int8 else dtype)
