"""A checksum of each file that a run's data came from, to tell on resume whether the data has changed."""

import hashlib
import json
import logging
import zlib
from pathlib import Path

from moe_core.corpus.prepared import RECORDS, SKIPPED, is_prepared
from moe_core.errors import InputError
from moe_core.files import atomic_output, user_path

logger = logging.getLogger(__name__)

INVENTORY_FILE = "data.json"

# The checksum is None where it is not known.
Inventory = dict[str, int | None]


def _compute_inventory(data: Path) -> Inventory:
    # Only the music models have these dependencies.
    from moe_core.corpus.sources import ARCHIVE_SUFFIXES, open_source

    if is_prepared(data):
        return {RECORDS: zlib.crc32((data / RECORDS).read_bytes())}
    if data.name.lower().endswith(ARCHIVE_SUFFIXES):
        with data.open("rb") as archive:
            return {"the archive": zlib.crc32(hashlib.file_digest(archive, "sha256").digest())}

    inventory: Inventory = {}
    with open_source(data) as entries:
        for entry in entries:
            annotation = json.dumps([entry.captions, entry.split, entry.metadata], sort_keys=True).encode()
            try:
                inventory[entry.name] = zlib.crc32(entry.path.read_bytes(), zlib.crc32(annotation))
            except (OSError, ValueError):
                inventory[entry.name] = 0
    return inventory


def save_inventory(run: Path, data: str) -> None:
    """Record the content of `data`, unless it is a Hub id."""
    if user_path(data).exists():
        record = {"path": data, "files": _compute_inventory(user_path(data))}
        with atomic_output(run / INVENTORY_FILE, force=True) as partial:
            partial.write_text(json.dumps(record), "utf-8")


def _read_prepared_names(directory: Path) -> Inventory:
    """Return the files that a run of release 0.1.0 prepared or skipped. It recorded no checksums."""
    return {
        json.loads(line)[field]: None
        for file_name, field in ((RECORDS, "name"), (SKIPPED, "file"))
        for line in (directory / file_name).read_text("utf-8").splitlines()
    }


def _describe_changes(stored: Inventory, current: Inventory) -> str:
    changes = {
        "added": [name for name in current if name not in stored],
        "removed": [name for name in stored if name not in current],
        "modified": [name for name in current if stored.get(name) not in (None, current[name])],
    }
    return ", ".join(f"{len(names):,} {kind} (first: {names[0]})" for kind, names in changes.items() if names)


def check_inventory(run: Path, data: str, prepared_copy: Path) -> None:
    """Report how `data` differs from what `run` started with. Without `prepared_copy`, that is an error."""
    path = user_path(data)
    has_copy = is_prepared(prepared_copy)
    if (run / INVENTORY_FILE).is_file():
        record = json.loads((run / INVENTORY_FILE).read_text("utf-8"))
    elif has_copy and path.is_dir():
        record = {"path": data, "files": _read_prepared_names(prepared_copy)}
    else:
        return

    try:
        changes = _describe_changes(record["files"], _compute_inventory(path)) if path.exists() else "it is missing"
    except InputError as error:
        changes = str(error).rstrip(".")
    if not changes:
        return

    message = f"{data} has changed since {run} was started: {changes}."
    if not has_copy or record["path"] != data:
        raise InputError(f"{message} Give the data that it started with, or start a new run with --model {run}.")
    logger.warning("%s The run continues on the data that it started with. For the new data, start a new run.", message)
