"""Real chat rows, with no download: the documented functions of Python's standard library.

A row asks for a function by its docstring, and the answer is its code.
"""

import ast
import json
import random
import sysconfig
import tokenize
from collections.abc import Iterator
from pathlib import Path

Chat = list[dict[str, str]]
NOT_THE_LIBRARY = {"site-packages", "test", "tests", "idle_test"}


def chats_of(path: Path, shortest: int, longest: int) -> Iterator[Chat]:
    with tokenize.open(path) as file:
        lines = file.readlines()
    for node in ast.walk(ast.parse("".join(lines))):
        if not isinstance(node, ast.FunctionDef) or len(node.body) < 2:
            continue
        length = sum(map(len, lines[node.lineno - 1 : node.end_lineno]))
        if (doc := ast.get_docstring(node)) and shortest <= length <= longest:
            del node.body[0]
            yield [
                {"role": "user", "content": f"Write the Python function `{node.name}`.\n\n{doc}"},
                {"role": "assistant", "content": ast.unparse(node)},
            ]


def write(folder: Path, shortest: int = 400, longest: int = 6000, held_out: int = 40) -> None:
    """train.jsonl and valid.jsonl, from functions of so many characters."""
    root = Path(sysconfig.get_path("stdlib"))
    paths = [p for p in root.rglob("*.py") if not NOT_THE_LIBRARY & {*p.relative_to(root).parts}]
    chats = [chat for path in sorted(paths) for chat in chats_of(path, shortest, longest)]
    random.Random(0).shuffle(chats)
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in [("valid", chats[:held_out]), ("train", chats[held_out:])]:
        text = "".join(json.dumps({"messages": chat}) + "\n" for chat in rows)
        if text:
            (folder / f"{name}.jsonl").write_text(text, encoding="utf-8")
