"""Run every Python example in the README and the manual, one page at a time."""

import doctest
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser

ROOT = Path(__file__).parents[1]
READER = Sybil([PythonCodeBlockParser(doctest_optionflags=doctest.ELLIPSIS)])
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if "```python" in page.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_they_show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = list(READER.parse(page).examples())
    assert examples
    for example in examples:
        example.evaluate()
    plt.close("all")
