"""What is masked, weighted by 0 or unused gives 0, whatever it holds."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_identical, assert_ulps

BAD_ROWS = [[-np.inf, -np.inf], [np.nan, 0], [np.inf, 1]]
#: Each leaves the second row out.
MASKED = {
    "ignored": lambda x: ax.cross_entropy(x, mx.array([0, -100]), ignore_index=-100),
    "weight": lambda x: ax.cross_entropy(x, mx.array([0, 1]), mx.array([1.0, 0.0])),
    "weight_and_label": lambda x: ax.cross_entropy(x, mx.array([0, -100]), mx.array([1, 0])),
    "probabilities": lambda x: ax.cross_entropy(x, mx.eye(2), mx.array([1.0, 0.0])),
    "logprobs": lambda x: -ax.logprobs(x, mx.array([0, 7]), ignore_index=7),
}


def assert_first_row_alone(result, expected):
    assert_ulps(result[0], expected, 2)
    assert not result[1].any()


@pytest.mark.parametrize("row", [[0, 0], *BAD_ROWS], ids=str)
@pytest.mark.parametrize("loss", MASKED.values(), ids=MASKED)
def test_a_masked_row(backend, loss, row):
    x, direction = mx.array([[0.0, 0.0], row]), mx.array([[1.0, 0.0], [1.0, 1.0]])
    (value,), (tangent,) = mx.jvp(loss, [x], [direction])
    assert_first_row_alone(value, np.log(2))
    assert_first_row_alone(tangent, -0.5)
    gradient = mx.grad(lambda a: loss(a).sum())
    assert_first_row_alone(gradient(x), [-0.5, 0.5])
    for derivative in (mx.jvp, mx.vjp):
        assert_first_row_alone(derivative(gradient, [x], [direction])[1][0], [0.25, -0.25])


@pytest.mark.parametrize("row", BAD_ROWS, ids=str)
def test_the_entropy_of_an_ignored_row(backend, row):
    def total(x, temperature):
        options = {"temperature": temperature, "return_entropy": True, "ignore_index": -100}
        return sum(ax.logprobs(x, mx.array([0, -100]), **options)).sum()

    value, (of_x, of_temperature) = mx.value_and_grad(total, (0, 1))(
        mx.array([[0.0, 0.0], row]), mx.array(1.0)
    )
    assert_ulps(value, 0.0, 2, 1)
    assert_first_row_alone(of_x, [0.5, -0.5])
    assert of_temperature.item() == 0


def test_a_weight_of_0_keeps_its_own_gradient_where_that_is_finite(backend):
    x, targets = mx.array([[0, 0], [np.nan, 0]]), mx.array([0, 0])
    found = mx.grad(lambda w: ax.cross_entropy(x, targets, w).sum())(mx.zeros(2))
    assert_ulps(found, [np.log(2), 0], 2)


@pytest.mark.parametrize("bad", [-np.inf, np.nan])
def test_an_unused_leaf(backend, bad):
    xs, ys = [mx.array([2.0]), mx.array([bad])], [mx.ones(1), mx.ones(1)]
    gradient = mx.grad(lambda a: ax.tree_axpby(xs, ys, a, 1)[0].sum())
    for function in (gradient, mx.compile(gradient)):
        assert function(mx.array(3.0)).item() == 2


def test_the_tangent_of_indices_is_not_taken_for_indices(backend):
    def scatter(indices, values):
        return ax.scatter_add_along_axis(mx.zeros(2), indices, values)

    indices, values = mx.array([1, 1]), mx.array([1.0, 2.0])
    assert mx.jvp(scatter, [indices, values], [0 * indices, values])[1][0].tolist() == [0, 3]
    checkpointed = mx.jvp(lambda v: mx.checkpoint(scatter)(indices, v), [values], [values])
    assert checkpointed[1][0].tolist() == [0, 3]


def test_an_unused_variance(backend):
    x = mx.array([np.inf, 1.0])
    assert_identical(mx.grad(lambda a: ax.moments(a)[0])(x), mx.array([0.5, 0.5]))
