"""Runs the Python examples of the README and of each page under docs/, a page at a time."""

from pathlib import Path

import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser, SkipParser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ELSEWHERE = ["loader.md", "parallel.md"]  # run with the frameworks that they need


def run_page(path):
    examples = list(Sybil([PythonCodeBlockParser(), SkipParser()]).parse(path))
    for example in examples:
        example.evaluate()
    return len(examples)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text() and page.name not in ELSEWHERE],
    ids=lambda page: page.name,
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(page)
