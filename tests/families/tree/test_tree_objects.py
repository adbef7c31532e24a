"""The Python objects that a tree may be made of, and `dtype=`."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest
from mlx.utils import tree_flatten, tree_unflatten

import mlx_axpby as ax
from arrays import assert_identical, assert_ulps

X = mx.ones(2)
CALLS = {
    "tree_axpby": lambda tree: ax.tree_axpby(tree, tree, 1, 1),
    "global_norm": ax.global_norm,
    "clip_grad_norm": lambda tree: ax.clip_grad_norm(tree, 1),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def test_containers_without_arrays_need_not_match():
    full, bare = {"w": X, "drop": {}, "more": [[], {}]}, {"w": X}
    assert list(ax.tree_axpby(full, bare, 1, 1)) == ["w", "drop", "more"]
    assert list(ax.tree_axpby(bare, full, 1, 1)) == ["w"]


def test_parameters_go_with_their_saved_copy(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2), nn.Dropout())
    model.save_weights(str(tmp_path / "saved.safetensors"))
    saved = tree_unflatten(mx.load(str(tmp_path / "saved.safetensors")))
    for xs, ys in [(model.parameters(), saved), (saved, model.parameters())]:
        differences = tree_flatten(ax.tree_axpby(xs, ys, 1, -1))
        assert len(differences) == 4
        assert not any(leaf.any() for _, leaf in differences)


def test_a_float32_average_of_half_weights(backend):
    xs = [mx.array([1.0], mx.bfloat16), mx.array([1.0], mx.float16)]
    ys = [mx.array([2.0], mx.bfloat16), mx.array([2.0], mx.float32)]
    for result in ax.tree_axpby(xs, ys, 0.999, 0.001, dtype=mx.float32):
        assert result.dtype == mx.float32
        assert_ulps(result, [1.001], 1)
    (narrow,) = ax.tree_axpby([mx.array([1.0])], [mx.array([2.0])], 1, 1, dtype=mx.bfloat16)
    assert_identical(narrow, mx.array([3.0], mx.bfloat16))


@pytest.mark.parametrize(("leaf", "dtype"), [(X, mx.int32), (X, "f"), (X * 1j, mx.float32)])
def test_a_dtype_that_cannot_hold_the_results(leaf, dtype):
    with pytest.raises(TypeError, match=r"^\[tree_axpby\] "):
        ax.tree_axpby([leaf], [leaf], 1, 1, dtype=dtype)


class Unprintable:
    def __str__(self):
        raise KeyError("no text")

    __repr__ = __str__


@each_call
@pytest.mark.parametrize("key", ["\ud800", "a\0b", b"\xff", (1, None)], ids=ascii)
def test_any_key_can_be_named_in_an_error(call, key):
    mx.eval(call({key: X}))
    with pytest.raises(TypeError, match="must be an array, got float"):
        call({key: 1.0})


@each_call
def test_a_key_that_has_no_text(call):
    with pytest.raises((TypeError, KeyError)):
        call({Unprintable(): 1.0})


class Shrinking(dict):
    def items(self):
        found = list(super().items())
        self.pop(next(iter(self), None), None)
        return found


class Meddling:
    """A key that empties its dict whenever it is compared or hashed."""

    tree = None

    def __hash__(self):
        if self.tree:
            self.tree.clear()
        return 0


def meddled_with():
    key = Meddling()
    key.tree = tree = {key: X, "a": [X, X], "b": X}
    return tree


@each_call
@pytest.mark.parametrize("make", [lambda: Shrinking(a=X, b=X, c=X), meddled_with])
def test_a_tree_that_changes_while_it_is_read(call, make):
    try:
        leaves = [leaf for _, leaf in tree_flatten(call(make()))]
    except ValueError:
        return
    assert all(np.isfinite(leaf).all() for leaf in leaves)


@each_call
def test_a_tree_that_is_too_deep(call):
    tree = X
    for _ in range(100_000):
        tree = [tree]
    with pytest.raises(RecursionError):
        call(tree)
