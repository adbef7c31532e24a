"""Finds and runs the compilers, and caches what they make."""

import fcntl
import functools
import hashlib
import importlib.metadata
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tools.families import SOURCE

HERE = Path(__file__).resolve().parent
ROOT = SOURCE.parent
CACHE = ROOT / "build" / "metal"

LLVM_VERSION = 19
QUOTED_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)


class Unavailable(RuntimeError):
    """A program that a check needs is not installed."""


class CompileError(RuntimeError):
    """A compiler, or a rule of Metal's, refuses the source."""


def program(name: str, package: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise Unavailable(
            f"The Metal checks need {name}, from the Debian package {package}. "
            "`make metal-check` installs or names all that they need."
        )
    return path


def llvm(name: str, package: str = "llvm") -> str:
    return program(f"{name}-{LLVM_VERSION}", f"{package}-{LLVM_VERSION}")


def clang() -> str:
    return llvm("clang++", "clang")


def run(*command: str | Path, stdin: str = "") -> str:
    """What a command prints."""
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if result.returncode != 0:
        raise CompileError(f"{Path(command[0]).name} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def mlx_folder() -> Path:
    return Path(str(importlib.metadata.distribution("mlx").locate_file("mlx")))


def with_headers(source: Path, folders: Sequence[Path]) -> dict[Path, str]:
    """A file and every header under `folders` that it includes, each with its text."""
    paths = [source]
    texts = {}
    for path in paths:
        texts[path] = path.read_text(encoding="utf-8")
        for name in QUOTED_INCLUDE.findall(texts[path]):
            candidates = (folder / name for folder in folders)
            paths += [c for c in candidates if c.exists() and c not in paths]
    return texts


@functools.cache
def _environment() -> str:
    """Changes with the compiler, the processor and MLX."""
    macros = run(clang(), "-march=native", "-dM", "-E", "-x", "c++", "-")
    return macros + str(mlx_folder()) + importlib.metadata.version("mlx")


def cached(name: str, inputs: Iterable[object], make: Callable[[Path], object]) -> Path:
    """A file called `name`, which `make` writes unless it already has from these inputs.

    It is alone in its folder, but for what `make` puts beside it. Processes may call this at once.
    """
    digest = hashlib.sha256("\0".join(map(str, [_environment(), *inputs])).encode()).hexdigest()
    folder = CACHE / f"{name}-{digest[:16]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                draft = Path(scratch, "draft")
                draft.mkdir()
                make(draft / name)
                draft.rename(folder)
    return folder / name
