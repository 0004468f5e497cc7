"""Tables that read well in a terminal, and are Markdown too."""

import re
from collections.abc import Sequence

# What starts HTML, an entity, a link, code or emphasis. `table_text` has escaped each | already.
_MARKUP = re.compile(r"<(?=\S)|&(?=#?\w+;)|[\[`*~]|\\(?!\|)|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = {"<": "&lt;", "&": "&amp;"}


def escape_markdown(text: str) -> str:
    """Return `text`, which holds tables and sentences, such that a Markdown renderer shows every name literally."""
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), text)


def table_text(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in [header, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
