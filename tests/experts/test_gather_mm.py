"""`gather_mm` and `gather_qmm`, against a loop over the indices in float64."""

from itertools import chain

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_identical, to_numpy
from families.matmul.formats import AFFINE, FORMATS
from families.matmul.products import assert_product, draw
from mlx_axpby import _experts

pytestmark = pytest.mark.usefixtures("uncompiled")

EXPERTS = 5
RANDOM = np.random.default_rng(0).integers(0, EXPERTS, (37, 3))
CHOICES = {
    "unsorted": RANDOM,
    "sorted": np.sort(RANDOM.reshape(-1, 1), 0),
    "some get none": np.where(RANDOM % 2, RANDOM, 1),
    "one gets all": np.full((37, 2), EXPERTS - 1),
    "one token": np.array([[3, 0]]),
}


@pytest.fixture(params=[mx.float32, mx.bfloat16, mx.float16], ids=str)
def dtype(request, backend):
    if backend == "emulator" and request.param != mx.float32:
        pytest.skip("the emulator has MLX's grouped matmul for the CPU, in float32 alone")
    return request.param


def by_expert(values, indices):
    """[E, R, D]: the rows, with zeros where they are another expert's."""
    return (
        values.reshape(indices.size, -1)
        * (np.arange(EXPERTS)[:, None] == indices.ravel())[..., None]
    )


def joined(a):
    """[T, k, rows, columns] to [T, k * rows, columns]."""
    return a.reshape(len(a), -1, a.shape[-1])


@pytest.mark.parametrize("name", CHOICES)
def test_both_passes(backend, dtype, name, set_limits):
    set_limits(max_matmul_side=16, max_matmul_depth=32)
    indices = CHOICES[name]
    x, w = draw((len(indices), 1, 1, 72), dtype), draw((EXPERTS, 40, 72), dtype)
    g = draw((*indices.shape, 1, 40), dtype)

    def multiply(x, w):
        chosen = mx.array(indices)
        return ax.gather_mm(x, w.swapaxes(1, 2), None, chosen, sorted_indices=name == "sorted")

    (y,), (of_x, of_w) = mx.vjp(multiply, [x, w], [g])
    assert {y.dtype, of_x.dtype, of_w.dtype} == {dtype}
    x, w, g = map(to_numpy, (x, w, g))
    assert_product(y, x, w[indices].swapaxes(-1, -2))
    # Each expert's share is rounded before the sum.
    assert_product(of_x[:, 0], g.reshape(len(g), 1, -1), joined(w[indices]), rounded=1)
    rows = np.broadcast_to(x, (*indices.shape, 1, 72)).reshape(-1, 72)
    assert_product(of_w, by_expert(g, indices).swapaxes(1, 2), rows)


SOME_FORMATS = [f for f in FORMATS if f.mode != "affine" or f.group_size == 32]


@pytest.mark.parametrize("name", ["unsorted", "one token"])
@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("form", SOME_FORMATS, ids=lambda form: form.name)
def test_each_format(backend, form, transpose, name):
    indices = CHOICES[name]
    tables = form.tables(np.random.default_rng(1), (EXPERTS, 64, 64))
    x, g = draw((len(indices), 1, 1, 64), mx.float32), draw((*indices.shape, 1, 64), mx.float32)
    options = {"rhs_indices": mx.array(indices), "transpose": transpose, **vars(form)}
    (y,), (of_x,) = mx.vjp(lambda x: ax.gather_qmm(x, *tables, **options), [x], [g])
    w = form.weight_of(tables)[indices]
    w = w.swapaxes(-1, -2) if transpose else w
    assert_product(y, to_numpy(x), w)
    assert_product(of_x[:, 0], to_numpy(g).reshape(len(g), 1, -1), joined(w.swapaxes(-1, -2)))


@pytest.mark.parametrize("name", CHOICES)
@pytest.mark.parametrize("most_bytes", [1, 1 << 30])
def test_quantized_experts_in_each_type(backend, dtype, name, most_bytes, set_limits):
    set_limits(max_dequantized_expert_bytes=most_bytes)
    indices, tables = CHOICES[name], AFFINE.tables(np.random.default_rng(1), (5, 272, 128), dtype)
    x = draw((len(indices), 1, 1, 128), dtype)
    y = ax.gather_qmm(x, *tables, rhs_indices=mx.array(indices))
    weights = AFFINE.weight_of(tables)[indices].swapaxes(-1, -2)
    assert_product(y, to_numpy(x), weights, rounded=int(backend == "gpu"))


def test_the_gradients_of_scales_and_biases(backend):
    words, *floats = AFFINE.tables(np.random.default_rng(1), (EXPERTS, 8, 128))
    indices = CHOICES["some get none"]
    x, g = draw((len(indices), 1, 1, 128), mx.float32), draw((*indices.shape, 1, 8), mx.float32)
    _, found = mx.vjp(lambda *t: ax.gather_qmm(x, words, *t, None, mx.array(indices)), floats, [g])
    rows = np.repeat(to_numpy(x)[:, 0, 0], 3, 0)
    of_weight = by_expert(to_numpy(g), indices).swapaxes(1, 2) @ rows
    for gradient, factor in zip(found, [AFFINE.codes(words), 1], strict=True):
        expected = (of_weight * factor).reshape(EXPERTS, 8, 2, 64).sum(-1)
        np.testing.assert_allclose(gradient, expected, atol=1e-5 * np.abs(expected).max())


def test_a_global_scale():
    dense = draw((3, 8, 32), mx.float32) * mx.array([1, 100, 0.01])[:, None, None]
    largest = mx.abs(dense).max((1, 2))
    each = [mx.quantize(dense[e], mode="nvfp4", global_scale=largest[e]) for e in range(3)]
    weights = [
        mx.dequantize(*each[e], mode="nvfp4", global_scale=largest[e], dtype=mx.float32)
        for e in range(3)
    ]
    tables, x = map(mx.stack, zip(*each, strict=True)), draw((3, 2, 32), mx.float32)
    y = ax.gather_qmm(x, *tables, mode="nvfp4", global_scale=largest)
    assert_product(y, to_numpy(x), to_numpy(mx.stack(weights)).swapaxes(1, 2))


CALLS = [
    ((4, 3, 6), (2, 6, 5), [3, 0, 0], [1, 1, 0]),
    ((2, 2, 3, 6), (3, 2, 6, 5), [[3], [1]], [5, 0, 2]),
    ((4, 3, 6), (6, 5), [2, 2], None),
    ((4, 1, 6), (4, 6, 5), None, None),
    ((2, 1, 3, 6), (4, 6, 5), None, [[0, 3], [1, 1]]),
    ((1, 1, 6), (4, 6, 5), None, [0, 3, 2]),
    ((3, 6), (4, 6, 5), None, 2),
    ((6,), (4, 6, 5), None, [1, 2]),
    ((4, 3, 6), (6,), [1, 2], None),
]


@pytest.mark.parametrize("as_on_metal", [False, True])
@pytest.mark.parametrize(("left", "right", "lhs", "rhs"), CALLS)
def test_each_form_of_the_call(backend, monkeypatch, as_on_metal, left, right, lhs, rhs):
    if as_on_metal and backend == "gpu":
        pytest.skip("Metal's way is taken on the CPU")
    monkeypatch.setattr(_experts, "on_metal", lambda: as_on_metal)
    a, b = draw(left, mx.float32), draw(right, mx.float32)

    def chosen(array, indices):
        return array if indices is None else array.flatten(0, -3)[mx.array(indices)]

    def plain(a, b):
        return chosen(a, lhs) @ chosen(b, rhs)

    g = draw(plain(a, b).shape, mx.float32)
    found = mx.vjp(lambda a, b: ax.gather_mm(a, b, lhs, rhs), [a, b], [g])
    for ours, theirs in zip(chain(*found), chain(*mx.vjp(plain, [a, b], [g])), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("as_on_metal", [False, True])
@pytest.mark.parametrize("wrong", [-1, 4, 2**31 + 1, 2**32 + 1, -(2**32)])
def test_an_index_out_of_range_gives_nan(backend, monkeypatch, as_on_metal, wrong):
    monkeypatch.setattr(_experts, "on_metal", lambda: as_on_metal)
    a, b = draw((4, 1, 64), mx.float32), draw((4, 64, 64), mx.float32)
    good, bad = mx.array([0, 1, 3]), mx.array([0, wrong, 3], mx.int64)
    for multiply in [
        lambda *indices: ax.gather_mm(a, b, *indices),
        lambda *indices: ax.gather_qmm(a, *mx.quantize(b), *indices),
    ]:
        for y in [multiply(bad, good), multiply(good, bad)]:
            assert mx.isnan(y[1]).all()
            np.testing.assert_allclose(y[::2], multiply(good, good)[::2], atol=1e-5)


def test_nothing_to_multiply(backend):
    none, b = mx.zeros(0, mx.int32), draw((4, 64, 64), mx.bfloat16)
    assert ax.gather_mm(b[:0], b, None, none).shape == (0, 64, 64)
    assert ax.gather_qmm(b[:, :0], *mx.quantize(b)).shape == (4, 0, 64)
    assert_identical(ax.gather_mm(b[..., :0], b[:, :0]), mx.zeros_like(b))


def test_float64_and_a_second_derivative():
    indices = CHOICES["unsorted"]
    x, w = draw((37, 1, 1, 6), mx.float64), draw((EXPERTS, 6, 4), mx.float64)

    def curvature(multiply):
        first = mx.grad(lambda x, w: (multiply(x, w) ** 2).sum(), (0, 1))
        return mx.grad(lambda x, w: sum((a**2).sum() for a in first(x, w)), (0, 1))(x, w)

    choice = mx.array(np.eye(EXPERTS)[indices], mx.float64)
    expected = curvature(lambda x, w: x @ (choice @ w.reshape(EXPERTS, -1)).reshape(37, 3, 6, 4))
    found = curvature(lambda x, w: ax.gather_mm(x, w, None, mx.array(indices)))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(to_numpy(ours), to_numpy(theirs), rtol=1e-11)


def test_the_bits_do_not_depend_on_the_threads():
    x, w = draw((900, 1, 1, 128), mx.bfloat16), draw((EXPERTS, 128, 96), mx.bfloat16)
    indices, before = mx.array(np.resize(RANDOM, (900, 3))), ax.info()["threads"]
    results = []
    for threads in [1, 3, before]:
        ax.set_num_threads(threads)
        results.append(to_numpy(ax.gather_mm(x, w, None, indices)))
    np.testing.assert_equal(results[0], results[1])


A, B = mx.ones((3, 1, 64)), mx.ones((3, 64, 64))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ax.gather_mm(A, B[:, :5]), ValueError, "cannot be multiplied"),
        (lambda: ax.gather_mm(A, B, None, [0.5]), TypeError, "rhs_indices must have an integer"),
        (lambda: ax.gather_mm(A, B, None, [0, 1]), ValueError, "cannot be broadcast"),
        (lambda: ax.gather_mm(A, B[:0], None, [0]), ValueError, "no matrix to choose"),
        (lambda: ax.gather_mm(A.astype(mx.int32), B), TypeError, "a must have a real float"),
        (lambda: ax.gather_qmm(A, *mx.quantize(B), bits=7), ValueError, "bits must be one of"),
        (lambda: ax.gather_qmm(A, *mx.quantize(B)[:2]), ValueError, "biases must be given"),
        (lambda: ax.gather_qmm(A[..., :32], *mx.quantize(B)), ValueError, "cannot be multiplied"),
        (lambda: ax.gather_qmm(A[0, 0], *mx.quantize(B)), ValueError, "x must have at least two"),
        (lambda: ax.gather_qmm(A, *mx.quantize(B), global_scale=1.0), ValueError, "global_scale"),
        (lambda: mx.jvp(ax.gather_mm, [A, B], [A, B]), ValueError, "no jvp"),
        (lambda: mx.vmap(ax.gather_mm)(A, B), ValueError, "no vmap"),
        (lambda: mx.compile(ax.gather_mm, shapeless=True)(A, B), ValueError, "shapeless"),
    ],
)
def test_what_is_refused(call, error, message):
    mx.enable_compile()
    with pytest.raises(error, match=rf"^\[gather_q?mm\] .*{message}"):
        call()
