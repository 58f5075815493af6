"""The manual's lifecycle diagrams say what the code does."""

from tests.docs.diagrams import DOCS, LIFECYCLES, drawn_in, redrawn


def test_each_lifecycle_is_drawn_once_and_as_the_code_has_it():
    pages = {page.relative_to(DOCS): page.read_text() for page in DOCS.rglob("*.md")}
    assert sorted(name for text in pages.values() for name in drawn_in(text)) == sorted(LIFECYCLES)
    for name, text in pages.items():
        assert text == redrawn(text), f"A diagram in {name} is out of date. Run `python -m tests.docs.diagrams`."
