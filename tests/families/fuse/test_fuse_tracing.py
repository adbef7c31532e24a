"""What calling a function more than once, or in another dtype, must not change."""

import random
import threading

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import HALVES, assert_identical, assert_ulps, name_of, to_numpy
from memory import peak_bytes_of

each_half = pytest.mark.parametrize("dtype", HALVES, ids=name_of)


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, MemoryError, TimeoutError])
@pytest.mark.parametrize("call", [1, 2, 3])
def test_an_interruption_of_any_call_goes_on(error, call):
    calls, multiply, captured = [], mx.array.__mul__, mx.ones(2, mx.bfloat16)

    def function(x):
        calls.append(x)
        if len(calls) == call:
            raise error
        return x * 0.1 + captured * 0.1

    for run in [ax.fuse(function), lambda x: ax.tree_map(function, [x])]:
        calls.clear()
        with pytest.raises(error):
            run(mx.ones(2, mx.bfloat16))
    assert mx.array.__mul__ is multiply


@each_half
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: mx.where(x == n, 0, x).sum(),
        lambda x, n: x != n,
        lambda x, n: (x < n) | (x > n),
        lambda x, n: (x <= n) & (x >= n),
        lambda x, n: mx.where(x > 1, n, x) == n,
        lambda x, n: mx.maximum(x, n) == x,
        lambda x, n: x * 1.001 == x,
    ],
)
@pytest.mark.parametrize("number", [-1e9, -3e4 - 1, 0.1, 1 / 3])
def test_a_half_type_is_compared_as_in_mlx(backend, dtype, function, number):
    x = mx.array([1, 2, number]).astype(dtype)
    assert_identical(ax.fuse(function)(x, number), function(x, number))


def test_the_filling_is_masked_out(backend):
    x = mx.array([1, 2, -1e9], mx.bfloat16)
    assert ax.fuse(lambda x: mx.where(x == -1e9, 0, x).sum())(x).item() == 3


def in_place(h, n):
    h = h + 0
    h *= n
    return h


@each_half
@pytest.mark.parametrize("source", ["captured", "cast"])
@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (lambda h, n: h * n, np.multiply),
        (lambda h, n: n - h, lambda h, n: n - h),
        (lambda h, n: h / n, np.divide),
        (lambda h, n: n**h, lambda h, n: n**h),
        (lambda h, n: mx.add(h, n), np.add),
        (lambda h, n: mx.clip(h, a_min=None, a_max=n), np.minimum),
        (lambda h, n: mx.where(h > 1, n, h), lambda h, n: np.where(h > 1, n, h)),
        (in_place, np.multiply),
    ],
)
def test_a_number_stays_float32_beside_any_half_array(backend, dtype, source, ours, exact):
    """The float32 factor lets the result show what a half type would round away."""
    wide, half = mx.ones(3), mx.array([0.5, 2, 3], dtype)

    def function(wide, x):
        return wide * ours(half if source == "captured" else x.astype(dtype), 0.9999)

    result = ax.fuse(function)(wide, half.astype(mx.float32))
    assert_ulps(result, exact(to_numpy(half), float(np.float32(0.9999))), 3)


def test_another_thread_computes_as_ever_meanwhile():
    half, seen = mx.ones(1, mx.bfloat16), []

    def elsewhere():
        seen.append((mx.ones(1, mx.bfloat16) * 0.1).item())

    def function(x):
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return x + half * 0.1

    assert ax.fuse(function)(mx.zeros(1)).item() == np.float32(0.1)
    assert seen == [(half * 0.1).item()] * 3


@pytest.mark.parametrize("transform", [mx.compile, lambda f: f], ids=["compiled", "plain"])
@pytest.mark.parametrize(
    "noise",
    [
        lambda x: x + mx.random.normal(x.shape),
        lambda x: x + mx.random.uniform(),
        lambda x: ax.stochastic_round(x + 1 / 3, mx.bfloat16),
        lambda x: x + mx.array(np.random.default_rng().random(x.shape)),
        lambda x: x + random.random(),
    ],
    ids=["array", "number", "rounding", "numpy", "python"],
)
def test_each_leaf_has_noise_of_its_own(backend, noise, transform):
    leaves = transform(lambda tree: ax.tree_map(noise, tree))([mx.zeros(256) for _ in range(5)])
    assert len({to_numpy(leaf).tobytes() for leaf in leaves}) == 5


def test_a_function_with_no_noise_is_traced_for_two_leaves():
    calls = []
    ax.tree_map(lambda x: calls.append(x) or x + 1, [mx.zeros(4) for _ in range(9)])
    assert len(calls) == 2


@pytest.mark.parametrize(
    "run", [ax.fuse, lambda f: lambda *x: ax.tree_map(f, *x)], ids=["fuse", "tree"]
)
@pytest.mark.shortcuts
def test_an_output_takes_no_buffer_that_only_another_reads(backend, run):
    """Metal's compiler may assume that buffers do not alias, and store before the other's load."""
    kept = mx.ones(1 << 14)
    mx.eval(kept)

    def extra_arrays(function):
        spent = [mx.zeros(kept.shape)]
        mx.eval(spent)
        results = run(function)(kept, spent.pop())
        return round(peak_bytes_of(lambda: results) / kept.nbytes, 1)

    assert extra_arrays(lambda a, b: (a + b, (b * 2).astype(mx.float16))) == 0.5
    assert extra_arrays(lambda a, b: (a + 1, (b * 2).astype(mx.float16))) == 1.5
