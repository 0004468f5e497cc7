"""Named shapes of a model."""

from collections.abc import Mapping
from typing import Any

from moe_core.errors import InputError


def preset_named(name: str, presets: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    if name not in presets:
        raise InputError(f"There is no preset '{name}'. Choose from: {', '.join(presets)}.")
    return dict(presets[name])
