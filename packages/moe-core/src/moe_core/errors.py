"""The error that commands show as one line, and the refusals that all packages share."""

from importlib.util import find_spec


class InputError(ValueError):
    """A mistake in what the user gave. The message names the cause and the remedy."""


def require_modules(purpose: str, *modules: str, packages: str = "") -> None:
    """Give the install line if any of these optional modules is missing. `packages` are their names for pip."""
    if not all(map(find_spec, modules)):
        names = packages or " ".join(modules)
        raise InputError(f"{purpose} needs more libraries. Install them with: pip install {names}")


def require_format(subject: object, found: int, newest: int, package: str = "moe-core") -> None:
    """Refuse what a later release has stored."""
    if found > newest:
        raise InputError(f"{subject} has format {found}, which is newer than this {package} reads. Upgrade {package}.")
