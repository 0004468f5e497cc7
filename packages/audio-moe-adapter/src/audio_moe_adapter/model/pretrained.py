"""Pretrained parts, which a checkpoint names instead of copying."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig
from transformers.utils import cached_file

from moe_core import InputError
from moe_core.dense import Linear
from moe_core.files import PathLike
from moe_core.hub import require_reachable, suppress_retry_notices
from moe_core.loading import without_progress_bars
from moe_core.shipped import resolve_moved_model

logger = logging.getLogger(__name__)

# What `from_pretrained` is told about downloads holds for the parts too.
DOWNLOAD_OPTIONS = ("cache_dir", "force_download", "local_files_only", "token")


@contextmanager
def fetching(name: str, revision: str | None = None, **options: Any) -> Iterator[None]:
    """`options` are those of the download."""
    if not options.get("local_files_only"):
        require_reachable(name, revision, options.get("cache_dir"))
    try:
        with without_progress_bars(), suppress_retry_notices():
            yield
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise InputError(
            f"The pretrained part '{name}' cannot be loaded: {cause}. It must be a folder, or reachable on the Hub."
        ) from error


def resolve_moved_part(name: str, checkpoint: PathLike) -> str:
    """Return `name`, or if that directory is missing, the model of the same name near the directory `checkpoint`."""
    resolved = resolve_moved_model(name, Path(checkpoint)) if Path(checkpoint).is_dir() else name
    if resolved != name:
        logger.warning("The pretrained part %s is missing, so %s is used.", name, resolved)
    return resolved


def pin(name: str, revision: str | None) -> tuple[str, str | None, Any]:
    """A part's lasting name, the commit that it is at if it is on the Hub, and its config."""
    with fetching(name, revision):
        if Path(name).is_dir():
            name, revision = str(Path(name).resolve()), None
        else:
            revision = Path(cached_file(name, "config.json", revision=revision)).parent.name
        return name, revision, AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


def load_frozen(kind: Any, name: str, **options: Any) -> Any:
    """A part, with every one of its weights. transformers would fill in missing ones at random."""
    with fetching(name, **options):
        part, report = kind.from_pretrained(name, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"The pretrained part '{name}' lacks weights, such as {missing[0]}. Check its name.")

    # The same product, through a kernel that is several times as fast on the few tokens of a decoding step.
    for module in part.modules():
        if type(module) is nn.Linear and module.bias is None:
            module.__class__ = Linear
    return part.requires_grad_(False).eval()


def changed_weights(part: nn.Module, original: nn.Module) -> dict[str, Tensor]:
    """The weights of `part` that are neither the original's, nor those rounded to a lower precision."""
    originals = dict(original.named_parameters())
    if originals.keys() != dict(part.named_parameters()).keys():
        raise InputError("A pretrained part has gained or lost weights. Merge any LoRA into it before saving.")

    def is_unchanged(weight: Tensor, before: Tensor) -> bool:
        roundings = weight.dtype, torch.bfloat16, torch.float16
        return any(torch.equal(weight.cpu(), before.to(dtype).to(weight.dtype)) for dtype in roundings)

    return {name: each.detach() for name, each in part.named_parameters() if not is_unchanged(each, originals[name])}
