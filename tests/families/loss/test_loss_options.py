"""A temperature that is an array, and `ignore_index` in logprobs."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, assert_ulps, name_of, to_numpy

LOGITS = mx.array(np.random.default_rng(0).normal(size=(3, 70)) * 3, mx.float32)
INDICES = mx.array([0, 5, 69])
LOSSES = {
    "logprobs": lambda t: ax.logprobs(LOGITS, INDICES, temperature=t),
    "entropy": lambda t: ax.entropy(LOGITS, temperature=t),
    "kl_div": lambda t: ax.kl_div(LOGITS, LOGITS[::-1], temperature=t),
    "js_div": lambda t: ax.js_div(LOGITS, LOGITS[::-1], temperature=t),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


@each_loss
@pytest.mark.parametrize("dtype", [*FLOATS, mx.int32], ids=name_of)
def test_an_array_is_as_good_as_a_number(backend, loss, dtype):
    for shape in [(), (1,), (1, 1, 1)]:
        temperature = mx.full(shape, 2, dtype)
        assert_identical(loss(temperature), loss(2.0))
        slope = mx.grad(lambda t: loss(t).sum())(temperature)
        assert (slope.shape, slope.dtype) == (shape, dtype)


@each_loss
def test_a_new_temperature_is_not_traced_again(backend, loss):
    traces = []
    compiled = mx.compile(lambda t: traces.append(t) or loss(t))
    for value in [0.5, 1.0, 4.0]:
        assert_identical(compiled(mx.array(value)), loss(value))
    assert len(traces) == 1


@each_loss
@pytest.mark.parametrize("value", [0.0, -1.0, np.inf, np.nan])
def test_a_bad_temperature_is_refused_or_gives_nan(backend, loss, value):
    with pytest.raises(ValueError, match="temperature must be positive and finite"):
        loss(mx.array(value))
    assert mx.isnan(mx.compile(loss)(mx.array(value))).all()


@each_loss
def test_a_temperature_is_one_real_number(loss):
    with pytest.raises(ValueError, match="temperature must be"):
        loss(mx.ones(3))
    with pytest.raises(TypeError, match="temperature must be"):
        loss(mx.array(1j))


@pytest.mark.parametrize("dtype", [mx.int8, mx.uint32, mx.int64], ids=name_of)
def test_some_of_a_rows_indices_are_ignored(backend, dtype):
    indices = mx.array([[0, 1], [1, 1], [2, 3]], dtype)
    picks, entropy = ax.logprobs(LOGITS, indices, return_entropy=True, ignore_index=1)
    all_picks, all_entropy = ax.logprobs(LOGITS, indices, return_entropy=True)
    assert_ulps(picks, to_numpy(all_picks) * [[1, 0], [0, 0], [1, 1]], 0)
    assert_ulps(entropy, to_numpy(all_entropy) * [1, 0, 1], 0)
