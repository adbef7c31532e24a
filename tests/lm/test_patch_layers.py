"""The swaps of norms and ropes."""

import copy
import inspect

import pytest

pytest.importorskip("mlx_lm")

import mlx.core as mx
import mlx.nn as nn
from mlx_lm.models import gemma3_text, gemma4_text, hunyuan, nemotron, qwen3_next, rope_utils
from mlx_lm.models.cache import make_prompt_cache

import mlx_axpby as ax
from arrays import assert_identical
from families.loss.heads import assert_close, primitives
from mlx_axpby import _patch
from tools.lm import models

pytestmark = pytest.mark.usefixtures("uncompiled")

DIMS = 16
LONG = {"factor": 4.0, "original_max_position_embeddings": 64}
FACTORS = {"short_factor": 1.0, "long_factor": [1.0 + i for i in range(DIMS // 2)]}
SCALINGS = ["default", "linear", "dynamic", "llama3", "yarn", "longrope", "proportional"]
NORMS = {
    "RMSNorm": lambda: nn.RMSNorm(24, 0.1),
    "Gemma's": lambda: gemma3_text.RMSNorm(24, 0.1),
    "no weight": lambda: gemma4_text.RMSNormNoScale(24, 0.1),
    "1 + weight": lambda: nemotron.NemotronLayerNorm1P(24, 0.1),
    "LayerNorm": lambda: nn.LayerNorm(24, 0.1),
    "no bias": lambda: nn.LayerNorm(24, 0.1, bias=False),
    "not affine": lambda: nn.LayerNorm(24, 0.1, affine=False),
}


def scaled_rope(kind):
    scaling = {"rope_type": kind, "partial_rotary_factor": 0.5, **LONG, **FACTORS}
    return rope_utils.initialize_rope(DIMS, 100.0, False, scaling, 256)


def assert_swap_agrees(layer, kind, **options):
    x = mx.random.normal((2, 3, 5, 24), key=mx.random.key(0))
    layer.apply(lambda a: mx.random.normal(a.shape, key=mx.random.key(1)))

    def run():
        def project(parameters, x):
            y = layer.update(parameters)(x, **options)
            return (y * mx.cos(x)).sum(), y

        (_, y), (slopes, dx) = mx.value_and_grad(project, (0, 1))(layer.parameters(), x)
        return [y, dx, *slopes.values()]

    stock = run()
    assert ax.patch(layer, unmeasured=True).swapped == {kind: [""]}
    ours = run()
    assert primitives(ours[0])[kind.title()] == 1
    assert not any(name.startswith("Scatter") for name in primitives(*ours))
    for found, expected in zip(ours, stock, strict=True):
        assert_close(found, expected, 1e-4)
    ax.unpatch(layer)
    assert_identical(run()[0], stock[0])


@pytest.mark.parametrize("make", NORMS.values(), ids=NORMS)
def test_each_norm(backend, make):
    assert_swap_agrees(make(), "norm")


@pytest.mark.parametrize("kind", SCALINGS)
def test_each_scaled_rope(backend, kind):
    offset = 300 if kind == "dynamic" else mx.array([3, 9])
    assert_swap_agrees(scaled_rope(kind), "rope", offset=offset)


def test_yarn_backwards(backend):
    assert_swap_agrees(scaled_rope("yarn"), "rope", offset=7, scale=0.5, inverse=True)


def test_the_rope_of_one_model_file(backend):
    assert_swap_agrees(hunyuan.DynamicNTKAlphaRoPE(DIMS, scaling_alpha=2.0), "rope", offset=4)
    assert hunyuan.mx is mx


def test_a_gated_norm_takes_two_passes(backend):
    layer = qwen3_next.Qwen3NextRMSNormGated(24)
    layer.set_dtype(mx.bfloat16)
    x, gate = mx.random.normal((2, 5, 24)).astype(mx.bfloat16)
    mx.eval(x, gate, layer.weight)
    exact = mx.fast.rms_norm(x.astype(mx.float32), None, 1e-6) * nn.silu(gate.astype(mx.float32))
    assert ax.patch(layer).swapped == {"norm": [""]}
    assert primitives(layer(x, gate)) == {"Norm": 1, "Fused": 1}
    assert_close(layer(x, gate).astype(mx.float32), exact, 1e-2)


def next_token(model, tokens=((4,), (5,))):
    """After a prompt whose cache is zeros, so that no swap has a part in it."""
    cache = make_prompt_cache(model)
    model(mx.array([[1, 2, 3]] * 2), cache=cache)
    for layer in cache:
        layer.keys, layer.values = mx.zeros_like(layer.keys), mx.zeros_like(layer.values)
    return model(mx.array(tokens), cache=cache)


@pytest.mark.parametrize("name", ["qwen3", "gemma3_text"])
def test_a_token_of_generation_on_the_cpu_has_fewer_primitives(name):
    model = models.build(name, mx.bfloat16).eval()
    stock = primitives(next_token(model))
    swapped = ax.patch(model).swapped
    ours = primitives(next_token(model))
    assert ours["Norm"] + ours["Rope"] == len(swapped["norm"])  # each rope is in the pass of a norm
    assert ours.total() < stock.total()


@pytest.mark.parametrize(("name", "bits"), [("qwen3", 4), ("gemma3_text", 0), ("llama", 0)])
def test_a_token_of_generation_on_a_gpu_is_stocks(backend, monkeypatch, name, bits):
    model = models.build(name, mx.bfloat16)
    if bits:
        nn.quantize(model, 32, bits)
    models.add_adapters(model).eval()
    mx.eval(next_token(model))  # and with it the weights and the frequencies
    stock = next_token(model)
    if backend != "gpu":
        monkeypatch.setattr(_patch.classes, "on_gpu", lambda: True)
    signature = inspect.signature(model.__call__)  # mlx-lm reads it
    ax.patch(model, unmeasured=True)
    counts = primitives(stock)
    for ours in [next_token(model), next_token(copy.deepcopy(model)), next_token(model.train())]:
        assert primitives(ours) == counts
        assert_identical(ours, stock)
    with pytest.raises(AttributeError):
        model(mx.array([[4]]), [None, "no cache"])
    for logits in [model(mx.array([[4]])), model.eval()(mx.array([[4, 5]]), cache=[None] * 2)]:
        assert {"Norm", "Rope", "Fused"} <= set(primitives(logits))
    assert inspect.signature(model.__call__) == signature
