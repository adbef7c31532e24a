"""Inputs at the edge of a type's range, or of unlike types, on every back end."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_identical, assert_ulps


@pytest.mark.parametrize(
    ("values", "mean"),
    [([mx.finfo(mx.float32).min, 0, 0, 1], -8.5070587e37), ([1e6, -1e6, 3], 1.0)],
)
def test_the_mean_of_moments_is_that_of_mean(backend, values, mean):
    x = mx.array(values, mx.float32)
    assert_ulps(ax.moments(x)[0], mean, 1)
    for axis, block in enumerate([mx.tile(x[:, None], (1, 70)), mx.tile(x, (70, 1))]):
        assert_ulps(ax.moments(block, axis)[0], np.full(70, mean), 1)


@pytest.mark.parametrize("wrap", [float, mx.array])
def test_the_tangent_of_entropy_near_a_temperature_of_0(backend, wrap):
    x = mx.array([[0.0, 9, 20]])
    (tangent,) = mx.jvp(lambda a: ax.entropy(a, temperature=wrap(1.2e-38)), [x], [x])[1]
    assert tangent.item() == 0


def test_the_tangent_of_entropy_at_a_subnormal_temperature(backend):
    x = mx.array([[0.0, 9, 20]])
    assert mx.jvp(lambda a: ax.entropy(a, temperature=1e-38), [x], [x])[1][0].item() == 0


def test_the_tangent_of_a_complex_map_with_float64_coefficients():
    x, one = mx.array([1 + 2j]), mx.array(1.0, mx.float64)
    (tangent,) = mx.jvp(ax.affine, [x, 2 * one, one], [x, one, one])[1]
    assert_identical(tangent, mx.array([4 + 6j]))


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16, mx.float32, mx.int8], ids=str)
def test_a_negative_max_norm_never_turns_the_gradients_round(backend, dtype):
    grads, most = [mx.array([3.0, 4.0])], mx.array(-1, dtype)
    with pytest.raises(ValueError, match=r"^\[clip_grad_norm\] max_norm must be"):
        ax.clip_grad_norm(grads, most)
    for clip, given in [(ax.clip_grad_norm, most * 1), (mx.compile(ax.clip_grad_norm), most)]:
        (clipped,), norm = clip(grads, given)
        assert mx.isnan(clipped).all()
        assert norm.item() == 5
