"""`quantized_matmul`, against weights that NumPy dequantizes."""

import itertools
from functools import partial

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, assert_ulps, name_of, to_numpy
from families.loss.heads import PASSES, primitives
from families.matmul.formats import AFFINE, FORMATS, Format
from families.matmul.products import assert_product, draw
from memory import peak_bytes_of
from mlx_axpby import _ext
from views import VIEWS

FEW = _ext._limit("min_rows_to_dequantize")
#: One of each way in which codes and scales are stored.
SOME = [AFFINE, Format("affine", 3, 32), Format("affine", 6, 128), *FORMATS[-3:]]
BOTH_WAYS = pytest.mark.parametrize("transpose", [True, False], ids=["transposed", "as_it_is"])


@pytest.fixture(autouse=True)
def _not_on_metal(request):
    if "gpu" in request.node.name and mx.metal.is_available():
        pytest.skip("there it is MLX's call")


def tables_for(form, shape, dtype=mx.float32):
    return form.tables(np.random.default_rng(shape), shape, dtype)


def multiplier(form, tables, transpose=True):
    return lambda x: ax.quantized_matmul(x, *tables, transpose=transpose, **vars(form))


def check(backend, form, x, tables, transpose=True):
    """Both passes. A GPU rounds the weight to the result's type, as `mx.dequantize` does."""
    weight = form.weight_of(tables)
    weight = weight.swapaxes(-1, -2) if transpose else weight
    multiply = multiplier(form, tables, transpose)
    g = draw(multiply(x).shape, x.dtype, 2)
    (result,), (gradient,) = mx.vjp(multiply, [x], [g])
    rounded = 0 if backend == "cpu" else 1
    assert_product(result, to_numpy(x), weight, rounded=rounded)
    summed = x.shape[:-2] != result.shape[:-2]
    assert_product(gradient, to_numpy(g), weight.swapaxes(-1, -2), x.shape, rounded + summed)


@pytest.mark.parametrize("form", FORMATS, ids=name_of)
def test_every_format(backend, set_limits, form):
    set_limits(max_matmul_side=32, max_matmul_depth=48)
    for dtype in FLOATS:
        tables = tables_for(form, (40, 256), dtype)
        for rows in [1, FEW]:
            check(backend, form, draw((rows, 256), dtype), tables)


@pytest.mark.parametrize("form", FORMATS, ids=name_of)
def test_the_formats_are_mlxs(backend, form):
    tables = mx.quantize(draw((8, 256), mx.float32), **vars(form), stream=mx.cpu)
    weight = mx.dequantize(*tables, **vars(form), dtype=mx.float32, stream=mx.cpu)
    assert_ulps(multiplier(form, tables)(mx.eye(256)), to_numpy(weight).T, 2, 1)


@pytest.mark.parametrize("form", FORMATS[-3:], ids=name_of)
def test_every_scale(backend, form):
    scales = list(range(127) if form.mode == "nvfp4" else range(10, 246))
    tables = tables_for(form, (len(scales), 2 * form.group_size))
    tables[1] = mx.tile(mx.array(scales, mx.uint8)[:, None], (1, 2))
    result = multiplier(form, tables)(mx.tile(mx.eye(2 * form.group_size), (FEW, 1)))
    assert_ulps(result[: 2 * form.group_size], form.weight_of(tables).T, 0)


@BOTH_WAYS
@pytest.mark.parametrize("form", SOME, ids=name_of)
def test_rows_around_the_threshold(backend, form, transpose):
    for columns in [form.group_size, 256]:
        tables = tables_for(form, (128, columns), mx.bfloat16)
        for rows in [(1,), (2,), (7,), (2, 8), (FEW - 1,), (FEW,), (3, FEW + 1)]:
            x = draw((*rows, columns if transpose else 128), mx.bfloat16)
            check(backend, form, x, tables, transpose)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("form", SOME[:4], ids=name_of)
def test_views(backend, form, view):
    tables = tables_for(form, (24, 256), mx.bfloat16)
    for x in (draw((rows, 256), mx.bfloat16) for rows in [3, FEW]):
        check(backend, form, VIEWS[view](x), tables)
        check(backend, form, x, [VIEWS[view](table) for table in tables])


@BOTH_WAYS
@pytest.mark.parametrize("rows", [(5,), (3, 5), (4, 1, 5), (1, 1)], ids=str)
def test_a_batch_of_weights(backend, rows, transpose):
    x = draw((*rows, 128 if transpose else 20), mx.float32)
    check(backend, AFFINE, x, tables_for(AFFINE, (3, 20, 128)), transpose)


@BOTH_WAYS
@pytest.mark.parametrize("form", SOME, ids=name_of)
def test_a_large_weight_in_parts(backend, set_limits, form, transpose):
    set_limits(max_dequantized_bytes=1, min_rows_to_dequantize=1, max_offset_32=0)
    for shape in [(127, 384), (128, 384), (129, 384), (2, 257, 256)]:
        x = draw((2, 3, shape[-1] if transpose else shape[-2]), mx.bfloat16)
        check(backend, form, x, tables_for(form, shape, mx.bfloat16), transpose)


@BOTH_WAYS
@pytest.mark.parametrize("sizes", list(itertools.product([0, 64], repeat=3))[:-1], ids=str)
def test_empty_operands(backend, sizes, transpose):
    rows, *shape = sizes
    x = draw((rows, shape[transpose]), mx.float32)
    check(backend, AFFINE, x, tables_for(AFFINE, tuple(shape)), transpose)


@BOTH_WAYS
@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
def test_the_gradients_of_scales_and_biases(backend, batch, transpose):
    words, *floats = tables_for(AFFINE, (*batch, 20, 128))
    x, g = (draw((2, 7, n), mx.float32) for n in ([128, 20] if transpose else [20, 128]))
    call = partial(ax.quantized_matmul, x, words, transpose=transpose)
    of_scales, of_biases = mx.vjp(call, floats, [g])[1]
    rows, columns = map(to_numpy, (g, x) if transpose else (x, g))
    of_weight = np.einsum("bri,brj->" + "b" * len(batch) + "ij", rows, columns)
    for found, terms in [(of_scales, of_weight * AFFINE.codes(words)), (of_biases, of_weight)]:
        groups = terms.reshape(*found.shape, -1)
        assert_ulps(found, groups.sum(-1), 4, np.abs(groups).sum(-1))


def test_dtypes_are_promoted_as_in_mlx(backend):
    for of_x, of_tables in itertools.product([*FLOATS, mx.int32], FLOATS):
        arguments = [mx.ones((FEW, 128), of_x), *tables_for(AFFINE, (8, 128), of_tables)]
        result = ax.quantized_matmul(*arguments)
        assert result.dtype == mx.quantized_matmul(*arguments).dtype
        assert_product(result, np.ones((FEW, 128)), AFFINE.weight_of(arguments[1:]).T, rounded=1)


def test_every_thread_count_gives_the_same_bits(set_threads):
    multiply = multiplier(AFFINE, tables_for(AFFINE, (700, 448)))
    x = draw((400, 448), mx.float32)
    set_threads(1)
    alone = multiply(x)
    mx.eval(alone)
    set_threads(5)
    assert_identical(multiply(x), alone)


def test_a_gpu_dequantizes_only_for_enough_rows(backend):
    if backend == "cpu":
        pytest.skip("the CPU gains with a single row")
    multiply = multiplier(AFFINE, tables_for(AFFINE, (64, 128)))
    for rows, expected in [(FEW - 1, []), (FEW, ["matmul_dequantize"])]:
        _ext._start_recording(False)
        mx.eval(multiply(mx.ones((rows, 128))))
        assert [kernel.entry_point for kernel in _ext._stop_recording()] == expected


@pytest.mark.large
@pytest.mark.parametrize("transform", [mx.compile, lambda f: f], ids=["compiled", "plain"])
def test_one_weight_is_dequantized_at_a_time(backend, transform):
    """The weights' results differ, so none may be overwritten before it has been read."""
    side = 2048 if backend == "cpu" else 8192
    weights = [
        mx.quantize(mx.random.normal((side, side), mx.bfloat16, key=mx.random.key(i)) / side**0.5)
        for i in range(2 if backend == "cpu" else 12)
    ]
    x = draw((FEW, side), mx.bfloat16)

    def total(x, multiply=ax.quantized_matmul):
        return sum(mx.square(multiply(x, *tables).astype(mx.float32)).mean() for tables in weights)

    step = transform(mx.value_and_grad(total))
    mx.eval(weights)
    mx.eval(step(x))
    assert peak_bytes_of(lambda: step(x)) < (0.75 if backend == "cpu" else 2) * side * side * 2
    dense = mx.value_and_grad(total)(x, lambda x, *t: ax.matmul(x, mx.dequantize(*t).T))
    for found, expected in zip(step(x), map(to_numpy, dense), strict=True):
        assert np.linalg.norm(to_numpy(found) - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.large
def test_a_vocabulary_is_dequantized_a_part_at_a_time(backend):
    classes = 8192 if backend == "cpu" else 131072
    tables = [mx.tile(table, (classes // 64, 1)) for table in tables_for(AFFINE, (64, 2048))]
    step = mx.compile(mx.grad(lambda x: mx.square(ax.quantized_matmul(x, *tables)).sum()))
    x = draw((FEW, 2048), mx.float32)
    mx.eval(tables)
    mx.eval(step(x))
    assert peak_bytes_of(lambda: step(x)) < classes * 2048 * 4 / 3


@pytest.mark.parametrize("form", [AFFINE, FORMATS[-1]], ids=name_of)
def test_a_chunked_loss_takes_such_a_head(backend, form):
    head, x = multiplier(form, tables_for(form, (96, 128))), draw((2, 6, 128), mx.float32) / 8
    whole, chunked = (
        mx.value_and_grad(lambda x, rows=rows: ax.entropy(head(x), chunked=rows).sum())(x)
        for rows in [False, 4]
    )
    assert primitives(*chunked)["After"] == 3 * PASSES
    for found, expected in zip(chunked, map(to_numpy, whole), strict=True):
        assert_ulps(found, expected, 64, np.abs(expected).max())


X = mx.ones((2, 128))
W, SCALES, BIASES = tables_for(AFFINE, (4, 128))
BYTES = mx.zeros((4, 4), mx.uint8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": X[:, :64]}, ValueError, r"x of shape \(2, 64\) and the transposed weight of shape"),
        ({"transpose": False}, ValueError, r"x of shape \(2, 128\) and the weight of shape \(4,"),
        ({"x": 1.0}, ValueError, "x must have at least one axis"),
        ({"x": X * 1j}, TypeError, "x must be float32, float16 or bfloat16"),
        ({"w": W[0]}, ValueError, "w must have at least two axes"),
        ({"w": W[:, :15]}, ValueError, "w of shape .* does not hold whole groups of 64"),
        ({"w": X}, TypeError, "w must be uint32"),
        ({"scales": SCALES[:3]}, ValueError, r"scales must have the shape \(4, 2\)"),
        ({"scales": BYTES}, TypeError, "scales must be float32"),
        ({"biases": BIASES[:, :1]}, ValueError, r"biases must have the shape \(4, 2\)"),
        ({"biases": None}, ValueError, "biases must be given in the affine mode"),
        ({"group_size": 32}, ValueError, r"scales must have the shape \(4, 4\)"),
        ({"group_size": 48}, ValueError, "group_size must be one of 32, 64, 128"),
        ({"bits": 7}, ValueError, "bits must be one of 1, 2, 3, 4, 5, 6, 8 in the affine mode"),
        ({"bits": 4.0}, TypeError, "bits must be an integer"),
        ({"mode": "fp4"}, ValueError, "mode must be 'affine', "),
        ({"mode": None}, TypeError, "mode must be a string"),
        ({"mode": "mxfp4"}, ValueError, "biases must be None in the mxfp4 mode"),
        ({"mode": "mxfp4", "biases": None}, TypeError, "scales must be uint8"),
        ({"mode": "mxfp8", "bits": 4}, ValueError, "bits must be 8 in the mxfp8 mode, got 4"),
    ],
)
def test_what_does_not_fit_is_refused(backend, changes, error, message):
    with pytest.raises(error, match=rf"^\[quantized_matmul\] {message}"):
        ax.quantized_matmul(**{"x": X, "w": W, "scales": SCALES, "biases": BIASES} | changes)
