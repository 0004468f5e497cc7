"""Parquet files as the Hub stores data sets, with the recordings inside."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import cached_assets_path

from moe_core import InputError
from moe_core.files import atomic_output


def _class_names(schema: Any) -> dict[str, list[str]]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = described.get("info", {}).get("features", {})
    return {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}


def _extracted(content: bytes, name: str | None) -> str:
    folder = cached_assets_path("audio-moe-adapter", "recordings", hashlib.sha256(content).hexdigest()[:32])
    path = folder / (Path(name or "").name.strip(".") or "recording")
    if not path.exists():
        with atomic_output(path, force=True) as partial:
            partial.write_bytes(content)
    return str(path)


def read_parquet(path: Path) -> Iterator[dict[str, Any]]:
    """The rows, with classes by name. A recording is written to the cache, and its path put under `file`."""
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        classes = _class_names(file.schema_arrow)
        for record in (each for batch in file.iter_batches(batch_size=64) for each in batch.to_pylist()):
            for column, cell in list(record.items()):
                if isinstance(cell, dict) and "bytes" in cell:
                    del record[column]
                    record["file"] = _extracted(cell["bytes"], cell.get("path")) if cell["bytes"] else cell.get("path")
                elif column in classes and isinstance(cell, int):
                    record[column] = classes[column][cell] if cell >= 0 else None
            yield record
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file ({str(error).splitlines()[0]}).") from None
