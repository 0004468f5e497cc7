from html import escape

import pytest
from markdown_it import MarkdownIt

from moe_core.text_tables import escape_markdown, table_text


@pytest.mark.parametrize(
    "name", ["<img src=x>", "[a](b)", "*a*", "_a_", "`a`", "&lt;", "a|b", r"a\<b>", "my_run", "(p < 0.001)"]
)
def test_a_name_is_rendered_as_text(name):
    html = MarkdownIt("commonmark").enable("table").render(escape_markdown(table_text([name], [["1"]])))
    assert f"<th>{escape(name)}</th>" in html
