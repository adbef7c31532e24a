"""Real rows to train on, with no download: they are made from Python's standard library."""

import ast
import json
import random
import sysconfig
import tokenize
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]
NOT_THE_LIBRARY = {"site-packages", "test", "tests", "idle_test"}


def functions(source: str) -> Iterator[tuple[ast.FunctionDef, str]]:
    """Those that have a docstring and more, each with that docstring."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and len(node.body) > 1 and ast.get_docstring(node):
            yield node, ast.get_docstring(node)


def chats(source: str) -> Iterator[Row]:
    """A function of 400 to 6,000 characters is asked for by its docstring, and its code answers."""
    lines = source.splitlines(keepends=True)
    for node, doc in functions(source):
        if 400 <= sum(map(len, lines[node.lineno - 1 : node.end_lineno])) <= 6000:
            del node.body[0]
            request = {
                "role": "user",
                "content": f"Write the Python function `{node.name}`.\n\n{doc}",
            }
            yield {"messages": [request, {"role": "assistant", "content": ast.unparse(node)}]}


def summaries(source: str) -> Iterator[Row]:
    for node, doc in functions(source):
        yield {"text": f"{node.name}: {doc.splitlines()[0]}"}


def modules(source: str) -> Iterator[Row]:
    if 2000 <= len(source) <= 12_000:
        yield {"text": source}


#: The rows of one source file. Their tokens: about 280, 18, and 1,400 up to the limit of 2048.
SETS: dict[str, Callable[[str], Iterator[Row]]] = {
    "chats": chats,
    "short": summaries,
    "long": modules,
}


def write(name: str, folder: Path) -> None:
    """train.jsonl"""
    root, rows = Path(sysconfig.get_path("stdlib")), []
    for path in sorted(root.rglob("*.py")):
        if not NOT_THE_LIBRARY & {*path.relative_to(root).parts}:
            with tokenize.open(path) as file:
                rows += SETS[name](file.read())
    random.Random(0).shuffle(rows)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
