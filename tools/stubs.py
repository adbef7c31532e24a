"""Write the compiled module's type stubs, or with --check fail if they are out of date."""

import subprocess
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

from mlx_axpby import _ext

STUBS = Path(__file__).parent.parent / "python/mlx_axpby/_ext.pyi"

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


if __name__ == "__main__":
    if "--check" not in sys.argv:
        STUBS.write_text(generate())
    elif STUBS.read_text() != generate():
        sys.exit(f"{STUBS.name} is out of date. Run: make stubs")
