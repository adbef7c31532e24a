"""The "linear" kind: after it, no matmul of a model is left to a slow kernel."""

from itertools import chain

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, name_of, to_numpy
from families.loss.heads import primitives
from mlx_axpby import _patch
from mlx_axpby._attention import attention

pytest.importorskip("mlx_lm")

from tools.lm import models

pytestmark = pytest.mark.usefixtures("uncompiled")

TOKENS = mx.array([[5, 1, 5, 9, 2, 5, 30, 8]])
MLX_MATMULS = {"Matmul", "AddMM", "QuantizedMatmul"}
OTHER_KINDS = [kind for kind in _patch.KINDS if kind != "linear"]


def step_of(model):
    (mean, _), gradients = nn.value_and_grad(model, ax.lm.loss)(model, TOKENS, mx.array([[0, 8]]))
    return [mean, *(a for _, a in nn.utils.tree_flatten(gradients))]


def distance(found, expected):
    return np.linalg.norm(to_numpy(found) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("skip", [[], OTHER_KINDS], ids=["all_kinds", "alone"])
@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
def test_every_matmul_of_a_step_is_ours(tied, bits, skip):
    model = models.build("qwen3", tie_word_embeddings=tied)
    if bits:
        nn.quantize(model, 32, bits)
    models.add_adapters(model)
    expected = step_of(model)
    assert MLX_MATMULS & primitives(*expected).keys()
    ax.patch(model, skip=skip)
    found = step_of(model)
    assert not MLX_MATMULS & primitives(*found).keys()
    assert max(map(distance, found, map(to_numpy, expected))) < 1e-4


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("mode", [None, "affine", "mxfp4", "mxfp8", "nvfp4"])
def test_a_layer_with_a_bias(backend, dtype, mode):
    layer = nn.Linear(128, 64)
    layer.set_dtype(dtype)
    weight = layer.weight
    if mode:
        layer = layer.to_quantized(mode=mode)
        tables = [layer.weight, layer.scales, layer.biases]
        weight = mx.dequantize(*tables, mode=mode, dtype=mx.float32, stream=mx.cpu)
    x = mx.random.normal((2, 40, 128)).astype(dtype)
    # A GPU's dense matmul is MLX's to keep, and so is Metal's quantized one.
    gains = backend != "gpu" or (mode and mx.cuda.is_available())
    assert ax.patch(layer).swapped == ({"linear": [""]} if gains else {})
    exact = to_numpy(x) @ to_numpy(weight).T + to_numpy(layer.bias)
    assert layer(x).dtype == dtype
    assert distance(layer(x), exact) < 4 * mx.finfo(dtype).eps


def test_a_tied_table_that_is_trained_gets_both_of_its_swaps():
    for first, second in [("linear", "embedding"), ("embedding", "linear")]:
        layer = nn.Embedding(6, 4)
        assert list(ax.patch(layer, skip=[second]).swapped) == [first]
        assert sorted(ax.patch(layer).swapped) == ["embedding", "linear"]
        names = primitives(layer.as_linear(layer(TOKENS % 6)))
        assert not {"Gather", "Matmul"} & names.keys()
        ax.unpatch(layer)
        assert type(layer) is nn.Embedding


def test_a_subclass_with_a_call_of_its_own_is_left():
    class Doubled(nn.Linear):
        def __call__(self, x):
            return 2 * super().__call__(x)

    assert ax.patch(Doubled(2, 2)).left == {"": f"{__name__}.Doubled runs code that we do not know"}


def exact_attention(q, k, v, bias, sinks):
    k, v = (mx.repeat(a, q.shape[1] // a.shape[1], 1) for a in (k, v))
    scores = 0.3 * q @ k.swapaxes(-1, -2) + bias
    powers = np.e ** (scores - 8)
    return powers / (powers.sum(-1, keepdims=True) + np.e ** (sinks[:, None, None] - 8)) @ v


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("has_sinks", [False, True], ids=["plain", "sinks"])
@pytest.mark.parametrize("masking", [None, "causal", "boolean", "additive"])
@pytest.mark.parametrize("queries", [1, 5, 9])
def test_attention_in_both_passes(dtype, has_sinks, masking, queries):
    mx.random.seed(0)
    shapes = [(2, 6, queries, 8), (2, 2, 9, 8), (2, 2, 9, 4), (6,), (2, 6, queries, 4)]
    *inputs, g = (mx.random.normal(shape).astype(dtype) for shape in shapes)
    seen = mx.tri(queries, 9, 9 - queries) > 0
    if masking == "boolean":
        seen = (mx.random.uniform(shape=(2, 1, queries, 9)) < 0.6) | (mx.arange(9) == 3)
    mask = {"boolean": seen, "additive": mx.random.normal((6, 1, 9)).astype(dtype)}.get(masking)
    bias = {None: 0, "additive": mask}.get(masking, mx.where(seen, 0, -mx.inf))

    def ours(q, k, v, sinks):
        options = {"mask": masking if mask is None else mask, "sinks": sinks if has_sinks else None}
        return attention(q, k, v, scale=0.3, **options)

    def exact(q, k, v, sinks):
        return exact_attention(q, k, v, bias, sinks if has_sinks else mx.full(6, -mx.inf))

    found = mx.vjp(ours, inputs, [g])
    expected = mx.vjp(exact, [a.astype(mx.float64) for a in inputs], [g.astype(mx.float64)])
    count = 5 if has_sinks else 4
    for a, b in list(zip(chain(*found), chain(*expected), strict=True))[:count]:
        assert a.dtype == dtype
        assert distance(a, to_numpy(b)) < 4 * mx.finfo(dtype).eps


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_a_query_that_sees_no_key_is_as_in_mlx(dtype):
    x = mx.arange(8, dtype=dtype).reshape(1, 1, 2, 4) / 8
    options = {"scale": 1.0, "mask": mx.array([[True, False], [False, False]])}
    expected = mx.fast.scaled_dot_product_attention(x, x, x, **options)
    assert_identical(attention(x, x, x, **options), expected)


def test_bad_calls_of_attention_get_mlxs_errors():
    x = mx.ones((1, 2, 3, 4))
    for k, mask in [(x[..., :3], None), (x, "window"), (x, mx.ones((2, 2))), (x[0], None)]:
        with pytest.raises(ValueError, match=r"scaled_dot_product_attention|broadcast"):
            attention(x, k, x, scale=1.0, mask=mask)


def test_attention_follows_the_lengths_of_shapeless_compilation():
    def attend(function, x):
        return function(x, x, x, scale=0.5)

    mx.enable_compile()
    with mx.stream(mx.cpu):
        compiled = mx.compile(lambda x: attend(attention, x), shapeless=True)
        stock = mx.compile(
            lambda x: attend(mx.fast.scaled_dot_product_attention, x), shapeless=True
        )
        for length in (3, 5):
            x = mx.random.normal((1, 2, length, 8))
            assert_identical(compiled(x), stock(x))
