"""The code in the docstrings, the README and the manual runs, and their links lead somewhere."""

import doctest
import re

import mlx.core as mx
import pytest

import mlx_axpby as ax
from processes import ROOT

PUBLIC = [name for name in dir(ax) if not name.startswith("_")]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: The names that begin a call, or stand in a list of them, in the first cells of api.md's tables.
LISTED = {
    name
    for cell in re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    for call in re.findall(r"`(?:ax\.)?([\w ]+)[^`]*`", cell)
    for name in call.split()
}


def run_examples(text, name, scope):
    examples = doctest.DocTestParser().get_doctest(text, scope, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    assert runner.run(examples, clear_globs=False).failed == 0


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring(name):
    doc = getattr(ax, name).__doc__
    assert len(doc.partition("\n\n")[2]) > 10
    assert name in LISTED
    run_examples(doc, name, {"ax": ax, "mx": mx})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text(encoding="utf-8")
    scope = {"ax": ax, "mx": mx}
    for code in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        run_examples(code, page.name, scope) if code.startswith(">>>") else exec(code, scope)
    mx.eval([value for value in scope.values() if isinstance(value, mx.array)])
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
