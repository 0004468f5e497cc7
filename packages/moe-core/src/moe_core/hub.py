"""Fetching from the Hugging Face Hub, with one line for whatever goes wrong."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from logging import getLogger
from pathlib import Path
from types import ModuleType
from typing import Any

from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import logging, tqdm

from moe_core.errors import InputError

logger = getLogger(__name__)

NETWORK_ERRORS = (HTTPError, ConnectionError)


@contextmanager
def log_only_errors(library_logging: ModuleType) -> Iterator[None]:
    """Suppress the warnings of `library_logging`, which is the `logging` module of huggingface_hub or transformers."""
    verbosity = library_logging.get_verbosity()
    library_logging.set_verbosity(max(verbosity, library_logging.ERROR))
    try:
        yield
    finally:
        library_logging.set_verbosity(verbosity)


def suppress_retry_notices() -> AbstractContextManager[None]:
    """Offline, the client logs each failed attempt."""
    return log_only_errors(logging)


class _SlowOnly(tqdm):
    """A bar for a download that keeps someone at a terminal waiting."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": 2, "disable": None})


def _fetch_snapshot(name: str, patterns: list[str] | None, kind: str, revision: str | None, is_preview: bool) -> str:
    """The client points the cached `revision` at a new commit before it downloads, so download by commit hash first."""
    fetch = partial(snapshot_download, name, repo_type=kind, allow_patterns=patterns, tqdm_class=_SlowOnly)
    cached = None
    with suppress(LocalEntryNotFoundError):
        cached = str(fetch(revision=revision, local_files_only=True))
    if cached is None:
        return str(fetch(revision=revision))

    commit_hash = None
    try:
        commit_hash = HfApi().repo_info(name, repo_type=kind, revision=revision).sha
        snapshot = str(fetch(revision=commit_hash))
        return snapshot if is_preview or snapshot == cached else str(fetch(revision=revision))
    except RevisionNotFoundError:
        raise
    except (*NETWORK_ERRORS, OSError):
        if commit_hash:
            logger.warning("The update of '%s' failed, so the version that was downloaded earlier is used.", name)
        return cached


def download(
    name: str, patterns: list[str] | None, kind: str = "model", revision: str | None = None, is_preview: bool = False
) -> Path:
    """Return a directory with these files of a model or a dataset. Offline, it is the last complete download.

    With `is_preview`, `patterns` match only part of what is needed, so the download does not replace the last one.
    """
    try:
        with suppress_retry_notices():
            return Path(_fetch_snapshot(name, patterns, kind, revision, is_preview))
    except GatedRepoError as error:
        raise InputError(
            f"'{name}' is gated. Request access on its page on the Hub, and then run: hf auth login"
        ) from error
    except RevisionNotFoundError as error:
        raise InputError(f"'{name}' has no revision '{revision}'. Give a branch, a tag or a commit hash.") from error
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise InputError(
            f"'{name}' is no file or folder, and no {kind} on the Hub. Check its name, or for a private one run: "
            "hf auth login"
        ) from error
    except (*NETWORK_ERRORS, LocalEntryNotFoundError) as error:
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        cause = f"answers {answer.response.status_code}" if isinstance(answer, HfHubHTTPError) else "cannot be reached"
        raise InputError(
            f"'{name}' is no file or folder here, and the Hub {cause}. Check its name, and your connection."
        ) from error


def require_reachable(name: str, revision: str | None = None, cache_dir: str | None = None) -> None:
    """Fail at once if a model is not on this machine and the Hub does not answer. The client would try for a minute."""
    with suppress(HFValidationError):
        if Path(name).is_dir() or try_to_load_from_cache(name, "config.json", cache_dir, revision):
            return
        try:
            get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision), timeout=60)
        except HfHubHTTPError:
            return
        except NETWORK_ERRORS as error:
            raise InputError(
                f"'{name}' has not been downloaded yet, and the Hub cannot be reached. Check your connection."
            ) from error
