"""What the generic suites do not cover of rms_norm and layer_norm."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, assert_ulps, from_numpy, name_of, to_numpy
from families.layer import formulas
from memory import peak_bytes_of
from mlx_axpby._families._case import HALF_ULPS
from mlx_axpby._families.layer import ULPS

EPS = 1e-5
NORMS = {
    "rms_norm": lambda x, w=None, b=None, eps=EPS: ax.rms_norm(x, w, eps),
    "layer_norm": lambda x, w=None, b=None, eps=EPS: ax.layer_norm(x, w, b, eps),
}
each_norm = pytest.mark.parametrize("name", NORMS)


def normal(shape, dtype=mx.float32, mean=0.0, spread=1.0, seed=0):
    return from_numpy(np.random.default_rng(seed).normal(mean, spread, shape), dtype)


def check(name, x):
    """The result and every gradient. What may cancel is measured against its largest element."""
    w, b = (normal(x.shape[-1:], x.dtype, 1, 0.3, seed) for seed in (1, 2))
    g = normal(x.shape, x.dtype, seed=3)
    (y,), gradients = mx.vjp(NORMS[name], [x, w, b], [g])
    xs, ws, bs, gs = map(to_numpy, (x, w, b, g))
    centres = name == "layer_norm"
    exact = formulas.layer_norm(xs, ws, bs, EPS) if centres else formulas.rms_norm(xs, ws, EPS)
    slopes = formulas.norm_gradients(xs, ws, gs, EPS, centres)[: 2 + centres]
    for k, (found, expected) in enumerate(zip([y, *gradients], [exact, *slopes], strict=False)):
        assert found.dtype == x.dtype
        if x.dtype == mx.float32:
            size = np.abs(expected).max() if k or centres else None
            assert_ulps(found, expected, 8 if k else ULPS[name], size)
        else:
            assert_ulps(found, expected, HALF_ULPS, np.abs(expected).max() / 16)


@each_norm
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_rows_of_every_plan(backend, name, dtype, set_limits):
    set_limits(layer_groups=2, thread_grain=512)
    for shape in [(70, 24), (70, 64), (19, 768), (5, 2560), (3, 4099), (3, 16384), (3, 20008)]:
        check(name, normal(shape, dtype))


@pytest.mark.large
@each_norm
def test_many_rows_are_summed_in_float32(backend, name):
    check(name, normal((40000, 64), mx.bfloat16))


@pytest.mark.parametrize(("dtype", "mean"), [(mx.float32, 1e6), (mx.float16, 500)], ids=str)
def test_a_large_mean(backend, dtype, mean):
    for width in (8, 768, 5001):
        check("layer_norm", normal((3, width), dtype, mean))


def test_the_tangent_at_a_large_mean(backend):
    x, u = normal((3, 40), mean=1e6), normal((3, 40), seed=1)
    (tangent,) = mx.jvp(NORMS["layer_norm"], [x], [u])[1]
    expected = formulas.norm_gradients(to_numpy(x), 1, to_numpy(u), EPS, True)[0]
    assert_ulps(tangent, expected, 8, np.abs(expected).max())


@each_norm
def test_float16_whose_squares_overflow(backend, name):
    x = mx.array([[60000, -60000] * 20, [30000, -30000] * 20], mx.float16)
    assert NORMS[name](x).tolist() == [[1, -1] * 20] * 2
    check(name, normal((3, 96), mx.float16, spread=1000))


@each_norm
def test_rows_of_zeros(backend, name):
    x = normal((4, 40)) * mx.array([[1], [0], [1], [0]])
    assert NORMS[name](x)[1::2].tolist() == [[0] * 40] * 2
    check(name, x)


def test_a_constant_row_gives_the_bias(backend):
    bias = normal((37,))
    assert_identical(ax.layer_norm(mx.full((37,), 1234.567), None, bias, EPS), bias)


@each_norm
def test_an_eps_of_zero_leaves_no_nan_in_the_sums(backend, name):
    x, w = normal((3, 16)), mx.ones(16)
    gradient = mx.grad(lambda w: NORMS[name](x, w, eps=0).sum())(w)
    assert mx.allclose(gradient, NORMS[name](x, eps=0).sum(0), atol=1e-5)


@each_norm
def test_a_nan_stays_in_its_row(backend, name):
    x = normal((9, 24))
    x[4, 7] = mx.nan
    assert mx.isnan(NORMS[name](x)).sum(-1).tolist() == [0] * 4 + [24] + [0] * 4


@each_norm
@pytest.mark.parametrize("shape", [(0, 8), (2, 0, 8), (3, 0)])
def test_an_empty_batch_has_gradients_of_zero(backend, name, shape):
    x, w = mx.zeros(shape, mx.bfloat16), mx.ones(shape[-1], mx.bfloat16)
    dx, dw, db = mx.vjp(NORMS[name], [x, w, w + 1], [x])[1]
    assert (dx.shape, dw.tolist(), db.tolist()) == (shape, [0] * shape[-1], [0] * shape[-1])


def test_the_offset_is_added_in_float32(backend):
    x, weight = normal((64, 32), mx.bfloat16), mx.full((32,), 2.0**-8, mx.bfloat16)
    assert (1 + weight == 1).all()
    exact = formulas.rms_norm(to_numpy(x), 1 + 2.0**-8, EPS)
    assert_ulps(ax.rms_norm(x, weight, EPS, offset=1), exact, HALF_ULPS)
    assert_identical(ax.rms_norm(x, None, EPS, offset=3), ax.rms_norm(x, None, EPS))


@pytest.mark.parametrize("types", [(mx.bfloat16, mx.float32), (mx.float32, mx.float16)], ids=str)
def test_types_are_promoted_as_in_mlx(backend, types):
    x, w = normal((3, 16), types[0]), normal((16,), types[1], seed=1)
    for ours, theirs, vectors in [
        (ax.rms_norm, mx.fast.rms_norm, [w]),
        (ax.layer_norm, mx.fast.layer_norm, [w, None]),
        (ax.layer_norm, mx.fast.layer_norm, [w, w]),
    ]:
        found, expected = ours(x, *vectors, EPS), theirs(x, *vectors, EPS)
        assert found.dtype == expected.dtype
        assert mx.allclose(found, expected, atol=1e-5)
    assert ax.layer_norm(x, None, w, EPS).dtype == mx.fast.layer_norm(x, None, w, EPS).dtype
    gradients = mx.grad(lambda x, w: ax.rms_norm(x, w, EPS).sum(), (0, 1))(x, w)
    assert tuple(a.dtype for a in gradients) == types


@each_norm
def test_gradients_of_each_sample(backend, name):
    x, w = normal((2, 3, 5, 16)), normal((16,), seed=1)
    gradients = mx.grad(lambda x, w, b: mx.sin(NORMS[name](x, w, b)).sum(), (0, 1, 2))
    each = mx.vmap(mx.vmap(gradients, (0, None, None)), (0, None, None))(x, w, w + 1)
    for found, expected in zip(each[:2], gradients(x[1, 2], w, w + 1), strict=False):
        assert mx.allclose(found[1, 2], expected, atol=1e-5)


@pytest.mark.large
@each_norm
def test_the_gradient_needs_little_beside_itself(backend, name):
    x, w = normal((16384, 512), mx.bfloat16), mx.ones(512, mx.bfloat16)
    mx.eval(x, w)
    assert peak_bytes_of(lambda: mx.vjp(NORMS[name], [x, w, w], [x])[1]) < 1.25 * x.nbytes


X, W = mx.ones((2, 4)), mx.ones(4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ax.rms_norm(X, W[:3], EPS), ValueError, r"weight must have shape \(4,\).*\(3,\)"),
        (lambda: ax.rms_norm(X, X, EPS), ValueError, r"weight must have shape \(4,\)"),
        (lambda: ax.layer_norm(X, W, W[:1], EPS), ValueError, r"bias must have shape \(4,\)"),
        (lambda: ax.rms_norm(1.0, None, EPS), ValueError, "x must have at least one axis"),
        (lambda: ax.rms_norm(X, W, -1), ValueError, "eps must not be negative"),
        (lambda: ax.layer_norm(X, W, W, mx.nan), ValueError, "eps must be finite"),
        (lambda: ax.rms_norm(X, W, None), TypeError, "eps must be a real number"),
        (lambda: ax.rms_norm(X, W, EPS, offset=mx.inf), ValueError, "offset must be finite"),
        (lambda: ax.rms_norm([1, 2], None, EPS), TypeError, "x must have a float type"),
        (lambda: ax.rms_norm(X, W * 1j, EPS), TypeError, "weight must be real"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=rf"^\[(rms|layer)_norm\] {message}"):
        call()


def test_a_shapeless_graph_checks_the_weight():
    compiled = mx.compile(lambda x, w: ax.rms_norm(x, w, EPS), shapeless=True)
    mx.eval(compiled(X, W))
    with pytest.raises(ValueError, match=r"^\[rms_norm\] weight must have shape \(9,\)"):
        compiled(mx.ones((2, 9)), W)
