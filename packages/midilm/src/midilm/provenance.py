"""What a song's file records, beside its prompt, seed and model, so that it can be generated again."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any

from midilm.model.modeling import MidiLMForConditionalGeneration
from midilm.text.forms import Form
from moe_core import InputError

# The seed is stored by itself, and drafts change only the speed.
_UNRECORDED_OPTIONS = ("seed", "drafts")


def describe_environment(model: MidiLMForConditionalGeneration) -> str:
    """Return what else the sampled tokens depend on, such as "midilm 0.1.0, cpu, float32"."""
    dtype = "int8" if model.config.int8 else str(model.dtype).removeprefix("torch.")
    return f"midilm {version('midilm')}, {model.get_execution_device().type}, {dtype}"


def check_row(row: int) -> None:
    if not isinstance(row, Integral) or row < 0:
        raise InputError(f"row must be a whole number from 0 up, got {row!r}.")


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, Form):
        # The form's content is stored, because its path would neither travel with the song nor be private.
        return _convert_to_json({"order": value.order, "sections": value.sections, **value.common})
    if isinstance(value, range):
        return [value[0], value[-1]]  # The first and the last bar.
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return value


def record_options(options: Mapping[str, Any], row: int) -> dict[str, Any]:
    """Return the `options` that were given, and a `row` other than 0, as JSON values."""
    return {
        name: _convert_to_json(value)
        for name, value in {**options, "row": row or None}.items()
        if value is not None and name not in _UNRECORDED_OPTIONS
    }
