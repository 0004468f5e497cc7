"""`push`, which is the same in every package."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def push_command(package: str) -> Callable[..., None]:
    def push(
        model: Annotated[Path, Argument(help="A run's folder, or its adapter folder.")],
        repository: Annotated[str, Argument(help="Such as owner/name.")],
        public: Annotated[bool, Option("--public", help="Create, or push to, a public repository.")] = False,
        base: Annotated[str | None, Option(help="The Hub id of the model that an adapter adapts.")] = None,
        force: Annotated[bool, Option("--force", help="Replace the model in a repository that exists.")] = False,
    ) -> None:
        """Put a model or an adapter on the Hugging Face Hub, with a card. No data or checkpoint goes with it."""
        print(import_module(package).push(model, repository, public=public, base=base, force=force))

    return push
