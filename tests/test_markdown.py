"""Users' text stays text in the Markdown of cards and tables, as a CommonMark parser reads it."""

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from onfold.report import markdown

PARSER = MarkdownIt("gfm-like", {"linkify": False})
PIECES = [*"\\`*_~[]()<>|&#!ab ", "__", "~~", "&amp;", "<b>", "[a](b)", "snake_case"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).map(str.strip).filter(bool))
def test_a_cell_reads_back_as_the_same_text(text):
    tokens = PARSER.parse("\n".join(markdown.table(["name", "figure"], [[text, "1"]])))
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert cells[2:] == [[("text", text)], [("text", "1")]]


def test_an_underscore_inside_a_name_stays_readable():
    assert markdown.escape("ag_news _x_") == r"ag_news \_x\_"
