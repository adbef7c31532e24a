"""The Metal source defines the host's kernels, and keeps to what Apple's compiler takes."""

import pytest

from tools.families import FAMILIES, entry_points, kernels_of
from tools.metal import macos, names, reports
from tools.metal.compiler import compile_kernels, inlined_size
from tools.metal.emulator import run_time_source
from tools.metal.lint import lint
from tools.metal.toolchain import CompileError

pytestmark = pytest.mark.toolchain

#: Of one entry point with its constants unknown.
MOST_INSTRUCTIONS = 60_000

each_family = pytest.mark.parametrize("family", FAMILIES)


@each_family
def test_names_in_the_metallib(family):
    assert names.defined(kernels_of(family)) == set(entry_points(family)) != set()


@each_family
def test_embedded_source_stands_alone(family):
    embedded = run_time_source(family, entry_points(family))
    assert embedded.isascii()  # MLX hands it to Metal as ASCII
    assert names.defined(embedded) == set(entry_points(family))
    # Objects are cached by their tokens, so this is also the code that the suite runs.
    assert compile_kernels(embedded) == compile_kernels(kernels_of(family))


@each_family
def test_a_first_launch_compiles_one_kernel_of_a_bounded_size(family):
    """The compiler's time follows the size of the code once it has obeyed the hints to inline."""
    for name in entry_points(family):
        source = run_time_source(family, [name])
        assert names.defined(source) == {name}
        assert 0 < inlined_size(source) < MOST_INSTRUCTIONS, name


@each_family
def test_lint(family):
    assert lint(kernels_of(family)) == []


def findings(folder, declarations, body):
    source = folder / "trap.metal"
    source.write_text(
        f"#include <metal_stdlib>\nusing namespace metal;\n{declarations}\n"
        "[[kernel]] void k(device float* out [[buffer(0)]], constant float& c [[buffer(1)]]) {\n"
        f"{body}\n}}\n"
    )
    try:
        return "\n".join(lint(source))
    except CompileError as error:
        return str(error)


def test_lint_accepts_what_metal_does(tmp_path):
    declarations = """
        constant constexpr float kHalf = 0x1p-1f;
        struct Box {
          float x;
          thread float& at() thread { return x; }
          static float one() { return 1.0f; }
        };
        template <int N> float sum(const thread Box& box) { return box.x + sum<N - 1>(box); }
        template <> float sum<0>(const thread Box&) { return Box::one(); }
    """
    body = "constexpr int local = 2; Box box{c}; out[0] = box.at() * kHalf + sum<local>(box);"
    assert findings(tmp_path, declarations, body) == ""


TRAPS = [
    ("", "auto f = [](float x) { return x; }; out[0] = f(c);", "trap.metal:5: a lambda"),
    ("", "double x = c; out[0] = x;", "use of type 'double'"),
    ("", "out[0] = c * 0.1;", "trap.metal:5: double precision constant"),
    ("", "long long n = 1; out[0] = n;", "long long"),
    ("", "out[0] = 1ULL << 40;", "long long"),
    ("", "goto end; end:;", "goto"),
    ("int f(int n) { return n ? f(n - 1) : 0; }", "", "trap.metal:3: recursion"),
    ("int g(); int f() { return g(); } int g() { return f(); }", "", "recursion"),
    ("struct A {}; struct B : A {};", "", "a derived class"),
    ("struct A { virtual void f() thread {} };", "", "virtual functions are not supported"),
    ("struct A { int a, b; };", "auto [a, b] = A{1, 2}; out[a] = b;", "before C++17"),
    ("", "if constexpr (true) out[0] = 1;", "before C++17"),
    ("namespace a::b {}", "", "before C++17"),
    ("", "out[0] = std::exp(c);", "undeclared identifier 'std'"),
    ("", "int half = 1;", "error"),
    ("", "int kernel = 1;", "error"),
    ("", "int vertex = 1;", "poisoned"),
    ("", "int fragment = 1;", "poisoned"),
    ("constexpr float kOne = 1;", "", "must reside in constant address space"),
    ("struct A { static constexpr int n = 1; };", "", "must reside in constant address space"),
    ("", "static int n = 0; out[0] = n;", "must reside in constant address space"),
    ("void f(float* p) {}", "", "no address space"),
    ("struct A { const float* p; };", "", "no address space"),
    ("template <class T> T f(const T& x) { return x; }", "out[0] = f(1.0f);", "no address space"),
    ("struct A { float x; float f() const { return x; } };", "", "a method with no address space"),
    ("void f(thread float* p) {}", "f(out);", "no matching function"),
    ("", "threadgroup float a[4]; out = (device float*)a;", "address space"),
    ("void f() { threadgroup float a[4]; }", "", "non-kernel function variable"),
    ("", "c = 1;", "read-only"),
    ("", "bfloat x = c;", "undeclared identifier 'bfloat'"),
    ("", "out[0] = erf(c);", "undeclared identifier 'erf'"),
    ("", "out[0] = precise::expm1(c);", "no member named 'expm1'"),
    ("", "out[0] = metal::exp2(c);", "no member named 'exp2'"),
    ("", "out[0] = simd_sum(long(c));", "take float, int or uint"),
    ("", "out[0] = simd_shuffle(c > 0, 0);", "take float, int or uint"),
    ("", "threadgroup atomic<ulong> total;", "atomics are int, uint or float"),
    (
        "",
        "threadgroup atomic_float a; atomic_fetch_add_explicit(&a, c, memory_order_relaxed);",
        "no matching function",
    ),
    ("constant uint n [[function_constant(0)]];", "float a[n];", "array size is not a constant"),
    ("[[kernel]] void j(device float* a [[buffer(31)]]) {}", "", "taken or out of range"),
    (
        "constant uint m [[function_constant(7)]]; constant bool n [[function_constant(7)]];",
        "",
        "trap.metal:3: a second function constant with the index 7",
    ),
    ("", "out[0] = *new float(c);", "trap.metal:5: C++ that Metal lacks"),
    ("", "register int n = 1; out[0] = n;", "C++ that Metal lacks"),
    ("struct complex { float re, im; };", "", "a reserved name"),
    ("[[kernel]] void quad() {}", "", "a reserved name"),
    ("", "out[0] = mulhi(uint(c), 3u);", "mulhi, which can crash"),
    ("[[clang::optnone]] void f() {}", "", "optnone"),
    ("[[kernel]] void j(threadgroup uint& flag [[threadgroup(0)]]) {}", "", "by reference"),
    ("template <class T> void f() {}", "float x = c; f<decltype(x)>();", "decltype of a variable"),
    ("", "out[0] = (uint(c) / 65536) % 6;", "a high half-word"),
    (
        "[[kernel]] void j(device int*a [[buffer(0)]]) [[max_total_threads_per_threadgroup(8)]] {}",
        "",
        "after its parameters",
    ),
    (
        "[[kernel]] void j(uint a [[thread_position_in_grid]], uint3 b [[threads_per_grid]]) {}",
        "",
        "positions of unlike widths",
    ),
]


@pytest.mark.parametrize(("declarations", "body", "finding"), TRAPS)
def test_lint_refuses_what_metal_does(tmp_path, declarations, body, finding):
    assert finding in findings(tmp_path, declarations, body)


def test_every_reported_rule_has_a_trap():
    assert [
        rule for rule in reports.PATTERNS if not any(t[2] in rule or rule in t[2] for t in TRAPS)
    ] == []


def test_mlxs_own_kernels_break_no_rule_that_is_taken_for_apples():
    headers = sorted((macos.mlx_for_macos() / "include/mlx/backend/metal/kernels").rglob("*.h"))
    assert len(headers) > 50
    findings = [reports.findings(path.read_text(encoding="utf-8"), path.name) for path in headers]
    assert list(filter(None, findings)) == []
