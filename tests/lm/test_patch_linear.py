"""The "linear" kind: after it, no matmul of a model is left to a slow kernel."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, name_of, to_numpy
from families.loss.heads import primitives
from mlx_axpby import _patch

pytest.importorskip("mlx_lm")

from tools.lm import models

pytestmark = pytest.mark.usefixtures("uncompiled")

TOKENS = mx.array([[5, 1, 5, 9, 2, 5, 30, 8]])
MLX_MATMULS = {"Matmul", "AddMM", "QuantizedMatmul"}
OTHER_KINDS = [kind for kind in _patch.KINDS if kind not in ("linear", "attention")]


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
