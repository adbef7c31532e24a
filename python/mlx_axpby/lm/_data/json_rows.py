"""Streams the rows of a JSON file: one on each line, spread over several, or all in an array."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from mlx_axpby.lm._errors import TrainingError, failing_as

#: A tokenizer needs about a hundred bytes for each character of a row.
MAX_CHARACTERS = 8_000_000
MAX_DEPTH = 64
BLOCK = 1 << 20
#: Files that were joined with `cat` have byte order marks inside.
BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
TOO_LONG = f"the row has more than {MAX_CHARACTERS:,} characters, which is the limit. Split it."
TOO_DEEP = f"the row is nested more than {MAX_DEPTH} deep, which is the limit."


def read(path: Path) -> Iterator[tuple[str, Any]]:
    """Each row, after the file and the line on which it starts."""
    with failing_as(f"Cannot read {path}"):
        with path.open("rb") as start:
            encoding = json.detect_encoding(start.read(4))
        # A byte that cannot be decoded is reported with its row.
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            yield from _Reader(path, file).rows()


class _Reader:
    def __init__(self, path: Path, file: TextIO) -> None:
        self.path, self.file = path, file
        self.text, self.at, self.line = "", 0, 1
        self.decode = json.JSONDecoder().raw_decode

    def rows(self) -> Iterator[tuple[str, Any]]:
        in_array = False
        while first := self._next_character():
            if first == "[]"[in_array]:
                in_array = not in_array
                self.at += 1
            else:
                yield self._place(), self._row()
        if in_array:
            raise self._error("the file ends before its array does. Is it cut short?")

    def _place(self) -> str:
        return f"{self.path}, line {self.line}"

    def _error(self, cause: str) -> TrainingError:
        return TrainingError(f"{self._place()}: {cause}")

    def _read_more(self) -> bool:
        more = self.file.read(max(BLOCK, len(self.text) - self.at))
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def _next_character(self) -> str:
        while gap := BETWEEN_ROWS.match(self.text, self.at):
            self._advance(gap.end())
            if self.at < len(self.text) or not self._read_more():
                break
        return self.text[self.at : self.at + 1]

    def _row(self) -> Any:
        while True:
            try:
                row, end = self.decode(self.text, self.at)
                break
            except json.JSONDecodeError as error:
                # No token spans lines, so with a line after the error, more text cannot mend it.
                is_certain = self.text.find("\n", error.pos) >= 0
                if not is_certain and len(self.text) - self.at > MAX_CHARACTERS:
                    raise self._error(TOO_LONG) from None
                if is_certain or not self._read_more():
                    raise self._error(self._syntax(error)) from None
            except RecursionError:
                raise self._error(TOO_DEEP) from None
            except ValueError as error:  # a number of thousands of digits
                raise self._error(str(error)) from None
        if end - self.at > MAX_CHARACTERS:
            raise self._error(TOO_LONG)
        brackets = sum(self.text.count(bracket, self.at, end) for bracket in "[{")
        if brackets > MAX_DEPTH and _is_deeper(row, MAX_DEPTH):
            raise self._error(TOO_DEEP)
        self._advance(end)
        return row

    def _syntax(self, error: json.JSONDecodeError) -> str:
        line = self.line + self.text.count("\n", self.at, error.pos)
        seen = self.text[error.pos : error.pos + 20].partition("\n")[0]
        where = f"at {seen!r}" if seen else "at the end of the line"
        where += f" on line {line}" if line != self.line else ""
        return f"the row is not valid JSON: {error.msg.removesuffix(' at')} {where}."


def _is_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_deeper(item, depth - 1) for item in items)
