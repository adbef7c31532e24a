"""The host's code compiles with a clang and a libc++ as old as those of Xcode 15.0."""

import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind
import pytest

from tools.metal.toolchain import SOURCE, CompileError, mlx_folder, program, run

pytestmark = pytest.mark.toolchain

#: The launchers include headers that only their own builds have, and loops.cpp is free of libc++.
LEFT_OUT = ("runtime/cuda/", "runtime/metal/", "loops.cpp")
COMMON = "<algorithm> <functional> <sstream> <mlx/ops.h> <mlx/primitives.h> <mlx/utils.h>"


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folders = [Path("/usr/lib/llvm-16/include/c++/v1"), mlx_folder() / "include"]
    folders += [nanobind.include_dir(), sysconfig.get_path("include")]
    compiler = [program("clang++-15", "clang-15"), "-std=c++20", "-DNDEBUG", "-nostdinc++"]
    compiler += [*(f"-isystem{folder}" for folder in folders), "-fpch-instantiate-templates"]
    compiler += [f"-I{SOURCE}", '-DAX_NANOBIND_VERSION=""', "-Werror=defaulted-function-deleted"]
    header = tmp_path_factory.mktemp("xcode") / "common.h"
    header.write_text("".join(f"#include {name}\n" for name in COMMON.split()))
    subprocess.run([*compiler, "-x", "c++-header", header, "-o", f"{header}.pch"], check=True)
    return lambda file: run(*compiler, "-include-pch", f"{header}.pch", "-fsyntax-only", file)


def test_every_file_compiles(check):
    files = [f for f in SOURCE.rglob("*.cpp") if not any(part in str(f) for part in LEFT_OUT)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert len(list(pool.map(check, files))) > 50


def test_what_that_libcxx_lacks_is_refused(check, tmp_path):
    planted = tmp_path / "planted.cpp"
    planted.write_text(
        "struct A { std::array<int, 2> a; auto operator<=>(const A&) const = default; };"
    )
    with pytest.raises(CompileError, match="implicitly deleted"):
        check(planted)
