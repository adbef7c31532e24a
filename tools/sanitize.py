"""Run pytest under AddressSanitizer, with the emulator and the CPU's loops instrumented.

usage: python -m tools.sanitize BUILD [--undefined] [PYTEST_ARGUMENT...]

BUILD is the CMake folder of the installed extension. Only the code that touches arrays is compiled
again; the other objects are BUILD's. With --undefined all of it is, with UBSan too. In the pytest
that it starts, this module is a plugin that puts the result in the place of `mlx_axpby._ext`.
"""

import importlib.machinery
import importlib.util
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.compile_commands import Compilation, compilations
from tools.metal.compiler import SANITIZE
from tools.metal.toolchain import (
    SOURCE,
    Unavailable,
    cached,
    clang,
    llvm,
    program,
    run,
    with_headers,
)

MODULE_VARIABLE = "AXPBY_SANITIZED_MODULE"
INSTRUMENTED = re.compile(r"/(cpu|loops|plan|dims|strides)")
# MLX's classes come from GCC, whose type information the two checks left out cannot read.
UNDEFINED = ("-fsanitize=undefined", "-fno-sanitize=vptr,function", "-fno-sanitize-recover=all")
OPTIONS = (
    "detect_leaks=0",  # Python frees little at exit
    "allocator_may_return_null=1",
    "quarantine_size_mb=32",  # memory that is reused sooner costs fewer page faults
    "malloc_context_size=8",
)


def _instrument(each: Compilation, undefined: bool) -> Path:
    flags = [*each.flags, "-O1", "-w", *SANITIZE, *(UNDEFINED if undefined else ())]
    texts = with_headers(each.source, [SOURCE]).values()
    command = (clang(), *flags, "-c", each.source, "-o")
    return cached("sanitized.o", [*texts, flags], lambda out: run(*command, out))


def build_module(build: Path, isa: str, undefined: bool) -> Path:
    """The extension, with the kernels of one instruction set instrumented."""
    commands = run(program("ninja", "ninja-build"), "-C", build, "-t", "commands", "_ext")
    words = shlex.split(commands.splitlines()[-1])
    inputs = {word: build / word for word in words if word.endswith((".o", ".a", "libmlx.so"))}
    entries = {
        each.output: each
        for each in compilations(build)
        if each.output in inputs
        and each.source.is_relative_to(SOURCE)
        and (undefined or INSTRUMENTED.search(str(each.source.relative_to(SOURCE))))
        and (each.source.name != "loops.cpp" or f"-DAX_ISA={isa}" in each.flags)
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = pool.map(lambda entry: _instrument(entry, undefined), entries.values())
        inputs |= zip(entries, objects, strict=True)
    module = build / "sanitized" / "_ext.so"
    module.parent.mkdir(exist_ok=True)
    run(clang(), "-shared", *inputs.values(), "-o", module)
    return module


def environment(module: Path) -> dict[str, str]:
    # The sanitizer must find the C++ library at its start, to follow exceptions.
    names = [f"libclang_rt.asan-{os.uname().machine}.so", "libstdc++.so"]
    libraries = [run(clang(), f"-print-file-name={name}").strip() for name in names]
    if not Path(libraries[0]).is_absolute():
        raise Unavailable("AddressSanitizer needs the Debian package libclang-rt-19-dev.")
    return os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": ":".join(OPTIONS),
        "ASAN_SYMBOLIZER_PATH": os.path.realpath(llvm("llvm-symbolizer")),
        "PYTEST_PLUGINS": "tools.sanitize",
        MODULE_VARIABLE: str(module),
    }


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name != "mlx_axpby._ext":
            return None
        return importlib.util.spec_from_file_location(name, os.environ[MODULE_VARIABLE])


def _prove_it_sees_overruns(variables: dict[str, str]) -> None:
    """A pass that would not notice an overrun must not count as clean."""
    script = (
        "import tools.sanitize, mlx.core as mx, mlx_axpby as ax;"
        "x = mx.as_strided(mx.arange(1024.0), (1040,), (1,));"
        "mx.eval(ax.axpby(x, x, 1, 1, stream=mx.cpu))"
    )
    quick = variables | {"ASAN_OPTIONS": variables["ASAN_OPTIONS"] + ":symbolize=0"}
    done = subprocess.run([sys.executable, "-c", script], env=quick, capture_output=True, text=True)
    if "heap-buffer-overflow" not in done.stderr:
        sys.exit(f"AddressSanitizer missed a read past the end of an array.\n{done.stderr}")


def main() -> None:
    from mlx_axpby import _ext

    undefined = "--undefined" in sys.argv
    arguments = [word for word in sys.argv[2:] if word != "--undefined"]
    variables = environment(build_module(Path(sys.argv[1]).resolve(), _ext._cpu_isa(), undefined))
    _prove_it_sees_overruns(variables)
    # A report goes to the process's own stderr, which pytest must leave alone.
    command = [sys.executable, "-m", "pytest", "--sanitize", "--capture=sys", *arguments]
    os.execve(sys.executable, command, variables)


if __name__ == "__main__":
    main()
elif MODULE_VARIABLE in os.environ:
    sys.meta_path.insert(0, _Finder)
