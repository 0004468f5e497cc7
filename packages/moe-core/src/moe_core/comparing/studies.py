"""What a package gives the runner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from moe_core.training import Outcome
from moe_core.training.settings import Settings

Scores = dict[str, float | None]


@dataclass(frozen=True)
class Study:
    """`variants` makes each one's settings from those that all share. The others are tested against the first.

    `small` is the scale for a CPU. It names a preset, or a model to adapt, and applies unless the user names a preset.
    """

    variants: Callable[[Settings], dict[str, Settings]]
    small: Settings


@dataclass(frozen=True)
class Subject:
    """One kind of model. `module` holds this object as SUBJECT, which is how a run's own process finds it.

    `settings` has the type of each one that `train` takes. `measure` scores a finished run on validation data, given
    its folder, its device, the settings that all runs share and the comparison's options.
    `prepare` reads the data once for all runs. `replaced_settings` maps each removed setting to its successor.
    """

    module: str
    studies: Mapping[str, Study]
    settings: Mapping[str, Any]
    train: Callable[..., Outcome]
    measure: Callable[..., Scores]
    prepare: Callable[[str, Path], object] | None = None
    replaced_settings: Mapping[str, str] = field(default_factory=dict)
