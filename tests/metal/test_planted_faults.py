"""A fault planted in a copy of the real sources turns a check red.

Each goes where every kernel passes, so that it outlives changes to any one. test_emulator.py has
the faults within a single kernel, and test_macos.py the symbol that MLX does not export.
"""

import re
import shutil

import mlx.core as mx
import pytest

import mlx_axpby as ax
from tools.families import entry_points, kernels_of
from tools.metal import emulator, names
from tools.metal.lint import lint
from tools.metal.toolchain import SOURCE, CompileError

pytestmark = pytest.mark.toolchain


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(SOURCE, tmp_path / SOURCE.name)


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    path.write_text(text)
    return count


def run(source, transposed=False):
    x = mx.ones((70, 70))
    ax._ext._emulate_gpu(str(emulator.build(source=source)))
    try:
        mx.eval(ax.axpby(x.T if transposed else x, x, 2.0, 3.0))
    finally:
        ax._ext._emulate_gpu("")


def test_missing_barrier(source):
    assert edit(source / "runtime/metal/dialect.h", r"metal::threadgroup_barrier\(.*?\);", "")
    with pytest.raises(RuntimeError, match="no barrier between them"):
        run(source, transposed=True)


def test_wrong_buffer_index(source):
    assert edit(source / "runtime/metal/launcher.cpp", "int slot = 0;", "int slot = 1;")
    with pytest.raises(RuntimeError, match="takes buffer 0, which is not bound"):
        run(source)


def test_host_and_kernel_structs_differ(source):
    longer = r"\1\n#if defined(__METAL_VERSION__)\nint64_t only_in_kernels;\n#endif\n};"
    headers = source.glob("families/*/params.h")
    assert sum(edit(header, r"(?s)(struct \w*Params \{.*?)\n\};", longer) for header in headers)
    with pytest.raises(RuntimeError, match=r"takes \d+ bytes in buffer \d+, but is given"):
        run(source)


def test_misspelt_kernel_name(source):
    name = min(entry_points("map"))
    assert edit(
        source / "runtime/metal/dialect.h", "#pragma once", rf"\g<0>\n#define {name} {name}s"
    )
    assert set(entry_points("map", source)) - names.defined(kernels_of("map", source)) == {name}


def lint_with_math(source, function):
    assert edit(source / "math/scalar.h", r"\Z", f"AX_FN float planted(float x) {{ {function} }}\n")
    return lint(kernels_of("map", source))


def test_lambda_in_shared_math(source):
    findings = lint_with_math(source, "return [](float y) { return y; }(x);")
    assert re.search(r"math/scalar.h:\d+: a lambda", "\n".join(findings))


def test_double_in_shared_math(source):
    with pytest.raises(CompileError, match=r"math/scalar.h:.* use of type 'double'"):
        lint_with_math(source, "const double y = x; return float(y * y);")
