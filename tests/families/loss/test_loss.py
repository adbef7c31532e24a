"""The losses against their definitions in float64, where the op table's inputs do not reach.

The gradients here are the textbook's formulas; test_loss_torch.py has autograd's.
"""

import mlx.core as mx
import mlx.nn as nn
import mpmath
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, INTEGERS, assert_identical, assert_ulps, from_numpy, name_of, to_numpy
from families.loss.records import divergence, entropy, log_softmax, picked
from memory import peak_bytes_of
from views import VIEWS, lay_out

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal(shape, dtype=mx.float32, spread=3, seed=0):
    return from_numpy(np.random.default_rng(seed).normal(size=shape) * spread, dtype)


def targets_for(logits):
    return mx.array(np.random.default_rng(0).integers(0, logits.shape[-1], logits.shape[:-1]))


def gradient(function, *inputs, argnums=0):
    return mx.grad(lambda *a: function(*a).sum(), argnums)(*inputs)


def assert_near(result, expected, ulps):
    """Within so many ULPs of the row's largest value."""
    size = np.abs(expected).max(-1, keepdims=True)
    assert_ulps(result, expected, ulps if result.dtype == mx.float32 else 1, size)


def check_all_losses(x, y):
    targets = targets_for(x)
    a, b, t = to_numpy(x), to_numpy(y), to_numpy(targets)
    p, q = np.exp(log_softmax(a)), np.exp(log_softmax(b))
    hot = np.arange(a.shape[-1]) == t[..., None]
    chosen, spread = ax.logprobs(x, targets, return_entropy=True)
    assert_ulps(chosen, picked(a, t), 6)
    assert_ulps(spread, entropy(a), 16)
    assert_ulps(ax.kl_div(x, y), divergence(a, b), 32, 1 / 16)
    weights = mx.abs(y)
    assert_ulps(ax.cross_entropy(x, weights), -(np.abs(b) * log_softmax(a)).sum(-1), 16)
    assert_near(gradient(ax.logprobs, x, targets), np.where(hot, -np.expm1(log_softmax(a)), -p), 32)
    of_x, of_y = gradient(ax.kl_div, x, y, argnums=(0, 1))
    assert_ulps(of_x, p - q, 32 if x.dtype == mx.float32 else 1, np.maximum(p, q).max())
    surprise = log_softmax(b) - log_softmax(a) - divergence(a, b)[..., None]
    assert_ulps(of_y, q * surprise, 64 if y.dtype == mx.float32 else 1, q.max())


@pytest.mark.parametrize("shape", [(300, 1), (300, 2), (37, 63), (9, 65), (5, 1031), (2, 8200)])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=name_of)
def test_any_number_of_classes(backend, shape, dtype):
    check_all_losses(normal(shape, dtype), normal(shape, dtype, seed=1))


@pytest.mark.large
@pytest.mark.parametrize("shape", [(1, 262144), (7, 50257), (5000, 1000), (20000, 2)])
def test_real_vocabularies(backend, shape):
    check_all_losses(normal(shape, mx.bfloat16), normal(shape, seed=1))


@pytest.mark.parametrize("view", ["contiguous", "unaligned", "slice", "stepped", "transposed"])
def test_rows_in_parts(backend, set_limits, view):
    set_limits(min_loss_part=64, max_grid_width=3, thread_grain=64)
    for shape in [(3, 2501), (1, 40003)]:
        x, y = normal(shape, mx.float16), normal(shape, mx.float16, seed=1)
        check_all_losses(VIEWS[view](x), y)
        check_all_losses(x.astype(mx.float32), VIEWS[view](y))


@pytest.mark.parametrize("shape", [(8200, 3), (37, 1203)])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=name_of)
def test_classes_across_memory(backend, shape, dtype):
    x, y = (lay_out(normal(shape, dtype, seed=seed), order=[1, 0]) for seed in (0, 1))
    check_all_losses(x, y)


@pytest.mark.parametrize("order", [[2, 0, 1], [2, 1, 0]], ids=str)
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=name_of)
def test_bands_of_transposed_rows_give_the_same_bits(order, dtype):
    x, y = (normal((3, 37, 300), dtype, seed=seed) for seed in (0, 1))
    across = [lay_out(a, order=order) for a in (x, y)]
    for loss in [ax.kl_div, ax.js_div, lambda a, _: ax.logprobs(a, targets_for(x))]:
        for inputs in [across, (across[0], y), (x, across[1])]:
            assert_identical(loss(*inputs), loss(x, y))
            assert_identical(gradient(loss, *inputs), gradient(loss, x, y))


def test_a_certain_target_costs_plus_zero(backend):
    loss = ax.cross_entropy(mx.array([[0.0, -np.inf]]), mx.array([0]))
    assert_identical(loss, mx.array([0.0]))


@pytest.mark.parametrize("classes", [5, 300])
def test_huge_logits_lose_nothing(backend, classes):
    x, y = normal((6, classes)), normal((6, classes), seed=1)
    check_all_losses(x + 1e4, y - 1e4)
    check_all_losses(x - 1e4, y)
    far = normal((6, classes), spread=1e4)
    assert_ulps(ax.kl_div(far, -far), divergence(to_numpy(far), -to_numpy(far)), 8)
    assert_ulps(
        ax.logprobs(far, targets_for(far)), picked(to_numpy(far), to_numpy(targets_for(far))), 8
    )


def test_confident_rows_keep_their_digits(backend):
    x, top = mx.array([0.0, -20.0, -30.0]), mx.array(0)
    rest = np.exp(-20.0) + np.exp(-30.0)
    hot = mx.array([1.0, 0, 0])
    assert_ulps(ax.logprobs(x, top), -rest, 32)
    assert_ulps(ax.entropy(x), entropy(to_numpy(x)), 32)
    assert_ulps(gradient(ax.logprobs, x, top)[0], rest, 32)
    assert_ulps(gradient(ax.cross_entropy, x, hot)[0], -rest, 32)


@pytest.mark.parametrize("classes", [6, 1500])
@pytest.mark.parametrize("mask", [-np.inf, -1e9, float(np.finfo(np.float32).min)])
def test_masked_logits_are_as_good_as_absent(backend, classes, mask):
    x, y = normal((4, 3)), normal((4, 3), seed=1)
    kept = mx.array([classes // 2, classes - 2, classes - 1])
    wide_x, wide_y = mx.full((2, 4, classes), mask)
    wide_x[:, kept], wide_y[:, kept] = x, y
    weights = mx.softmax(y, -1)
    wide_weights = mx.zeros_like(wide_x).at[:, kept].add(weights)
    targets = mx.array([0, 1, 2, 0])
    for function, second, wide_second in [
        (ax.logprobs, targets, kept[targets]),
        (lambda a, _: ax.entropy(a, temperature=0.7), y, y),
        (ax.kl_div, y, wide_y),
        (lambda a, b: ax.kl_div(b, a), y, wide_y),
        (ax.cross_entropy, weights, wide_weights),
    ]:

        def results(a, b, f=function):
            first = gradient(f, a, b)
            slope = mx.jvp(lambda v: f(v, b), [a], [first])[1][0]
            return f(a, b), slope, first, mx.grad(lambda v: (gradient(f, v, b) ** 2).sum())(a)

        for wide, narrow in zip(results(wide_x, wide_second), results(x, second), strict=True):
            if wide.ndim == 2:
                narrow = mx.zeros_like(wide).at[:, kept].add(narrow)
            np.testing.assert_allclose(wide, narrow, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("classes", [3, 700])
def test_where_the_mathematics_is_infinite_or_undefined(backend, classes):
    x = normal((classes,))
    masked, nothing = mx.where(mx.arange(classes) == 1, -mx.inf, x), mx.full(classes, -mx.inf)
    assert ax.logprobs(masked, mx.array(1)).item() == -np.inf
    assert gradient(ax.logprobs, masked, mx.array(1))[1].item() == 1
    assert ax.kl_div(masked, x).item() == np.inf
    assert_ulps(ax.kl_div(x, masked), -np.log1p(-np.exp(log_softmax(to_numpy(x))[1])), 64)
    for bad in [nothing, *(mx.where(mx.isinf(masked), v, x) for v in (np.nan, np.inf))]:
        results = [ax.logprobs(bad, mx.array(0)), ax.entropy(bad), ax.kl_div(bad, x)]
        assert mx.isnan(mx.stack([*results, ax.kl_div(x, bad), ax.cross_entropy(bad, x)])).all()


def exact_divergence(x, y):
    with mpmath.workdps(50):
        a, b = ([mpmath.exp(v) for v in row.tolist()] for row in (x, y))
        mean = mpmath.fdot(b, (to_numpy(y) - to_numpy(x)).tolist()) / mpmath.fsum(b)
        return float(mean + mpmath.log(mpmath.fsum(a) / mpmath.fsum(b)))


@pytest.mark.parametrize("classes", [2, 40, 3000])
@pytest.mark.parametrize("shift", [0, 7])
def test_kl_of_nearly_equal_rows(backend, set_limits, classes, shift):
    set_limits(min_loss_part=1024)
    y = normal((classes,))
    flat = mx.zeros(classes)
    pairs = [(y + normal(y.shape, spread=s, seed=1), y) for s in (1e-1, 1e-3, 1e-5)]
    for x, target in [*pairs, (flat.at[0].add(1e-3), flat)]:
        x = x + shift
        assert ax.kl_div(x, target).item() == pytest.approx(exact_divergence(x, target), rel=2e-5)
        exact = to_numpy(x) - to_numpy(target)
        q = np.exp(log_softmax(to_numpy(target)))
        centred = exact - q @ exact
        expected = q * np.expm1(centred - np.log1p(q @ np.expm1(centred)))
        assert_near(gradient(ax.kl_div, x, target), expected, 256)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_kl_of_equal_rows_is_zero_and_never_negative(backend, dtype):
    y = normal((50, 333), dtype)
    assert not ax.kl_div(y, y).any()
    assert not gradient(ax.kl_div, y, y).any()
    assert (ax.kl_div(y.astype(mx.float32) + 0.3, y) >= 0).all()


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_an_index_out_of_range_gives_nan_and_no_gradient(backend, dtype, smoothing):
    limits = mx.iinfo(dtype)
    x = normal((4, 100))
    targets = mx.array(np.array([99, 100, limits.max, limits.min or 127], name_of(dtype)))

    def loss(a):
        return ax.cross_entropy(a, targets, label_smoothing=smoothing)

    assert mx.isnan(loss(x)).tolist() == [False, True, True, True]
    assert gradient(loss, x).any(axis=1).tolist() == [True, False, False, False]
    assert mx.isnan(ax.logprobs(x[0], mx.array([-1, -100]))).all()


def test_repeated_picks_add_up_before_rounding(backend):
    x = mx.zeros((2, 4), mx.bfloat16)
    picks = mx.broadcast_to(mx.array([2] * 1000 + [7, 0]), (2, 1002))
    expected = np.array([[1, 0, 1000, 0]] * 2) - 1001 / 4
    assert_ulps(gradient(ax.logprobs, x, picks), expected, 0.5)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_ignored_targets(backend, smoothing):
    x = mx.concatenate([normal((2, 9)), mx.full((1, 9), -mx.inf), mx.full((1, 9), np.nan)])

    def loss(a, targets):
        return ax.cross_entropy(a, targets, None, -1, smoothing, "mean", ignore_index=-100)

    some = mx.array([3, 0, -100, -100])
    assert_identical(loss(x, some), loss(x[:2], some[:2]))
    assert_identical(gradient(loss, x, some)[:2], gradient(loss, x[:2], some[:2]))
    assert not gradient(loss, x, some)[2:].any()
    none = mx.full(4, -100)
    assert loss(x, none).item() == 0
    assert not gradient(loss, x, none).any()


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_cross_entropy_replaces_that_of_mlx(backend, reduction, smoothing):
    x, weights = normal((3, 7, 4)), mx.abs(normal((3, 4)))
    indices = targets_for(x.swapaxes(1, 2))
    hot = (mx.arange(7)[:, None] == indices[:, None]).astype(mx.int32)
    for targets in [indices, mx.softmax(normal(x.shape, seed=1), 1), hot]:
        arguments = (x, targets, weights, 1, smoothing, reduction)
        expected = nn.losses.cross_entropy(*arguments)
        np.testing.assert_allclose(ax.cross_entropy(*arguments), expected, rtol=1e-5, atol=1e-6)


def test_no_rows_and_no_picks(backend):
    x, targets = mx.zeros((0, 5)), mx.zeros(0, mx.int32)
    assert ax.logprobs(x, targets).shape == ax.kl_div(x, x).shape == (0,)
    assert ax.cross_entropy(x, targets, reduction="mean").item() == 0
    assert gradient(ax.entropy, x).shape == (0, 5)
    assert (
        gradient(ax.logprobs, mx.ones((2, 3)), mx.zeros((2, 0), mx.int8)).tolist() == [[0] * 3] * 2
    )


def test_indices_from_the_logits_need_no_stop_gradient(backend):
    x = normal((3, 8))
    top = mx.argsort(x)[:, -2:]
    expected = gradient(ax.logprobs, x, top)
    assert_identical(gradient(lambda a: ax.logprobs(a, mx.argsort(a)[:, -2:]), x), expected)


@pytest.mark.large
def test_nothing_the_size_of_the_logits_is_made_but_the_gradient(backend):
    logits = normal((2, 65, 8192), mx.bfloat16)
    view, targets = logits[:, :-1], targets_for(logits)[:, 1:]
    mx.eval(view, targets)

    def loss(a):
        return mx.add(*ax.logprobs(a, targets, return_entropy=True))

    assert peak_bytes_of(lambda: [loss(view), ax.kl_div(view, view)]) < 0.05 * view.nbytes
    assert peak_bytes_of(lambda: gradient(loss, view)) < 1.05 * view.nbytes


def test_a_gradient_may_overwrite_the_logits(backend):
    x, picks = normal((3, 20000), mx.bfloat16), mx.array([[1, 1, 499]] * 3)
    (result,), (over,) = mx.vjp(lambda a: ax.logprobs(a, picks), [x * 1], [mx.ones((3, 3))])
    mx.eval(result)
    assert peak_bytes_of(lambda: over) < x.nbytes / 2
    assert_identical(over, gradient(ax.logprobs, x, picks))


X, T = np.zeros((2, 3), np.float32), np.zeros(2, np.int32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ax.logprobs(X, T[:1]), ValueError, r"indices has shape \(1,\), .* must be \(2,\)"),
        (lambda: ax.logprobs(X, T[None, None]), ValueError, r"indices has shape \(1, 1, 2\)"),
        (lambda: ax.logprobs(X, X), TypeError, "indices must be integers, got float32"),
        (lambda: ax.logprobs(X, T == 0), TypeError, "indices must be integers, got bool"),
        (lambda: ax.logprobs(X, T, 2), IndexError, "axis 2 is out of bounds"),
        (lambda: ax.logprobs(X, T, return_entropy="no"), TypeError, "return_entropy must be True"),
        (lambda: ax.logprobs(X, T, temperature=0), ValueError, "temperature must be positive"),
        (lambda: ax.entropy(X, temperature=np.nan), ValueError, "temperature must be positive"),
        (lambda: ax.kl_div(X, X, temperature=-1), ValueError, "temperature must be positive"),
        (lambda: ax.entropy(1.0), IndexError, "axis -1 is out of bounds"),
        (lambda: ax.entropy(X[:, :0]), ValueError, r"logits of shape \(2, 0\) has no classes"),
        (lambda: ax.entropy(X * 1j), TypeError, "logits must be real"),
        (lambda: ax.kl_div(X, X[0]), ValueError, r"target_logits has shape \(3,\)"),
        (lambda: ax.cross_entropy(X, X[:, :1]), ValueError, r"targets has shape \(2, 1\)"),
        (lambda: ax.cross_entropy(X, T, X[0]), ValueError, r"weights has shape \(3,\)"),
        (lambda: ax.cross_entropy(X, T, label_smoothing=1), ValueError, "label_smoothing must be"),
        (lambda: ax.cross_entropy(X, T, reduction="max"), ValueError, "reduction must be 'none'"),
        (lambda: ax.cross_entropy(X, X, ignore_index=0), ValueError, "ignore_index is for class"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=rf"^\[\w+\] {message}"):
        call()
