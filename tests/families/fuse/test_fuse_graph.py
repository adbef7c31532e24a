"""What a fused function costs, and what it refuses."""

import io
import re

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import mlx_axpby as ax
from mlx_axpby import _ext

X = mx.array([[0.5, -1.0], [2.0, 0.25]])


def kernels_of(build):
    """Each comes once, however often it is launched."""
    _ext._start_recording(False)
    try:
        mx.eval(build())
    finally:
        kernels = _ext._stop_recording()
    return [kernel.name for kernel in kernels]


@pytest.fixture
def launches(backend):
    if backend == "cpu":
        pytest.skip("the CPU launches nothing")
    return kernels_of


def test_one_kernel_each_way(launches):
    fused = ax.fuse(lambda a, b: nn.gelu_approx(a) * mx.where(b > 0, b, mx.exp(b)))
    assert len(launches(lambda: fused(X, X))) == 1
    assert len(launches(lambda: mx.vjp(fused, [X, X + 1], [X])[1])) == 1
    assert len(launches(lambda: ax.fuse(lambda a: mx.exp(a * a).sum(0))(X))) == 1


def test_a_new_number_compiles_nothing(launches):
    x = X.astype(mx.bfloat16)
    fused = ax.fuse(lambda a, p, q: mx.abs(a) ** (p + 0.25) * p + q)
    runs = [(0.3, 0.7), (0.5, 0.5), (1, 0), (0, -2.5)]
    assert (
        len({tuple(launches(lambda r=r: mx.vjp(lambda a: fused(a, *r), [x], [x]))) for r in runs})
        == 1
    )


def test_leaves_share_primitives():
    trees = [[mx.ones(8 * n + 8) for n in range(18)]] * 2
    mx.eval(trees)
    dot = io.StringIO()
    mx.export_to_dot(dot, *ax.tree_map(lambda a, b: mx.exp(a) * b + 1, *trees))
    assert re.findall(r'label ?="(\w+)"', dot.getvalue()) == ["TreeMap"] * 2


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda a: a @ a, "Matmul"),
        (mx.sort, "Sort"),
        (lambda a: mx.exp(a).T, "Transpose"),
        (lambda a: a[:1], "Slice"),
        (lambda a: mx.cumsum(a, 0), "Scan|CumSum"),
        (lambda a: a - a.max(), "Max before its end"),
        (lambda a: a if a.sum() > 0 else -a, "a Python branch"),
        (lambda a: a * a.sum().item(), "reads an array's value"),
    ],
)
def test_what_cannot_be_fused_is_named(function, named):
    with pytest.raises(ValueError, match=rf"^\[fuse\] fn .*({named})"):
        ax.fuse(function)(X)
    with pytest.raises(ValueError, match=rf"^\[tree_map\] fn .*({named})"):
        ax.tree_map(function, [X])


@pytest.mark.parametrize("result", [1.5, None, "a", np.ones(2)], ids=lambda r: type(r).__name__)
def test_a_result_that_is_no_array(result):
    with pytest.raises(TypeError, match=r"^\[fuse\] fn's result.* must be an array"):
        ax.fuse(lambda a: result)(X)
    with pytest.raises(TypeError, match=r"^\[tree_map\] fn must return arrays"):
        ax.tree_map(lambda a: result, [X])
    with pytest.raises(TypeError, match=r"^\[sum\] map must return arrays"):
        ax.sum(X, map=lambda a: result)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"^\[fuse\] fn must be a function, got int"):
        ax.fuse(3)
    with pytest.raises(TypeError, match=r"^\[tree_map\] trees must have at least one"):
        ax.tree_map(mx.exp)
    with pytest.raises(ValueError, match=r"^\[tree_map\] .*trees\[1\]"):
        ax.tree_map(mx.add, {"a": X}, {"b": X})
    with pytest.raises(ValueError, match=r"^\[swiglu\] gate of shape \(2, 2\) and x of shape"):
        ax.swiglu(X, mx.ones(3))


def test_an_error_of_the_function_passes_and_leaves_no_trace():
    with pytest.raises(ZeroDivisionError):
        ax.fuse(lambda a: a * (1 / 0))(X)
    assert (X + 1)[0, 0].item() == 1.5


def test_a_tree_keeps_its_form_and_its_dtypes(backend):
    tree = {"a": [X, X.astype(mx.float16)], "b": (mx.arange(3), mx.zeros(0)), "c": {}}
    doubled, signs = ax.tree_map(lambda a: (2 * a, a > 0), tree)
    assert [a.dtype for a in (*doubled["a"], *doubled["b"])] == [
        mx.float32,
        mx.float16,
        mx.int32,
        mx.float32,
    ]
    assert (doubled["b"][0].tolist(), signs["a"][1].tolist()) == ([0, 2, 4], (X > 0).tolist())
    assert (type(doubled["b"]), doubled["c"], ax.tree_map(mx.exp, {"c": []})) == (
        tuple,
        {},
        {"c": []},
    )


@pytest.mark.large
def test_ten_thousand_steps(backend):
    def long(a, b):
        for _ in range(5000):
            a = -a + b
        return a * b

    result, (da, db) = mx.vjp(ax.fuse(long), [X, 2 * X], [mx.ones_like(X)])
    assert [result[0].tolist(), da.tolist(), db.tolist()] == [
        (2 * X * X).tolist(),
        (2 * X).tolist(),
        X.tolist(),
    ]
