"""`push`: a run's model, or its adapter, as a repository on the Hub. The run's data and checkpoints stay here."""

import json
import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCardData
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from moe_core.errors import InputError
from moe_core.files import PathLike, user_path
from moe_core.hub import NETWORK_ERRORS, suppress_retry_notices
from moe_core.loading import ADAPTER_CONFIG, MODEL_FILES, TRAINED_ON, ModelLoader, create_base_record
from moe_core.text_tables import table_text
from moe_core.training.reporting import LOG_FILE, read_log
from moe_core.training.settings import SETTINGS_FILE, read_settings

_CARD = "README.md"

# transformers and PEFT save an empty form as the card, with the base model's folder in it.
_EMPTY_FORM = b"[More Information Needed]"
_SHOWN_SETTINGS = ("preset", "adapt", "lora", "batch_size", "optimizer", "learning_rate", "seed")


def _without_paths(value: Any) -> Any:
    """Configs note the folders that their parts came from, which tell of the user's machine."""
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items()}
    return Path(value).name if isinstance(value, str) and os.path.isabs(value) else value


def _training_facts(run: Path) -> dict[str, Any]:
    if not (run / SETTINGS_FILE).is_file() or not (run / LOG_FILE).is_file():
        return {}
    settings = read_settings(run / SETTINGS_FILE)
    log = read_log(run)

    facts = {name: settings[name] for name in _SHOWN_SETTINGS if settings.get(name, "") != ""}
    losses = [line["validation_loss"] for line in log if "validation_loss" in line]
    facts |= {"steps": log[-1]["step"]} if log else {}
    return facts | ({"validation_loss": f"{losses[-1]:.4f}"} if losses else {})


def _card(loader: ModelLoader, repository: str, base: str | None, run: Path) -> str:
    package = loader.model_class.__module__.partition(".")[0]
    name = package.replace("_", "-")
    data = ModelCardData(library_name="peft" if base else "transformers", tags=[name])
    data.base_model = None if base in loader.shipped else base

    text = f"---\n{data.to_yaml()}\n---\n\n# {repository}\n\n"
    text += f"LoRA weights for the {name} model `{base}`." if base else f"A model for the Python package {name}."
    text += f'\n\n```python\nimport {package}\n\nmodel = {package}.load("{repository}")\n```\n'
    if facts := _training_facts(run):
        text += f"\n## Training\n\n{table_text(['', ''], [[key, str(value)] for key, value in facts.items()])}\n"
    return text


def _is_model_file(name: str) -> bool:
    return any(fnmatch(name, each) for each in MODEL_FILES)


def _contents(loader: ModelLoader, directory: Path, base: str | None) -> dict[str, Path | bytes]:
    files: dict[str, Path | bytes] = {}
    for path in (each for each in sorted(directory.iterdir()) if _is_model_file(each.name)):
        files[path.name] = path
        if path.name.endswith("config.json") or path.name == TRAINED_ON:
            fields = json.loads(path.read_text("utf-8"))
            for part in (each for each in loader.named_parts if os.path.isabs(fields.get(each) or "")):
                raise InputError(f"This model's {part} is a folder on this machine, so nobody else could load it.")

            fields |= {"base_model_name_or_path": base} if path.name == ADAPTER_CONFIG else {}
            files[path.name] = json.dumps(_without_paths(fields), indent=2).encode()
    return files


def push(
    loader: ModelLoader,
    model: PathLike,
    repository: str,
    *,
    public: bool = False,
    base: str | None = None,
    force: bool = False,
) -> str:
    """Put a run's model, or its `adapter` folder, on the Hub as `repository`, and return its address.

    A new repository is private unless `public`, and one that exists is replaced only with `force`, and a public one
    only with `public`. `base` is the Hub id of the model that an adapter adapts, if it was trained on a folder.
    Without a README.md, a card is written.
    """
    directory = user_path(model).resolve()
    if not directory.is_dir():
        raise InputError(f"{model} is not a folder. Give a finished run, or its adapter folder.")

    base = (own := loader.base_of(directory)) and (base or own)
    base_record: dict[str, Path | bytes] = {}
    if not base:
        loader.load_config(directory)
    elif base == repository or (base not in loader.shipped and (user_path(base).exists() or os.path.isabs(base))):
        raise InputError(f"{model} needs a model that is on the Hub under another name. Push that, and give --base.")
    else:
        base_model = loader.load_adapter(directory, base, torch.float32, {})[0]
        # PEFT alone writes no TRAINED_ON, without which a shipped name could be read as a relative path.
        base_record[TRAINED_ON] = json.dumps(create_base_record(base_model)).encode()
    files, api = base_record | _contents(loader, directory, base), HfApi()

    if not any(name.endswith(".safetensors") for name in files):
        raise InputError(f"{model} has no weights in a .safetensors file. Give a finished run, or its adapter folder.")
    if not base:
        # What cannot be loaded must not replace a model that can.
        loader.load(directory)

    card = (directory / _CARD).read_bytes() if (directory / _CARD).is_file() else _EMPTY_FORM
    if _EMPTY_FORM in card:
        card = _card(loader, repository, base, directory.parent if base else directory).encode()
    files[_CARD] = card

    try:
        with suppress_retry_notices():
            address = api.create_repo(repository, private=not public, exist_ok=force)
            if not public and not api.repo_info(address.repo_id).private:
                raise InputError(f"'{repository}' is public. To publish this model there, add --public (public=True).")
            # An earlier adapter's or model's files would be loaded in place of these.
            stale = set(filter(_is_model_file, api.list_repo_files(address.repo_id))) - files.keys()
            operations: list[Any] = [CommitOperationAdd(name, content) for name, content in files.items()]
            operations += map(CommitOperationDelete, sorted(stale))
            api.create_commit(address.repo_id, operations, commit_message="Upload the model")
    except HFValidationError:
        raise InputError(f"'{repository}' is no name for a repository. Write it like owner/name.") from None
    except HfHubHTTPError as error:
        remedies = {409: "It exists already; --force (force=True) replaces it.", 401: "Log in with: hf auth login"}
        remedy = remedies.get(error.response.status_code, "Check its owner, and that your token may write.")
        raise InputError(f"The Hub refuses '{repository}' ({error.response.status_code}). {remedy}") from error
    except NETWORK_ERRORS as error:
        raise InputError("The Hub cannot be reached. Check your connection.") from error
    return str(address)
