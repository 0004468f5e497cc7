"""The checkpoints that a package ships, and how their names are told apart from directories and Hub ids."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from moe_core.files import PathLike, user_path

# Every package ships this checkpoint. Unlike the other names, it takes precedence over a local directory.
STARTER_NAME = "starter"

_INSTALL_DIRECTORIES = ("site-packages", "dist-packages", "src")
_MODEL_CONFIG_FILES = ("config.json", "adapter_config.json")
_MAX_SEARCH_DEPTH = 4


def is_local_model(name: PathLike) -> bool:
    """Return True if `name`, as a user typed it, refers to a directory that holds a model or an adapter."""
    return name != STARTER_NAME and any((user_path(name) / file_name).is_file() for file_name in _MODEL_CONFIG_FILES)


def find_moved_models(stored: str, directory: Path) -> list[str]:
    """Return the models near `directory` whose path ends like the absolute path `stored`, nearest first."""
    if not (stored.startswith("/") or PureWindowsPath(stored).is_absolute()):
        return []
    parts = PureWindowsPath(stored).parts[1:]
    directory = directory.resolve()
    candidates = (
        parent.joinpath(*parts[-part_count:])
        for parent in directory.parents[:_MAX_SEARCH_DEPTH]
        for part_count in range(1, len(parts) + 1)
    )
    return [
        str(path)
        for path in candidates
        if path != directory and any(os.path.isfile(path / file_name) for file_name in _MODEL_CONFIG_FILES)
    ]


def resolve_moved_model(stored: str, directory: Path) -> str:
    """Return `stored` if it exists or is not an absolute path, and else the nearest of `find_moved_models`, if any."""
    return stored if os.path.exists(stored) else next(iter(find_moved_models(stored, directory)), stored)


@dataclass(frozen=True)
class ShippedCheckpoints:
    """`directories` maps each name to its directory in the package. `default_name` is used if no model is given."""

    directories: Mapping[str, Path]
    default_name: str

    def __contains__(self, name: object) -> bool:
        return name in self.directories

    def resolve_argument(self, model: PathLike | None) -> PathLike:
        """Convert a user's `model` argument to a shipped name, a path or a Hub id that is unambiguous."""
        if model is None:
            return self.default_name
        return user_path(model).resolve() if model in self and is_local_model(model) else model

    def resolve_stored(self, stored: str) -> str:
        """Return the shipped name if `stored` is that checkpoint's path in any installation, and else `stored`."""
        # PureWindowsPath splits at both kinds of separator.
        parts = PureWindowsPath(stored).parts
        name = next((name for name, path in self.directories.items() if parts[-2:] == path.parts[-2:]), None)
        if name is None:
            return stored

        if Path(stored).exists():
            is_in_package = (Path(stored).parent / "__init__.py").is_file()
        else:
            is_in_package = name == STARTER_NAME or (len(parts) > 2 and parts[-3] in _INSTALL_DIRECTORIES)
        return name if is_in_package else stored
