"""How a model is trained."""

import math
from dataclasses import dataclass
from typing import Literal

from accelerate.tracking import get_available_trackers

from moe_core.errors import InputError


def split_names(names: str) -> list[str]:
    """The names in a setting such as "music, text"."""
    return names.lower().replace(",", " ").split()


@dataclass(frozen=True)
class Recipe:
    """Everything about a run that does not depend on the kind of model. `batch_size` is global."""

    steps: int = 1000
    batch_size: int = 16
    micro_batch_size: int = 4
    seed: int = 0

    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = 3e-4
    final_learning_rate: float = 0.0
    schedule: Literal["cosine", "wsd", "noam"] = "cosine"
    warmup_steps: int = 20
    decay_share: float = 0.3
    beta2: float = 0.95
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0

    adapt: str = ""
    lora: str = ""
    lora_rank: int = 8
    lora_alpha: int = 16

    mixed_precision: Literal["auto", "no", "bf16", "fp16"] = "auto"
    activation_checkpointing: bool = False
    data_workers: int = 0

    validate_every: int = 200
    validation_examples: int = 64
    save_every: int = 200
    time_limit_minutes: float = 0.0
    trackers: str = ""

    def __post_init__(self) -> None:
        counts = "steps", "batch_size", "micro_batch_size", "lora_rank", "validate_every", "save_every"
        for name, value in vars(self).items():
            least = 1 if name in counts else 0
            if isinstance(value, int | float) and not least <= value < math.inf:
                raise InputError(f"{name} must be at least {least}, not {value}.")
        if self.beta2 >= 1 or self.decay_share > 1:
            raise InputError("beta2 must be below 1, and decay_share at most 1.")
        if self.seed >= 2**63:
            raise InputError(f"The seed must be below 2**63, not {self.seed}.")
        if self.optimizer == "muon" and self.mixed_precision == "fp16":
            raise InputError("fp16's loss scaling does not work with muon. Use bf16, or adamw.")

        for name in split_names(self.trackers):
            if name not in map(str, get_available_trackers()):
                raise InputError(
                    f"The tracker '{name}' is not installed. Accelerate has tensorboard, wandb and others."
                )

    def learning_rate_at(self, step: int) -> float:
        """A linear warm-up, then a cosine, or for `wsd` a plateau and a straight line over the last `decay_share`.

        `noam` falls with the square root of the step.
        """
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps

        if self.schedule == "cosine":
            level = (1 + math.cos(math.pi * (step - self.warmup_steps) / (self.steps - self.warmup_steps))) / 2
        elif self.schedule == "noam":
            level = math.sqrt(max(1, self.warmup_steps) / (step + 1))
        else:
            level = min(1.0, (self.steps - step) / max(1.0, self.decay_share * self.steps))
        return self.final_learning_rate + level * (self.learning_rate - self.final_learning_rate)


# A resumed run may change these. Any other change would make it a different run.
ADJUSTABLE = frozenset(
    {
        "steps",
        "micro_batch_size",
        "activation_checkpointing",
        "data_workers",
        "validate_every",
        "save_every",
        "time_limit_minutes",
        "trackers",
    }
)
