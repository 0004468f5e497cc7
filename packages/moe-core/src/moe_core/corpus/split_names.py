"""How the names of files, directories and columns state a split, for MIDI files and recordings alike."""

import re
from collections.abc import Collection, Sequence

from moe_core.corpus.tables import SPLITS, Row

TRUE_VALUES = ("true", "1", "1.0", "yes", "y", "x")
_FALSE_VALUES = ("false", "0", "0.0", "no", "n", "")

_TEST_FLAG_COLUMN = re.compile(r"(is_|in_|for_)?(test|testing|held_?out|hold_?out)(_set)?[\W_]*")
_SPLIT_COLUMN = re.compile(r"(\w+_)?(splits?|set|subset|partition|fold)(_\w+)?")

# Words that can accompany a split's name without making it a class or a title, as in "test_set" or "dev-clean".
_GENERIC_WORDS = frozenset(
    "set sets data dataset split subset part audio clips files recordings samples sounds wav wavs midi midis "
    "clean other mini small full".split()
)


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?i)(train|test|val|dev)(set)", r"\1 \2", name).lower())


def parse_split(name: str) -> str | None:
    """Return the one split that occurs as a word in `name`, as in "Train", "test-clean" or "sounds_val"."""
    splits = {SPLITS[word] for word in _split_words(name) if word in SPLITS}
    return splits.pop() if len(splits) == 1 else None


def get_qualifiers(name: str) -> frozenset[str]:
    """Return the words of `name` that are neither split names nor generic: "tone" in "test tone"."""
    return frozenset(_split_words(name)) - SPLITS.keys() - _GENERIC_WORDS


def is_test_flag(column: str, cell: str) -> bool:
    """Return True if `cell` is a boolean in a column such as `is_test`."""
    return bool(_TEST_FLAG_COLUMN.fullmatch(column)) and cell.lower() in TRUE_VALUES + _FALSE_VALUES


def find_split_columns(rows: Sequence[Row], used_columns: Collection[str]) -> list[str]:
    """Return the columns, other than `used_columns`, that hold split names or a test flag."""
    columns = []
    for column in dict.fromkeys(name for row in rows for name in row if name not in used_columns):
        values = [row[column].lower() for row in rows if column in row]
        split_count = sum(value in SPLITS for value in values)
        has_split_names = 2 * split_count > len(values) or (split_count and _SPLIT_COLUMN.fullmatch(column))
        if has_split_names or _TEST_FLAG_COLUMN.fullmatch(column):
            columns.append(column)
    return columns


def get_split_name(row: Row, column: str) -> str:
    """Return the unvalidated split name in one of `find_split_columns`, or an empty string if `row` states none."""
    cell = row.get(column, "")
    if is_test_flag(column, cell):
        return "test" if cell.lower() in TRUE_VALUES else ""
    return cell
