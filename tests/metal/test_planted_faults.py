"""A fault planted in a copy of the real sources turns a check red.

Each goes where every kernel passes, so that it outlives changes to any one. test_emulator.py has
the faults within a single kernel, and test_macos.py the symbol that MLX does not export.
"""

import re
import shutil

import mlx.core as mx
import pytest

import mlx_axpby as ax
from checking import run_check
from tools.families import constants_of, entry_points, kernels_of
from tools.metal import emulator, names, toolchain
from tools.metal.lint import lint
from tools.metal.toolchain import SOURCE, CompileError
from views import foreign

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


#: Each touches other ops than the rest, so that one build serves them all.
QUIET_FAULTS = [
    # A buffer is taken to start on a vector's boundary.
    ("core/internals/metal_backend.h", r"reinterpret_cast<uintptr_t>\(buffer->contents\(\)\)", "0"),
    # A truth is a comparison with 0.
    ("math/common.h", r"\(to_bits\(x\) << 1\) == 0u", "x == 0.0f"),
    # A formula.
    ("math/algebraic.h", r"-4\.0f / ", "-4.0001f / "),
    # One plan: a scatter of whole rows loses one of them.
    ("families/gather/kernels_scatter_rows.h", r"int\(queue\.count\)", r"\g<0> - 1"),
    # One output: the ninth leaf of a launch reads the eighth's second input.
    ("families/tree/kernels.h", r"leaf(?=, spec::own\(\), i)", "leaf - leaf / 8 * i"),
]


@pytest.fixture
def _quietly_wrong(source):
    for name, pattern, replacement in QUIET_FAULTS:
        assert edit(source / name, pattern, replacement) == 1
    ax._ext._emulate_gpu(str(emulator.build(source=source)))
    yield
    ax._ext._emulate_gpu("")


@pytest.mark.usefixtures("_quietly_wrong")
def test_a_buffer_taken_to_be_aligned():
    with pytest.raises(RuntimeError, match="misaligned access of 16 bytes"):
        mx.eval(ax.negative(foreign(mx.arange(4096.0))))


@pytest.mark.usefixtures("_quietly_wrong")
def test_check_finds_wrong_kernels(capsys):
    status, report = run_check(capsys, "--only=subnormal|sqrt|^scatter|^tree|norm$")
    assert status == 1
    failed = set(report["devices"]["emulated metal"]["failed"])
    truths = {f"{op}/subnormal" for op in ("any", "all", "sign", "logical_not")}
    assert failed == {*truths, "rsqrt", "scatter_add/rows", "tree_axpby"}
    assert {f["result"] for f in report["failures"] if f["case"] == "rsqrt"} == {
        "gradient of input 0"
    }


def test_misspelt_kernel_name(source):
    name = min(entry_points("map"))
    assert edit(
        source / "runtime/metal/dialect.h", "#pragma once", rf"\g<0>\n#define {name} {name}s"
    )
    assert set(entry_points("map", source)) - names.defined(kernels_of("map", source)) == {name}


def test_two_constants_with_one_index(source):
    """The lint sees it as Apple's compiler would, and the host's code does not compile."""
    clash = (r"(X\(Reducer, reducer,) \d+", rf"\1 {constants_of('map')['wraps']}")
    assert edit(source / "families/constants.h", *clash) == 1
    (finding,) = lint(kernels_of("reduce", source))
    assert "a second function constant with the index" in finding
    flags = [*emulator.host_flags(source), "-fsyntax-only", "-x", "c++"]
    with pytest.raises(CompileError, match=r"kEnd.* must be initialized by a constant"):
        toolchain.run(toolchain.clang(), *flags, source / "families/reduce/gpu.h")


def lint_with_math(source, function):
    assert edit(source / "math/scalar.h", r"\Z", f"AX_FN float planted(float x) {{ {function} }}\n")
    return lint(kernels_of("map", source))


def test_lambda_in_shared_math(source):
    findings = lint_with_math(source, "return [](float y) { return y; }(x);")
    assert re.search(r"math/scalar.h:\d+: a lambda", "\n".join(findings))


def test_double_in_shared_math(source):
    with pytest.raises(CompileError, match=r"math/scalar.h:.* use of type 'double'"):
        lint_with_math(source, "const double y = x; return float(y * y);")
