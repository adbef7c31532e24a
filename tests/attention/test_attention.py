"""`ax.scaled_dot_product_attention` against float64, under transforms, and on bad input."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, TRANSFORMS_COPY, name_of, to_numpy
from attention.reference import assert_exact, both_passes, exact, make
from mlx_axpby import _padding

CAUSAL = {"mask": "causal"}
CASES = {
    "plain": {},
    "causal": CAUSAL,
    "bool": {"mask": ("bool", "B1LS")},
    "bool keys": {"mask": ("bool", "B11S")},
    "added": {"mask": ("added", "HLS")},
    "added keys": {"mask": ("added", "B11S")},
    "added everywhere": {"mask": ("added", "BHLS"), "sinks": True},
    "window": CAUSAL | {"window_size": 11},
    "window of 1": CAUSAL | {"window_size": 1},
    "wide window": CAUSAL | {"window_size": 37, "sinks": True},
    "two-sided window": {"window_size": 9},
    "window and mask": {"window_size": 20, "mask": ("added", "LS")},
    "sinks": CAUSAL | {"sinks": True},
    "soft cap": CAUSAL | {"softcap": 1.5},
    "all": CAUSAL | {"window_size": 16, "sinks": True, "softcap": 2.0, "sizes": (12, 20)},
    "one key head": CAUSAL | {"heads": (3, 1), "sizes": (16, 5)},
    "no groups": CAUSAL | {"heads": (2, 2), "rows": 3},
    "fewer queries": CAUSAL | {"queries": 37, "keys": 90},
    "fewer queries in a window": CAUSAL | {"queries": 20, "keys": 90, "window_size": 10},
    "more queries": CAUSAL | {"queries": 60, "keys": 21},
    "one query": CAUSAL | {"queries": 1, "keys": 30},
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@each_case
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=name_of)
def test_values_and_gradients(backend, small_blocks, case, dtype):
    assert_exact(*make(dtype=dtype, **case))


@each_case
@pytest.mark.parametrize("dtype", [mx.float16, mx.float64], ids=name_of)
def test_in_whole_blocks(case, dtype):
    assert_exact(*make(dtype=dtype, **case))


@each_case
@pytest.mark.parametrize("gpu", ["cuda", "metal"])
def test_a_gpus_way_on_the_cpu(decide_as, small_blocks, uncompiled, case, gpu):
    decide_as(gpu)
    assert_exact(*make(dtype=mx.bfloat16, **case))


@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49])
@pytest.mark.parametrize("window", [-1, 8, 9, 17])
@pytest.mark.parametrize("way", ["cpu", "cuda"])
def test_lengths_around_blocks_and_tiles(decide_as, small_blocks, length, window, way):
    decide_as(way)
    assert_exact(*make(length, mask="causal", window_size=window))


@pytest.mark.large
@pytest.mark.parametrize("length", [127, 128, 129, 257])
@pytest.mark.parametrize("window", [-1, 64])
def test_lengths_around_the_real_sizes(backend, length, window):
    options = {"mask": "causal", "window_size": window, "rows": 1, "heads": (2, 1)}
    assert_exact(*make(length, dtype=mx.bfloat16, **options))


@pytest.mark.parametrize("kind", ["bool", "added"])
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_a_query_that_sees_no_key_gives_0_and_no_gradient(backend, kind, dtype):
    found = assert_exact(*make(dtype=dtype, mask=(kind, "LS")))
    assert not found["result"][:, :, 1].any()
    assert not found["q"][:, :, 1].any()
    assert found["q"][:, :, 0].all()


@pytest.mark.parametrize("options", [{}, {"softcap": 30.0}, {"window_size": 5, "sinks": True}])
def test_float16_scores_that_would_overflow(backend, options):
    arrays, options = make(dtype=mx.float16, size=200, mask="causal", **options)
    assert mx.isinf(arrays["q"][:, :2] @ arrays["k"].swapaxes(2, 3)).any()
    found = both_passes(ax.scaled_dot_product_attention, arrays, options)
    assert all(mx.isfinite(a).all() for a in found.values())
    with mx.stream(mx.cpu):
        wide = both_passes(exact, {k: a.astype(mx.float64) for k, a in arrays.items()}, options)
    for name in ("result", "v"):
        np.testing.assert_allclose(to_numpy(found[name]), to_numpy(wide[name]), atol=2e-2)


def test_large_bfloat16_scores_keep_their_differences_on_cuda(decide_as, uncompiled):
    """They are about 4096, where bfloat16 has steps of 32."""
    decide_as("cuda")
    arrays, options = make(dtype=mx.bfloat16, mask="causal", softcap=1e6)
    for name in "qk":
        arrays[name][..., 0] = 64
    found = ax.scaled_dot_product_attention(**arrays, **options)
    want = exact(**{name: a.astype(mx.float64) for name, a in arrays.items()}, **options)
    assert mx.linalg.norm(found - want) < 4 * mx.finfo(mx.bfloat16).eps * mx.linalg.norm(want)


@pytest.mark.parametrize("on_metal", [False, True])
def test_the_gather_of_joined_rows(monkeypatch, on_metal):
    monkeypatch.setattr(_padding, "on_metal", lambda: on_metal)
    a, indices = np.arange(60, dtype=np.float32).reshape(1, 5, 3, 4), np.array([[4, 0], [1, 1]])
    assert np.array_equal(_padding.tokens_at(mx.array(a), mx.array(indices)), a[0, indices])


SOME = ["causal", "bool", "added everywhere", "all"]


@pytest.mark.parametrize("name", SOME)
@pytest.mark.parametrize("transform", [mx.compile, mx.checkpoint])
def test_compiled_and_checkpointed(backend, small_blocks, name, transform):
    arrays, options = make(40, **CASES[name])

    def attend(arrays):
        return ax.scaled_dot_product_attention(**arrays, **options)

    inner = attend if transform is mx.compile else mx.checkpoint(attend)
    gradient = mx.grad(lambda arrays: inner(arrays).square().sum())
    expected = mx.grad(lambda arrays: attend(arrays).square().sum())(arrays)
    for key, found in (mx.compile(gradient) if transform is mx.compile else gradient)(
        arrays
    ).items():
        np.testing.assert_allclose(found, expected[key], rtol=1e-4, atol=1e-5)


def forward_mode(f, arrays):
    return mx.jvp(f, arrays, [mx.cos(mx.maximum(a, -9)) for a in arrays])[1]


def second_order(f, arrays):
    slopes = mx.grad(lambda arrays: f(*arrays).square().sum())
    return mx.grad(lambda arrays: sum(a.square().sum() for a in slopes(arrays)))(arrays)


def mapped(f, arrays):
    slopes = mx.grad(lambda q: f(q, *arrays[1:]).square().sum())
    return [mx.vmap(slopes)(mx.stack([arrays[0], arrays[0] / 2]))]


@pytest.mark.parametrize("name", SOME)
@pytest.mark.parametrize("transform", [forward_mode, second_order, mapped])
def test_other_transforms(small_blocks, name, transform):
    arrays, options = make(40, dtype=mx.float64, **CASES[name])

    def results(function):
        def f(*given):
            return function(**dict(zip(arrays, given, strict=True)), **options)

        return transform(f, list(arrays.values()))

    for found, want in zip(results(ax.scaled_dot_product_attention), results(exact), strict=True):
        np.testing.assert_allclose(found, want, rtol=1e-7, atol=1e-7)


def test_inputs_promote_and_may_be_empty():
    q, k = np.ones((1, 2, 3, 4), np.float16), mx.ones((1, 1, 5, 4), mx.bfloat16)
    assert ax.scaled_dot_product_attention(q, k, k, scale=1).dtype == mx.float32
    assert ax.scaled_dot_product_attention(q[:, :, :0], k, k, scale=1).shape == (1, 2, 0, 4)
    assert not ax.scaled_dot_product_attention(q, k[:, :, :0], k[:, :, :0], scale=1).any()


@pytest.mark.skipif(TRANSFORMS_COPY, reason="this MLX uses the default stream itself")
def test_both_passes_are_on_the_given_stream(small_blocks, foreign_stream):
    (arrays, options), own = make(40, **CASES["all"]), mx.default_stream(mx.cpu)
    with pytest.raises(RuntimeError, match="There is no Stream"):
        mx.eval(ax.scaled_dot_product_attention(**arrays, **options, stream=foreign_stream))

    def attend(q):
        return ax.scaled_dot_product_attention(**arrays | {"q": q}, **options, stream=own)

    cotangent = attend(arrays["q"])
    with mx.stream(foreign_stream):
        results = mx.vjp(attend, [arrays["q"]], [cotangent])
    mx.eval(results)
    assert mx.array_equal(results[0][0], cotangent)


X = mx.ones((2, 4, 3, 8))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"k": X[:, :3], "v": X[:, :3]}, ValueError, "k has 3 heads, which must divide q's 4"),
        ({"window_size": 0}, ValueError, "window_size must be at least 1"),
        ({"window_size": 2.0}, TypeError, "window_size must be an integer"),
        ({"mask": mx.ones((3, 2))}, ValueError, r"mask of shape \(3, 2\) does not broadcast"),
        ({"mask": mx.ones((1,) * 5)}, ValueError, "mask of shape"),
        ({"mask": "window"}, ValueError, "mask must be 'causal'"),
        ({"mask": mx.ones(3, mx.complex64)}, TypeError, "mask must be bool, or promote"),
        ({"q": X[0]}, ValueError, "q must have the axes"),
        ({"q": X.astype(mx.int32)}, TypeError, "q must have a real float type"),
        ({"k": X[..., :4]}, ValueError, "k must have the batch and the features"),
        ({"v": X[:, :, :2]}, ValueError, "v must have the batch, heads and positions"),
        ({"v": "v"}, TypeError, "v must be an array"),
        ({"sinks": mx.ones(2)}, ValueError, r"sinks must have the shape \(4,\)"),
        ({"softcap": 0}, ValueError, "softcap must be above 0"),
        ({"scale": mx.nan}, ValueError, "scale must be finite"),
        ({"scale": None}, TypeError, "scale must be a number"),
    ],
)
def test_bad_input_raises_at_the_call(changes, error, message):
    with pytest.raises(error, match=rf"^\[scaled_dot_product_attention\] {message}"):
        ax.scaled_dot_product_attention(**{"q": X, "k": X, "v": X, "scale": 1} | changes)


def test_shapeless_compilation_is_refused():
    with pytest.raises(ValueError, match="cannot be shapeless"):
        mx.compile(lambda x: ax.scaled_dot_product_attention(x, x, x, scale=1), shapeless=True)(X)
