"""`ax.lora`, beyond what the generic suites ask of every op."""

import itertools

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, from_numpy, name_of, to_numpy
from families.loss.heads import primitives
from memory import peak_bytes_of
from views import VIEWS

SCALE = 2.7


def sample(leading=(2, 5), dtype=mx.float32, adapters=mx.float32, seed=0, widths=(24, 4, 12)):
    rng = np.random.default_rng(seed)
    inputs, rank, outputs = widths
    shapes = [(*leading, inputs), (*leading, outputs), (inputs, rank), (rank, outputs)]
    dtypes = [dtype, dtype, adapters, adapters]
    return [from_numpy(rng.normal(size=s), t) for s, t in zip(shapes, dtypes, strict=True)]


def ours(x, base, a, b):
    return ax.lora(x, base, a, b, SCALE)


def formula(x, base, a, b):
    return base + SCALE * (x @ a @ b)


def assert_close(result, expected, dtype=mx.float32):
    """In the norm. A GPU may multiply float32 matrices with 10 bits of each mantissa."""
    epsilon = mx.finfo(dtype).eps
    allowed = (4 if dtype.size > 2 else 1) * epsilon
    if mx.default_device().type == mx.gpu:
        allowed = max(allowed, 2e-3)
    expected = to_numpy(expected) if isinstance(expected, mx.array) else expected
    assert result.shape == expected.shape
    assert np.linalg.norm(to_numpy(result) - expected) <= allowed * np.linalg.norm(expected)


@pytest.mark.parametrize("adapters", FLOATS, ids=name_of)
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_values_and_gradients(backend, dtype, adapters):
    inputs = sample(dtype=dtype, adapters=adapters)
    cotangent = sample(dtype=dtype, seed=1)[1]
    (result,), gradients = mx.vjp(ours, inputs, [cotangent])
    x, base, a, b, g = map(to_numpy, [*inputs, cotangent])
    assert result.dtype == dtype
    assert_close(result, formula(x, base, a, b), dtype)
    expected = [
        SCALE * g @ b.T @ a.T,
        g,
        SCALE * np.einsum("bti,btr->ir", x, g @ b.T),
        SCALE * np.einsum("btr,bto->ro", x @ a, g),
    ]
    for gradient, want, primal in zip(gradients, expected, inputs, strict=True):
        assert gradient.dtype == primal.dtype
        narrowest = max(dtype, primal.dtype, key=lambda t: mx.finfo(t).eps)
        assert_close(gradient, want, narrowest)


def test_float64():
    inputs = sample(dtype=mx.float64, adapters=mx.float64)
    assert_close(ours(*inputs), formula(*map(to_numpy, inputs)), mx.float64)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(FLOATS, 2)), ids=name_of)
def test_the_result_has_the_dtype_of_base(backend, first, second):
    x, base, a, b = sample(dtype=first)
    base = base.astype(second)
    result = ours(x, base, a, b)
    assert result.dtype == second
    narrowest = max(first, second, key=lambda t: mx.finfo(t).eps)
    assert_close(result, formula(*map(to_numpy, [x, base, a, b])), narrowest)


def test_long_sums_are_float32(backend):
    """In bfloat16, a sum of ones stops at 256."""
    x, base = mx.ones((4, 1024, 1024), mx.bfloat16), mx.zeros((4, 1024, 1), mx.bfloat16)
    a, b = mx.ones((1024, 1)), mx.ones((1, 1))
    (result,), (da, db) = mx.vjp(lambda a, b: ax.lora(x, base, a, b, 1), [a, b], [base + 1])
    assert (result == 1024).all()
    assert (da == 4096).all()
    assert db.item() == 4096 * 1024


def test_float16_neither_overflows_nor_vanishes_inside(backend):
    x, base = mx.full((1, 8), 2.0**14, mx.float16), mx.zeros((1, 1), mx.float16)
    assert ax.lora(x, base, mx.full((8, 1), 4.0), mx.full((1, 1), 2.0**-30), 2).item() == 2.0**-10


def test_no_float32_copy_of_a_bfloat16_input():
    x, base, a, b = sample((2048,), mx.bfloat16, widths=(256, 2, 4))
    gradient = mx.grad(lambda a, b: ours(x, base, a, b).sum(), (0, 1))
    assert peak_bytes_of(lambda: gradient(a, b)) < x.nbytes / 4


@pytest.mark.parametrize("leading", [(), (1,), (0,), (3, 0), (2, 1, 3), (2, 1) * 7])
def test_shapes(backend, leading):
    inputs = sample(leading)
    assert_close(ours(*inputs), formula(*map(to_numpy, inputs)))


@pytest.mark.parametrize("empty", range(4))
def test_nothing_empty_goes_into_mlxs_matmul_on_the_cpu(empty):
    """MLX's would use freed memory."""
    rows, *widths = (0 if i == empty else n for i, n in enumerate([5, 24, 4, 12]))
    x, base, a, b = inputs = sample((rows,), widths=widths)
    (result,), gradients = mx.vjp(ours, inputs, [base])
    assert "Matmul" not in primitives(result, *gradients)
    assert_identical(result, base)
    for gradient, want in zip(gradients, [0 * x, base, 0 * a, 0 * b], strict=True):
        assert_close(gradient, want)


def test_a_shapeless_graph_may_start_with_no_rows(backend):
    compiled = mx.compile(ours, shapeless=True)
    for rows in (0, 3):
        inputs = sample((rows,), mx.bfloat16, widths=(2048, 4, 12))
        assert_close(compiled(*inputs), formula(*map(to_numpy, inputs)), mx.bfloat16)


def test_a_rank_of_zero_and_a_broadcast_base(backend):
    x, base, a, b = sample()
    assert_identical(ours(x, base, a[:, :0], b[:0]), base)
    assert_close(ours(x, base[0, 0], a, b), formula(*map(to_numpy, [x, base[0, 0], a, b])))


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    inputs = list(map(VIEWS[view], sample()))
    assert_close(ours(*inputs), formula(*map(to_numpy, inputs)))


def test_an_array_scale_gets_a_gradient(backend):
    x, base, a, b = sample()
    (result,), (gradient,) = mx.vjp(
        lambda scale: ax.lora(x, base, a, b, scale), [mx.full((1, 1, 1, 1), SCALE)], [x @ a @ b]
    )
    assert_close(result, formula(x, base, a, b))
    assert_close(gradient, (x @ a @ b).square().sum().reshape(1, 1, 1, 1))


def test_jvp_and_second_order(backend):
    def gradients_of(function):
        return mx.grad(lambda *inputs: function(*inputs).square().sum(), (0, 1, 2, 3))

    inputs, direction = sample(), sample(seed=1)
    for transform in [lambda function: function, gradients_of]:
        got, want = (mx.jvp(transform(f), inputs, direction)[1] for f in (ours, formula))
        for tangent, expected in zip(got, want, strict=True):
            assert_close(tangent, expected)


def test_vmap_over_any_inputs(backend):
    samples = [sample(seed=seed) for seed in range(3)]
    for axes in list(itertools.product([None, 1], repeat=4))[1:]:
        calls = [
            [samples[0][i] if axis is None else s[i] for i, axis in enumerate(axes)]
            for s in samples
        ]
        inputs = [
            column[0] if axis is None else mx.stack(list(column), axis)
            for axis, column in zip(axes, zip(*calls, strict=True), strict=True)
        ]
        assert_close(mx.vmap(ours, axes)(*inputs), mx.stack([ours(*call) for call in calls]))


@pytest.mark.parametrize("shapeless", [False, True])
def test_compile_and_checkpoint(backend, shapeless):
    def with_gradients(*inputs, function=ours):
        (result,), gradients = mx.vjp(function, inputs[:4], inputs[4:])
        return result, *gradients

    compiled = mx.compile(lambda *inputs: with_gradients(*inputs), shapeless=shapeless)
    for leading in [(2, 6), (3, 4)]:
        inputs = [*sample(leading), sample(leading, seed=1)[1]]
        for results in [compiled(*inputs), with_gradients(*inputs, function=mx.checkpoint(ours))]:
            for result, expected in zip(results, with_gradients(*inputs), strict=True):
                assert_close(result, expected)


def test_streams_and_numpy_input(backend):
    inputs, device = sample(), mx.default_device()
    for stream in [mx.cpu, device, mx.new_stream(device), mx.new_thread_local_stream(device)]:
        assert_close(ax.lora(*inputs, SCALE, stream=stream), ours(*inputs))
    assert mx.default_device() == device
    assert_identical(ours(*map(np.array, inputs)), ours(*inputs))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": "1.5"}, TypeError, "x must be an array"),
        ({"base": None}, TypeError, "base must be an array"),
        ({"a": [[1.0], [2.0, 3.0]]}, TypeError, "a must be an array"),
        ({"b": object()}, TypeError, "b must be an array"),
        ({"x": mx.ones((2, 5, 24), mx.int32)}, TypeError, "x must have a real float type"),
        ({"b": mx.ones((4, 12), mx.complex64)}, TypeError, "b must have a real float type"),
        ({"x": 1.0}, ValueError, r"x of shape \(\) and a of shape \(24, 4\) cannot"),
        ({"a": mx.ones((4, 24))}, ValueError, r"x of shape .* and a of shape \(4, 24\) cannot"),
        ({"b": mx.ones((12, 4))}, ValueError, r"a of shape .* and b of shape \(12, 4\) cannot"),
        ({"a": mx.ones((1, 24, 4))}, ValueError, "a must be a matrix"),
        ({"base": mx.ones((2, 5, 11))}, ValueError, r"base of shape .* \(2, 5, 12\) cannot"),
        ({"scale": "2"}, TypeError, "scale must be an array or a number"),
        ({"scale": mx.ones(2)}, ValueError, "scale must have one element"),
        ({"scale": 10**400}, ValueError, "scale is too large"),
        ({"stream": "cpu"}, TypeError, "stream must be a stream"),
    ],
)
def test_bad_input(change, error, message):
    arguments = dict(zip(["x", "base", "a", "b"], sample(), strict=True), scale=SCALE)
    with pytest.raises(error, match=rf"^\[lora\] {message}"):
        ax.lora(**arguments | change)


def test_what_a_gpu_cannot_do():
    message = "x is float64" if mx.is_available(mx.gpu) else "stream is a device that"
    with pytest.raises(ValueError, match=rf"^\[lora\] {message}"):
        ax.lora(*sample(dtype=mx.float64), SCALE, stream=mx.gpu)
