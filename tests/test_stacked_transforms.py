"""Stacks of transforms that are easy to get wrong, with their right values."""

import math

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_identical, assert_ulps, to_numpy
from memory import peak_bytes_of


def counting(*shape):
    return mx.arange(math.prod(shape), dtype=mx.float32).reshape(shape)


def on_second_shape(function, first, second):
    compiled = mx.compile(function, shapeless=True)
    mx.eval(compiled(*first))
    result = compiled(*second)
    mx.eval(result)
    return result


def test_vmap_of_a_gradient_that_restores_several_axes(backend):
    gradient = mx.grad(lambda x, w: (ax.var(x, (0, 1)) * w).sum())
    x, w = counting(2, 2, 2, 2), counting(2, 2)
    found = mx.vmap(gradient, (0, 1))(x, w)
    assert found.flatten()[:4].tolist() == [0, -3, 0, -1]
    assert_identical(found, mx.stack([gradient(x[i], w[:, i]) for i in range(2)]))


def test_nested_vmap_of_operands_of_unlike_rank(backend):
    inner = mx.vmap(lambda x, y: ax.axpby(x, y, 1, 100), (0, None))
    x, y = counting(2, 2, 2), counting(2, 2, 2, 2)
    looped = [[x[j, :, i] + 100 * y[i] for j in range(2)] for i in range(2)]
    assert_identical(mx.vmap(inner, (2, 0))(x, y), mx.stack([mx.stack(row) for row in looped]))


def test_compile_of_a_norm_that_occurs_twice(backend):
    tree = [counting(2), counting(3)]
    found = mx.compile(mx.grad(lambda p: ax.global_norm(p) * ax.global_norm(p)))(tree)
    for gradient, leaf in zip(found, tree, strict=True):
        assert_ulps(gradient, 2 * to_numpy(leaf), 4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ax.logprobs(x, mx.argmax(x, -1), return_entropy=True)[1],
        lambda x: ax.kl_div(x, x[::-1]),
        lambda x: ax.moments(x, -1)[1],
        lambda x: ax.clip_grad_norm([x, x[0]], 1)[0][1],
    ],
    ids=["logprobs", "kl_div", "moments", "clip_grad_norm"],
)
def test_compile_of_several_outputs_that_occur_twice(backend, function):
    gradient = mx.grad(lambda x: (function(x) * function(x)).sum())
    x = mx.sin(counting(2, 3))
    np.testing.assert_allclose(mx.compile(gradient)(x), gradient(x), rtol=1e-5, atol=1e-6)


@pytest.mark.large
@pytest.mark.parametrize("loss", [ax.logprobs, ax.cross_entropy], ids=lambda f: f.__name__)
def test_vmap_of_indices_alone_reads_each_row_once(backend, loss):
    """Each pass over a row would leave four floats."""
    logits, indices = mx.sin(counting(2048, 8)), (mx.arange(64 * 2048) % 7).reshape(64, 2048)
    expected = mx.stack([loss(logits, row) for row in indices])
    mx.eval(logits, indices, expected)
    found = mx.vmap(loss, (None, 0))(logits, indices)
    assert peak_bytes_of(lambda: found) < 3 * found.nbytes
    assert_identical(found, expected)


def test_vmap_of_indices_that_a_gradient_does_not_use(backend):
    def gradient(indices):
        return mx.grad(lambda x: ax.logprobs(x, indices, return_entropy=True)[1].sum())(logits)

    logits, indices = mx.sin(counting(2, 3)), mx.zeros((4, 2), mx.int32)
    assert_identical(mx.vmap(gradient)(indices), mx.stack([gradient(indices[0])] * 4))


def test_shared_targets_follow_a_new_batch(backend):
    loss = mx.vmap(ax.cross_entropy, (0, None))
    targets, logits = mx.array([0, 3]), mx.sin(counting(3, 2, 4))
    found = on_second_shape(loss, [counting(2, 2, 4), targets], [logits, targets])
    assert_identical(found, mx.stack([ax.cross_entropy(rows, targets) for rows in logits]))


def test_a_shared_leaf_follows_a_new_batch(backend):
    norm = mx.vmap(lambda x, y: ax.clip_grad_norm([x, y], 1)[1], (0, None))
    found = on_second_shape(norm, [mx.ones((2, 3)), mx.ones(1)], [mx.ones((4, 3)), mx.ones(1)])
    assert found.tolist() == [2, 2, 2, 2]


def test_a_mean_that_was_traced_on_no_rows(backend):
    def batch(rows):
        return mx.zeros((rows, 2)), mx.zeros(rows, mx.int32)

    found = on_second_shape(
        lambda x, t: ax.cross_entropy(x, t, reduction="mean"), batch(0), batch(4)
    )
    assert_ulps(found, np.log(2), 2)


def test_a_gradient_is_summed_once_its_input_is_broadcast(backend):
    gradient = mx.grad(lambda b, x: ax.sum(ax.axpby(x, b, 1, 1)))
    b = mx.ones((1, 2))
    assert on_second_shape(gradient, [b, b * 2], [b, mx.ones((3, 2))]).tolist() == [[3, 3]]


def test_truth_of_complex_numbers_follows_a_new_shape(backend):
    def both(a):
        return mx.vmap(ax.any, 1)(a), mx.vmap(ax.all, 1)(a)

    second = mx.array([[0, 1j, 1j], [0, 0, 2]])
    some, every = on_second_shape(both, [mx.ones((1, 5), mx.complex64)], [second])
    assert (some.tolist(), every.tolist()) == ([False, True, True], [False, False, True])


def test_the_gradient_of_an_unused_leaf_follows_a_new_shape(backend):
    gradient = mx.vmap(mx.grad(lambda x: ax.sum(ax.tree_axpby([x, x], [x, x], 2, 1)[1])))
    found = on_second_shape(gradient, [mx.ones((1, 2))], [mx.ones((2, 5))])
    assert_identical(found, mx.full((2, 5), 3.0))


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (lambda x: ax.cross_entropy(x, mx.array([0, 1])), (2, 4), (5, 4)),
        (lambda w: ax.cross_entropy(mx.ones((2, 4)), mx.array([0, 1]), w), (2,), (1,)),
        (lambda x: ax.kl_div(x, mx.ones((2, 4))), (2, 4), (2, 9)),
        (lambda x: ax.entropy(x), (2, 4), (2, 0)),
        (lambda t: ax.entropy(mx.ones(3), temperature=t), (1,), (3,)),
        (lambda alpha: ax.axpby(mx.ones(3), mx.ones(3), alpha, 1), (1,), (3,)),
        (lambda x: ax.axpby(x, mx.ones(3), 1, 1), (3,), (4,)),
        (lambda x: ax.tree_axpby([x], [mx.ones(3)], 1, 1), (3,), (4,)),
        (lambda most: ax.clip_grad_norm([mx.ones(3)], most), (1,), (3,)),
        (lambda x: ax.max(x, 0), (2, 3), (0, 3)),
        (lambda x: ax.vecdot(x, mx.ones(3)), (3,), (4,)),
        (lambda x: ax.take_along_axis(x, mx.zeros((2, 1), mx.int32)), (2, 3), (4, 3)),
    ],
)
def test_a_second_shape_that_the_call_would_refuse(backend, function, first, second):
    with pytest.raises(ValueError, match=r"^\[\w+\] "):
        function(mx.ones(second))
    compiled = mx.compile(function, shapeless=True)
    mx.eval(compiled(mx.ones(first)))
    with pytest.raises(ValueError, match=r"^\[\w+\] "):
        compiled(mx.ones(second))
