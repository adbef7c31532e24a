"""Write the type stubs and the manual's list of unary ops; with --check, fail if they are stale."""

import re
import subprocess
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

from mlx_axpby import _ext

STUBS = Path(__file__).parent.parent / "python/mlx_axpby/_ext.pyi"
MANUAL = Path(__file__).parent.parent / "docs/api.md"
GIVES_FLOATS = "Integers and bool give float32."

#: The names that the signatures use.
HEADER = '''\
"""Written by `make stubs` from the bindings."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, overload

from mlx.core import Device, DeviceType, Dtype, Stream, ThreadLocalStream, array
from mlx.core.distributed import Group

#: An array, or anything that ``mx.array`` takes.
ArrayLike: TypeAlias = array | Any
StreamOrDevice: TypeAlias = Stream | ThreadLocalStream | Device | DeviceType | None
#: Any nesting of dicts, lists and tuples of arrays.
Tree = TypeVar("Tree")
'''


def generate() -> str:
    generator = StubGen(_ext, include_private=True)
    generator.put(_ext)
    text = HEADER + generator.get()
    for command in (
        ["check", "--fix-only", "--select", "F401,F811,I", "--unsafe-fixes"],
        ["format"],
    ):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", str(STUBS)]
        text = subprocess.run(ruff, input=text, capture_output=True, text=True, check=True).stdout
    return text


def manual() -> str:
    """The page of the API, with the row of math/op_table.h's ops brought up to date."""
    names = [n for n in _ext._unary_ops() if GIVES_FLOATS in (getattr(_ext, n).__doc__ or "")]
    row = rf"(?m)^\| `[\w ]+`(?= \| {GIVES_FLOATS} \|$)"
    return re.sub(row, f"| `{' '.join(names)}`", MANUAL.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for path, text in {STUBS: generate(), MANUAL: manual()}.items():
        if "--check" not in sys.argv:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path.name} is out of date. Run: make stubs")
