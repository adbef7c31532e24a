"""The ops on trees: structure, many leaves, mixed leaves and bad input."""

import collections

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers
import numpy as np
import pytest
from mlx.utils import tree_flatten, tree_map

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, assert_ulps, from_numpy, to_numpy
from families.tree.records import norm
from memory import peak_bytes_of
from views import VIEWS

SHAPES = [(), (1,), (0, 3), (7,), (64, 33), (3, 5, 8), (20000,), (130, 128)]


def mixed_leaves(count, seed):
    rng = np.random.default_rng(seed)
    views = ["contiguous"] * 8 + list(VIEWS)
    return [
        VIEWS[rng.choice(views)](
            from_numpy(rng.normal(size=SHAPES[i % len(SHAPES)]), FLOATS[rng.integers(3)])
        )
        for i in range(count)
    ]


@pytest.mark.parametrize("limits", [{}, {"max_grid_width": 2}], ids=["wide", "tall"])
def test_mixed_dtypes_and_layouts(backend, set_limits, limits):
    set_limits(**limits)
    xs, ys = mixed_leaves(45, 0), mixed_leaves(45, 1)
    for result, x, y in zip(ax.tree_axpby(xs, ys, mx.array(0.9), -0.1), xs, ys, strict=True):
        wide = ax.axpby(x.astype(mx.float32), y, 0.9, -0.1)
        assert_identical(result, from_numpy(to_numpy(wide), x.dtype))
    exact = norm(*map(to_numpy, xs))
    clipped, found = ax.clip_grad_norm(xs, 2)
    assert_ulps(found, exact, 2)
    assert_identical(found, ax.global_norm(xs))
    for result, x in zip(clipped, xs, strict=True):
        assert result.dtype == x.dtype
        assert_ulps(result, to_numpy(x) * 2 / exact, 6 if x.dtype == mx.float32 else 0.51)


@pytest.mark.parametrize("count", [9, 10, 18, 19, 27, 28, 60])
def test_leaves_around_a_launch(backend, count):
    xs = [mx.full(5 + 700 * i, i, mx.bfloat16) for i in range(count)]
    for i, result in enumerate(ax.tree_axpby(xs, xs, 3, -1)):
        assert_identical(result, mx.full(5 + 700 * i, 2 * i, mx.bfloat16))
    assert_ulps(ax.global_norm(xs), norm(*map(to_numpy, xs)), 2)


@pytest.mark.large
def test_ten_thousand_leaves(backend):
    tree = {f"layer{i}": [mx.array([3.0]), mx.array([4.0, 0.0])] for i in range(5000)}
    clipped, found = ax.clip_grad_norm(ax.tree_axpby(tree, tree, 1, 1), 1)
    mx.eval(clipped)
    assert_ulps(found, np.sqrt(5000 * 100), 1)
    assert_ulps(ax.global_norm(clipped), 1.0, 4)


Pair = collections.namedtuple("Pair", "first second")


def test_the_structure_is_kept():
    one = mx.array(1.0)
    xs = {"a": [one, (one * 2, {})], 3: Pair(one * 3, []), "c": collections.OrderedDict(d=one * 4)}
    reordered = {key: tree_map(lambda a: 10 * a, xs[key]) for key in reversed(xs)}
    result = tree_map(mx.array.item, ax.tree_axpby(xs, reordered, 1, 1))
    assert repr(result) == repr({"a": [11.0, (22.0, {})], 3: Pair(33.0, []), "c": {"d": 44.0}})
    assert ax.tree_axpby(one, one, 1, 1).item() == 2


@pytest.mark.parametrize("tree", [{}, [], (), {"a": [{}]}])
def test_empty_trees(backend, tree):
    assert ax.tree_axpby(tree, tree, 1, 2) == tree
    clipped, found = ax.clip_grad_norm(tree, 1)
    assert clipped == tree
    assert_identical(found, mx.array(0.0))
    assert_identical(ax.global_norm([tree, mx.zeros((0, 2))]), mx.array(0.0))


def test_float16_squares_do_not_overflow(backend):
    clipped, found = ax.clip_grad_norm([mx.full(90000, 300, mx.float16)], 0.3)
    assert_identical(found, mx.array(90000.0))
    assert_ulps(clipped[0], np.full(90000, 1e-3), 0.51)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_norm_that_is_not_finite_is_returned(backend, bad):
    clipped, found = ax.clip_grad_norm([mx.ones(3), mx.array([1, bad])], 1)
    assert_identical(found, mx.array(bad))
    assert_identical(clipped[0], mx.full(3, 1 / bad))


def test_clipping_replaces_that_of_mlx(backend):
    mx.random.seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    grads = {"model": model.parameters(), "count": mx.array([1, 2])}
    for most in [0, 0.5, 1e3, np.inf]:
        ours, theirs = ax.clip_grad_norm(grads, most), mlx.optimizers.clip_grad_norm(grads, most)
        for (path, a), (same, b) in zip(tree_flatten(ours), tree_flatten(theirs), strict=True):
            assert (path, a.dtype) == (same, b.dtype)
            np.testing.assert_allclose(a, b, rtol=1e-6)


def test_the_gradient_of_a_zero_norm_is_zero(backend):
    assert mx.grad(ax.global_norm)([mx.zeros(2)])[0].tolist() == [0, 0]
    of_rows = mx.grad(lambda rows: mx.vmap(ax.global_norm)(rows).sum())
    assert of_rows(mx.array([[0.0, 0.0], [2.0, 0.0]])).tolist() == [[0, 0], [1, 0]]


def test_some_leaves_mapped_and_some_broadcast(backend):
    rows, shared = mx.arange(6.0).reshape(2, 3), mx.array([1.0, 1.0])
    first, second = mx.vmap(lambda a: ax.tree_axpby([a, shared], [shared[0], shared], 2, 1))(rows)
    assert (first.tolist(), second.tolist()) == ((2 * rows + 1).tolist(), [[3, 3]] * 2)


@pytest.mark.large
@pytest.mark.shortcuts
def test_leaves_that_are_needed_no_more_are_overwritten(backend):
    def leaves():
        fresh = [mx.ones(1 << 16) * i for i in range(40)]
        mx.eval(fresh)
        return fresh

    pending = [ax.tree_axpby(leaves(), leaves(), 1, 1)]
    assert peak_bytes_of(pending.pop) < 1 << 18
    kept = leaves()
    mx.eval(ax.tree_axpby(kept, leaves(), 1, 1), ax.clip_grad_norm(kept, 1))
    assert [leaf[0].item() for leaf in kept] == list(range(40))


A = mx.ones(2)


@pytest.mark.parametrize(
    ("xs", "ys", "error", "message"),
    [
        ({"a": [A, A]}, {"a": [A]}, ValueError, "ys.a.1 is missing"),
        ({"a": [A]}, {"a": [A, A]}, ValueError, "ys.a.1 is one too many"),
        ({"a": A}, {"b": A}, ValueError, "ys.a is missing"),
        ({"a": A}, {"a": A, "b": A}, ValueError, "ys.b is one too many"),
        ({"a": A}, {"a": [A]}, ValueError, "ys.a is a list"),
        ([{"w": A}], [A], ValueError, "ys.0 is a mlx.core.array"),
        ([A, {"w": 1.0}], [A, {"w": A}], TypeError, "xs.1.w must be an array, got float"),
        ([A], [None], TypeError, "ys.0 must be an array, got NoneType"),
        ([A, A], [A, mx.ones(3)], ValueError, r"xs.1 of shape \(2,\) and ys.1 of shape \(3,\)"),
        ({"n": mx.array(1)}, {"n": A}, TypeError, "xs.n is int32, which cannot hold"),
        ([A], [mx.array(1j)], TypeError, "xs.0 is float32, which cannot hold"),
    ],
)
def test_trees_that_do_not_go_together(xs, ys, error, message):
    with pytest.raises(error, match=rf"^\[tree_axpby\] {message}"):
        ax.tree_axpby(xs, ys, 1, 1)


@pytest.mark.parametrize("most", [-1, np.nan, mx.array(-1.0), mx.ones(2)], ids=str)
def test_bad_max_norm(most):
    with pytest.raises(ValueError, match=r"^\[clip_grad_norm\] max_norm must be"):
        ax.clip_grad_norm([A], most)


def test_bad_group_and_a_tree_that_contains_itself():
    with pytest.raises(TypeError, match=r"^\[global_norm\] group must be"):
        ax.global_norm([A], group=0)
    tree = [A]
    tree.append(tree)
    with pytest.raises(RecursionError):
        ax.global_norm(tree)
