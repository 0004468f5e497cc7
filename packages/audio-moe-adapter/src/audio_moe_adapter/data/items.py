"""One row of a user's data: recordings, and what is said about them."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from audio_moe_adapter.model.chat import flatten
from audio_moe_adapter.sound import Segment
from moe_core import InputError
from moe_core.corpus.split_names import is_test_flag
from moe_core.corpus.tables import Columns, Row, given_weight

COLUMNS = Columns(
    "recordings",
    {
        "file": tuple(
            "file_name audio audio_path audio_file audio_filepath audio_id file_path filepath path filename wav clip "
            "recording source".split()
        ),
        "label": ("class", "category", "labels", "class_name"),
        "text": ("transcript", "transcription", "sentence"),
        "question": ("prompt", "instruction"),
        "answer": ("response", "caption", "output"),
        "group": ("speaker", "speaker_id", "client_id", "machine", "src_file"),
        "domain": ("task",),
        "messages": ("conversation", "conversations"),
    },
    required=("file", "messages"),
    listed="choices",
    ranked=True,
)

# The columns that can supply an expected reply.
TARGET_COLUMNS = frozenset({"label", "text", "answer", "continuation", "messages", "target", "reference", "choices"})
USED_COLUMNS = TARGET_COLUMNS | {"file", "question", "group", "domain", "split", "weight", "offset", "duration"}

Recording = Path | Segment


def get_path(recording: Recording) -> Path:
    return recording.path if isinstance(recording, Segment) else recording


@dataclass(frozen=True)
class Item:
    """`messages` is a given conversation, with a placeholder for each of `files`. Other items have one file.

    An `answer` without a `question` is asked for in general words. A `continuation` is what would follow the speech.
    With `is_spoken`, the recording is itself the question, and `text` its wording.
    """

    name: str
    files: tuple[Recording, ...]
    label: str = ""
    text: str = ""
    question: str = ""
    answer: str = ""
    continuation: str = ""
    messages: list[dict[str, str]] = field(default_factory=list)
    choices: tuple[str, ...] = ()
    is_spoken: bool = False
    domain: str = "audio"
    group: str = ""
    split: str | None = None
    weight: float = 1.0
    row: Row = field(default_factory=dict)
    table: Path | None = None

    @property
    def is_unanswered(self) -> bool:
        """True for a multiple-choice question whose answer is withheld, as in a benchmark's test set."""
        return bool(self.choices and self.question) and not (self.label or self.answer or self.messages)


def list_unused_columns(item: Item) -> list[str]:
    """Return the columns of `item.row` that have no effect on `item`."""
    used = {"file", "group", "domain", "split", "weight", "offset", "duration", "messages"}
    if not item.messages:
        used |= {"question", "answer", "text", "continuation"}
        used.add("label" if item.label else "choices")
    # These are used if their value became one of the item's fields.
    values = {item.text, item.answer, item.domain, item.split}
    used |= {column for column in ("target", "reference") if item.row.get(column) in values}
    used |= {
        column for column, cell in item.row.items() if cell.lower() in (item.domain, item.row.get("split", "").lower())
    }
    return [column for column, cell in item.row.items() if column not in used and not is_test_flag(column, cell)]


def _parse_seconds(row: Row, column: str) -> float:
    """Parse seconds or [h:]m:s, with a decimal point or comma. A missing cell is 0."""
    cell = row.get(column, "0")
    try:
        parts = [float(part) for part in cell.replace(",", ".").removesuffix("s").split(":")]
    except ValueError:
        parts = [math.nan]
    if not all(0 <= part < math.inf for part in parts):
        raise InputError(f"its {column} must be a number of seconds of at least 0, got '{cell}'")
    return sum(part * 60**index for index, part in enumerate(reversed(parts)))


def _select_segments(row: Row, paths: tuple[Path, ...]) -> tuple[Recording, ...]:
    offset_seconds = _parse_seconds(row, "offset")
    duration_seconds = _parse_seconds(row, "duration")
    if not (offset_seconds or duration_seconds):
        return paths
    if len(paths) > 1:
        if offset_seconds:
            raise InputError(f"its offset is ambiguous, because its messages name {len(paths)} files")
        return paths
    return (Segment(paths[0], offset_seconds, duration_seconds or math.inf),)


def _conversation(row: Row, find: Callable[[str], Path]) -> tuple[list[dict[str, str]], tuple[Path, ...]]:
    try:
        messages, clips = flatten(json.loads(row["messages"]))
    except (json.JSONDecodeError, TypeError, InputError):
        raise InputError("its messages are not a list of roles with blocks of text and audio") from None

    names = [clip or row.get("file") for clip in clips]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError("its messages need audio blocks that name files")
    if messages[-1]["role"] != "assistant":
        raise InputError("its messages do not end with the assistant's answer")
    return messages, tuple(find(str(name)) for name in names)


def _choices(cell: str) -> tuple[str, ...]:
    try:
        listed = (
            json.loads(cell) if cell.startswith("[") else re.split(r"[;|]" if re.search(r"[;|]", cell) else ",", cell)
        )
    except json.JSONDecodeError:
        raise InputError("its choices are neither a JSON list nor separated by semicolons") from None
    return tuple(filter(None, (str(each).strip() for each in listed)))


def item_of(row: Row, find: Callable[[str], Path], split: str | None) -> Item:
    """The item that a row describes. A row that says too little is refused with a reason."""
    cells = {name: row.get(name, "") for name in ("label", "text", "question", "answer", "continuation", "group")}
    cells |= {name: " ".join(cells[name].split()) for name in ("label", "group")}

    # SLAM-LLM's target is a transcript unless the row has a prompt. Beside a label, it is only that class's number.
    if "target" in row and not (cells["label"] or cells["answer"]):
        cells["text" if "key" in row and not (cells["question"] or cells["text"]) else "answer"] = row["target"]

    # VoiceBench's prompt is what the recording says. Its subjects, and MMAU's categories, are no labels.
    is_spoken = {"reference", "question"} <= row.keys() and row.keys().isdisjoint({"answer", "text"})
    choices = _choices(row.get("choices", ""))
    # A label answers a multiple-choice question only if it is a choice, or the index or letter of one.
    label = cells["label"].casefold()
    is_label_answer = len(label) == 1 or label.isdecimal() or label in map(str.casefold, choices)
    is_unanswered = bool(choices) and not (is_spoken or cells["answer"] or is_label_answer)
    is_unanswered &= bool(cells["question"])
    if is_spoken:
        cells |= {"text": cells["question"], "question": "", "answer": row["reference"], "label": ""}
    elif is_unanswered or (choices and cells["answer"]):
        cells |= {"question": f"{cells['question']} Choose from: {'; '.join(choices)}".strip(), "label": ""}

    if "messages" in row:
        messages, files = _conversation(row, find)
    elif "file" not in row:
        raise InputError("it names no file")
    elif not is_unanswered and not any(cells[name] for name in ("label", "text", "answer", "continuation")):
        raise InputError("it has no label, text or answer")
    else:
        messages, files = [], (find(row["file"]),)

    is_speech = cells["continuation"] or (cells["text"] and not cells["label"])
    domain = row.get("domain") or (is_spoken and row.get("subset")) or ("speech" if is_speech else "audio")
    name, weight = row.get("file", files[0].name).replace("\\", "/"), given_weight(row)
    known: dict[str, Any] = {"messages": messages, "choices": choices, "is_spoken": is_spoken, **cells}
    return Item(name, _select_segments(row, files), **known, domain=domain.lower(), split=split, weight=weight, row=row)
