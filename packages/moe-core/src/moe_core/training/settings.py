"""A run's settings: one flat table, from a TOML file and `key=value` pairs, checked against dataclasses."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from types import UnionType
from typing import Any, Literal, get_args, get_origin

import tomlkit
import torch

from moe_core.devices import choose_dtype
from moe_core.errors import InputError
from moe_core.files import atomic_output, read_text, user_path
from moe_core.shipped import is_local_model
from moe_core.training.recipe import ADJUSTABLE

Settings = dict[str, Any]

SETTINGS_FILE = "settings.toml"


def read_settings(path: Path) -> Settings:
    """The keys of a TOML file. Tables such as [model] only group them."""
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None

    settings: Settings = {}
    for key, value in document.items():
        settings |= value if isinstance(value, dict) else {key: value}
    return settings


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if key in ("data", "model") and isinstance(value, str | Path):
        is_local = is_local_model(value) if key == "model" else user_path(value).exists()
        # A Path is never a shipped checkpoint's name.
        if is_local or (key == "model" and isinstance(value, Path) and value.exists()):
            return str(user_path(value).resolve())
    return str(value) if isinstance(value, Path) else value


def plain_settings(settings: Settings) -> Settings:
    """Values as a file can hold them, with paths that still hold from another working directory."""
    return {key: _plain(key, value) for key, value in settings.items()}


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """`key=value` pairs. A value is TOML, or else a bare word."""
    settings: Settings = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"'{assignment}' is not a setting. Write it as key=value.")
        try:
            settings[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = {"true": True, "false": False}.get(value.lower(), value)
    return settings


def mixed_precision_for(dtype: str) -> str:
    """The `mixed_precision` setting that a --dtype means."""
    if dtype == "auto":
        return dtype
    return {torch.float32: "no", torch.bfloat16: "bf16", torch.float16: "fp16"}[
        choose_dtype(dtype, torch.device("cpu"))
    ]


def _fits(value: Any, annotation: Any) -> bool:
    if get_origin(annotation) is Literal:
        return value in get_args(annotation)
    if isinstance(annotation, UnionType):
        return any(_fits(value, option) for option in get_args(annotation))
    return type(value) is annotation or (annotation is float and type(value) is int)


def check_settings(settings: Settings, annotations: Mapping[str, Any]) -> None:
    """Refuse unknown keys and values of the wrong type."""
    for key, value in settings.items():
        if key not in annotations:
            near = difflib.get_close_matches({"lr": "learning_rate"}.get(key, key), annotations, n=3, cutoff=0.7)
            hint = f"Did you mean: {', '.join(near)}?" if near else "The manual's page on training lists them."
            raise InputError(f"There is no setting '{key}'. {hint}")

        if isinstance(value, str) and any("\ud800" <= each <= "\udfff" for each in value):
            raise InputError(f"The {key} '{value}' is not UTF-8 text, so a run cannot note it. Rename it.")

        annotation = annotations[key]
        if not _fits(value, annotation):
            options = get_args(annotation) or [annotation]
            wanted = " or ".join(getattr(option, "__name__", str(option)) for option in options)
            raise InputError(f"The setting {key} takes {wanted}, not {value!r}.")


def reject_replaced_settings(settings: Settings, replacements: Mapping[str, str]) -> None:
    """Raise an InputError if `settings` has a removed setting. `replacements` maps those to their successors."""
    for old_name, new_name in replacements.items():
        if old_name in settings:
            raise InputError(
                f"The setting '{old_name}' was replaced by '{new_name}'. Give {new_name}={settings[old_name]} instead."
            )


def migrate_settings(stored: Settings, replacements: Mapping[str, str]) -> Settings:
    """Return the settings that an earlier release stored, with each removed one's value under its successor's name."""
    return {replacements.get(name, name): value for name, value in stored.items()}


def check_sizes(settings: Settings, annotations: Mapping[str, Any], least: Mapping[str, int]) -> None:
    """Refuse a whole number below 1 and a real one below 0, unless `least` names another floor."""
    for name, value in settings.items():
        floor = least.get(name, 1 if annotations[name] is int else 0)
        if annotations[name] in (int, float) and not value >= floor:
            raise InputError(f"{name} must be at least {floor}, not {value}.")


def check_shares(**shares: float) -> None:
    for name, share in shares.items():
        if not 0 <= share <= 1:
            raise InputError(f"{name} is a share of the examples, from 0 to 1, not {share}.")


def save_settings(run: Path, settings: Settings) -> None:
    """Store the resolved settings in the run's folder."""
    with atomic_output(run / SETTINGS_FILE, force=True) as partial:
        partial.write_text(tomlkit.dumps({key: value for key, value in settings.items() if value is not None}), "utf-8")


def is_relocated(stored: str, given: str) -> bool:
    """Return True if the local path `given` may be the directory `stored` after a move or a copy."""
    is_local = os.path.isabs(given) and (PureWindowsPath(stored).is_absolute() or stored.startswith("/"))
    return is_local and (PureWindowsPath(stored).name == Path(given).name or not Path(stored).exists())


def resumed_settings(run: Path, given: Settings, replacements: Mapping[str, str]) -> Settings:
    """The run's stored settings, with those changes that leave it the same run."""
    if not (run / SETTINGS_FILE).exists():
        raise InputError(f"{run} holds no run to resume. Check the name, or start one without --resume.")

    stored = migrate_settings(read_settings(run / SETTINGS_FILE), replacements)
    for key, value in given.items():
        if key not in ADJUSTABLE and stored.get(key) != value:
            raise InputError(
                f"{run} was started with {key} = {stored.get(key)!r}, and cannot resume with {value!r}. "
                "Give what it was started with, or start a new run in another folder."
            )
    return stored | given
