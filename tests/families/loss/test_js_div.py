"""js_div and its gradients against their definitions in mpmath, where float64 would cancel."""

import mlx.core as mx
import mpmath
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, assert_ulps, from_numpy, name_of, to_numpy
from families.loss.records import jensen_shannon
from memory import peak_bytes_of
from mlx_axpby._families.loss import ULPS
from views import VIEWS

#: On the CPU, rows that share a panel and one that has its own.
each_length = pytest.mark.parametrize("classes", [4, 150])


def normal(shape, spread=3, seed=0):
    return np.random.default_rng(seed).normal(size=shape) * spread


def results(x, y, beta=0.5):
    value = ax.js_div(x, y, beta)
    return value, *mx.vjp(lambda a, b: ax.js_div(a, b, beta), [x, y], [mx.ones_like(value)])[1]


def exact_results(x, y, beta):
    """For one row. Each gradient comes with the size of the largest term in it."""
    with mpmath.workdps(80):
        p, q = (np.array([mpmath.exp(v) for v in row.tolist()]) for row in (x, y))
        p, q, beta = p / p.sum(), q / q.sum(), mpmath.mpf(beta)
        m = q * beta + p * (1 - beta)
        value, gradients = 0, []
        for own, share in [(p, 1 - beta), (q, beta)]:
            terms = np.array([a and share * a * mpmath.log(a / b) for a, b in np.c_[own, m]])
            value += terms.sum()
            gradients.append(((terms - own * terms.sum()).astype(float), float(max(abs(terms)))))
        return float(value), gradients


def check(x, y, beta=0.5, dtype=mx.float32, ulps=ULPS["js_div"], gradient_ulps=64):
    x, y = from_numpy(x, dtype), from_numpy(y, dtype)
    value, *gradients = results(x, y, beta)
    exact, exact_gradients = exact_results(x, y, beta)
    assert_ulps(value, exact, ulps)
    for gradient, (expected, size) in zip(gradients, exact_gradients, strict=True):
        assert_ulps(gradient, expected, gradient_ulps if dtype.size > 2 else 1, size)


@each_length
@pytest.mark.parametrize("beta", [1e-30, 1e-6, 0.1, 0.5, 1 - 1e-6, 1 - 2**-53])
def test_any_beta(backend, classes, beta):
    y = normal(classes)
    check(normal(classes, seed=1), y, beta)
    check(normal(classes, 30, seed=1), y, beta)
    check(y + normal(classes, 1e-3, seed=1), y, beta)


@pytest.mark.parametrize("beta", [1e-12, 0.3, 1 - 1e-12])
def test_float64(beta):
    y = normal(70)
    for spread in [3, 0.3, 1e-9]:
        check(y + normal(70, spread, seed=1), y, beta, mx.float64)


def test_a_beta_too_small_for_float32(backend):
    for result in results(mx.array([0, 1, -mx.inf]), mx.array([-mx.inf, 0, 1]), 1e-300):
        assert (mx.abs(result) < 1e-35).all()


@each_length
@pytest.mark.parametrize("shift", [0, 7])
def test_nearly_equal_rows(backend, classes, shift):
    y = normal(classes)
    for spread in [1e-1, 1e-3, 1e-5]:
        check(y + normal(classes, spread, seed=1) + shift, y, 0.3)
    check(np.eye(classes)[0] * 1e-3 + shift, np.zeros(classes))


@each_length
@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_close_rows_whose_kl_is_not_small(backend, classes, mask):
    y = normal(classes, 1)
    x = y + normal(classes, 1e-5, seed=1)
    x[1], y[1] = mask, -20
    check(x, y, 0.3)
    check(y, x, 0.3)


@pytest.mark.parametrize("beta", [1e-6, 0.5])
def test_rows_that_are_sure_of_the_same_class(backend, beta):
    check([0, -40, -12], [0, -9, -10], beta)
    check([0, -25, -30], [0, -20, -35], beta)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_equal_rows_give_zero_and_none_gives_less(backend, dtype):
    y = from_numpy(normal((20, 333)), dtype)
    assert not any(result.any() for result in results(y, y, 0.3))
    assert (ax.js_div(y.astype(mx.float32) + 0.3, y, 0.3) >= 0).all()


@each_length
@pytest.mark.parametrize("beta", [1e-6, 0.5, 0.9])
@pytest.mark.parametrize("mask", [-np.inf, -1e4, float(np.finfo(np.float32).min)])
def test_disjoint_rows_give_the_entropy_of_beta(backend, classes, beta, mask):
    first = np.arange(classes) < classes // 2
    x, y = (mx.array(np.where(kept, normal(classes), mask)) for kept in (first, ~first))
    entropy = -beta * np.log(beta) - (1 - beta) * np.log1p(-beta)
    value, *gradients = results(x, y, beta)
    assert_ulps(value, entropy, 8)
    for gradient in gradients:
        assert_ulps(gradient, np.zeros(classes), 8, entropy)


@each_length
@pytest.mark.parametrize("beta", [1e-6, 0.5])
def test_classes_masked_in_either_row_or_both(backend, classes, beta):
    x, y = normal(classes), normal(classes, seed=1)
    x[np.arange(classes) % 2 == 0] = y[np.arange(classes) % 4 < 2] = -np.inf
    check(x, y, beta)


@each_length
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16], ids=name_of)
def test_huge_logits_lose_nothing(backend, classes, dtype):
    x, y = normal(classes), normal(classes, seed=1)
    check(x + 1e4, y - 1e4, dtype=dtype)
    check(x - 1e4, y, dtype=dtype)
    check(x * 3e2, y, dtype=dtype)


@pytest.mark.parametrize("beta", [1e-30, 1e-6, 0.5, 1 - 1e-6])
def test_composed_derivatives_agree_with_the_kernels(backend, beta):
    x, y = mx.array([[0.0, 1, 2, -80, 1, -mx.inf, -mx.inf], [1, 1.25, -1, 1, -mx.inf, 0, -mx.inf]])

    def loss(a, b):
        return ax.js_div(a, b, beta)

    slopes = mx.vmap(lambda u: mx.jvp(loss, [x, y], [u[:7], u[7:]])[1][0])(mx.eye(14))
    expected = to_numpy(mx.concatenate(results(x, y, beta)[1:]))
    assert_ulps(slopes, expected, 64, np.abs(expected).max())
    curvatures = mx.grad(lambda a, b: mx.grad(loss)(a, b)[0], (0, 1))(x, y)
    assert mx.isfinite(mx.stack(curvatures)).all()


@each_length
def test_a_row_without_a_softmax_gives_nan_unless_its_cotangent_is_zero(backend, classes):
    good = normal((4, classes))
    bad = normal((4, classes), seed=1)
    bad[0, 1], bad[1, 1], bad[2] = np.nan, np.inf, -np.inf
    for pair in [(good, bad), (bad, good), (bad, bad / 2)]:
        inputs = [mx.array(a) for a in pair]
        value, *gradients = results(*inputs)
        assert mx.isnan(value).tolist() == [True, True, True, False]
        silenced = mx.vjp(ax.js_div, inputs, [mx.array([0.0, 0, 0, 1])])[1]
        for gradient, silent in zip(gradients, silenced, strict=True):
            assert mx.isnan(gradient[:3]).all()
            assert not silent[:3].any()
            assert_identical(silent[3], gradient[3])


@pytest.mark.parametrize("view", ["unaligned", "transposed"])
def test_rows_in_parts(backend, set_limits, view):
    set_limits(min_loss_part=64, max_grid_width=3, thread_grain=64)
    for shape in [(33, 701), (1, 20003)]:
        y = normal(shape)
        for x in [normal(shape, seed=1), y + normal(shape, 1e-2, seed=1)]:
            a, b = VIEWS[view](mx.array(x)), mx.array(y)
            expected = jensen_shannon(to_numpy(a), to_numpy(b), 0.3)
            assert_ulps(ax.js_div(a, b, 0.3), expected, ULPS["js_div"])


@pytest.mark.large
def test_nothing_the_size_of_the_logits_is_made(backend):
    x = from_numpy(normal((64, 8192)), mx.bfloat16)
    y = x[::-1]
    mx.eval(x, y)
    assert peak_bytes_of(lambda: ax.js_div(x, y)) < 0.05 * x.nbytes


@pytest.mark.parametrize("beta", [0, 1, -0.5, 2, np.inf, np.nan])
def test_a_bad_beta_is_refused(beta):
    with pytest.raises(ValueError, match=r"^\[js_div\] beta must be in \(0, 1\)"):
        ax.js_div(mx.zeros(3), mx.zeros(3), beta)


def test_other_bad_input():
    with pytest.raises(TypeError, match=r"^\[js_div\] beta must be"):
        ax.js_div(mx.zeros(3), mx.zeros(3), "half")
    with pytest.raises(ValueError, match=r"^\[js_div\] target_logits has shape \(4,\)"):
        ax.js_div(mx.zeros(3), mx.zeros(4))
