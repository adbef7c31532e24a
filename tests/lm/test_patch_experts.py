"""The swap of mlx-lm's layers of experts, against a loop over experts in float64."""

import pytest

pytest.importorskip("mlx_lm")

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx.utils import tree_flatten, tree_map
from mlx_lm.models.activations import SwigluOAI
from mlx_lm.models.switch_layers import SwitchGLU, SwitchLinear, SwitchMLP
from mlx_lm.tuner.lora import LoRASwitchLinear

import mlx_axpby as ax
from families.loss.heads import primitives
from memory import peak_bytes_of
from mlx_axpby import _ext

pytestmark = pytest.mark.usefixtures("uncompiled")

WIDTH, HIDDEN, EXPERTS = 64, 32, 6
LAYERS = {
    "glu": {},
    "mlp with biases": {"cls": SwitchMLP, "bias": True},
    "glu with adapters": {"rank": 8},
    "4 bits with adapters": {"mode": "affine", "rank": 8},
    "gpt-oss": {"mode": "mxfp4", "rank": 4, "bias": True, "activation": SwigluOAI(limit=0.5)},
}
RANDOM = mx.array(np.random.default_rng(0).integers(0, EXPERTS, (2, 21, 3)))
CHOICES = {
    "any": RANDOM,
    "some get none": RANDOM // 2 * 2,
    "one gets all": mx.ones((2, 21, 1), mx.int32),
    "one token": RANDOM[:1, :1],
}


def build(dtype=mx.float32, cls=SwitchGLU, mode=None, rank=0, dropout=0.0, width=WIDTH, **options):
    mx.random.seed(0)
    layer = cls(width, HIDDEN, EXPERTS, **options)
    layer.apply(lambda a: (a + 0.05 * mx.random.normal(a.shape)).astype(dtype))
    if mode:
        nn.quantize(layer, 32, 4, mode=mode)
    for name, part in layer.children().items():
        if rank and name != "activation":
            layer[name] = LoRASwitchLinear.from_base(part.freeze(), rank, dropout, 2.0)
            layer[name].lora_b = 0.1 * mx.random.normal(layer[name].lora_b.shape)
    return layer


def inputs_for(indices, dtype=mx.float32, width=WIDTH):
    keys = mx.random.split(mx.random.key(1))
    x = mx.random.normal((*indices.shape[:-1], width), key=keys[0])
    return x.astype(dtype), mx.random.uniform(shape=indices.shape, key=keys[1]).astype(dtype)


def usual(layer, x, indices, weights):
    return (layer(x, indices) * weights[..., None]).sum(axis=-2)


def not_fused(layer, x, indices, weights):
    return mx.sum(layer(x, indices) * weights[..., None], -2)


def one_expert(part, e, x):
    if "lora_a" in part:
        return one_expert(part.linear, e, x) + 2.0 * x @ part.lora_a[e].T @ part.lora_b[e].T
    weight = part.weight[e]
    if "scales" in part:
        tables = [part[k][e] for k in ("weight", "scales", "biases") if k in part]
        tables = [a.astype(mx.float32) if a.dtype == mx.float64 else a for a in tables]
        weight = mx.dequantize(*tables, group_size=32, bits=4, mode=part.mode, dtype=mx.float32)
    return x @ weight.astype(x.dtype).T + (part.bias[e] if "bias" in part else 0)


def loop(layer, x, indices, weights):
    *first, last = (
        layer[k] for k in ("up_proj", "gate_proj", "down_proj", "fc1", "fc2") if k in layer
    )
    total = 0
    for e in range(EXPERTS):
        y = one_expert(last, e, layer.activation(*(one_expert(part, e, x) for part in first)))
        total += y * (weights * (indices == e)).sum(-1, keepdims=True)
    return total


def both_passes(mix, layer, x, indices, weights):
    def project(parameters, x, weights):
        y = mix(layer.update(parameters), x, indices, weights)
        return (y * mx.cos(mx.arange(y.size, dtype=mx.float32)).reshape(y.shape)).sum(), y

    parameters = layer.trainable_parameters()
    (_, y), gradients = mx.value_and_grad(project, (0, 1, 2))(parameters, x, weights)
    layer.update(parameters)
    return dict(tree_flatten([y, gradients]))


def exact(options, dtype, indices):
    def wide(a):
        return a.astype(mx.float64) if mx.issubdtype(a.dtype, mx.floating) else a

    layer, inputs = build(dtype, **options), inputs_for(indices, dtype)
    with mx.stream(mx.cpu):
        x, weights = map(wide, inputs)
        found = both_passes(loop, layer.apply(wide), x, indices, weights)
        return tree_map(np.array, found)


def assert_near(found, expected, share):
    assert found.keys() == expected.keys()
    for name, want in expected.items():
        error = np.linalg.norm(np.array(found[name].astype(mx.float32)) - want)
        assert error <= share * np.linalg.norm(want), name


@pytest.mark.parametrize("mix", [usual, not_fused])
@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(backend, name, choice, mix):
    indices, layer = CHOICES[choice], build(**LAYERS[name])
    assert not ax.patch(layer).left
    x, weights = inputs_for(indices)
    assert_near(
        both_passes(mix, layer, x, indices, weights), exact(LAYERS[name], mx.float32, indices), 3e-6
    )


@pytest.mark.parametrize("name", ["glu", "glu with adapters", "4 bits with adapters"])
def test_bfloat16_compiled_and_checkpointed(backend, name):
    if backend == "emulator":
        pytest.skip("the emulator has MLX's grouped matmul for the CPU, in float32 alone")
    layer, (x, weights) = build(mx.bfloat16, **LAYERS[name]), inputs_for(RANDOM, mx.bfloat16)
    assert not ax.patch(layer).left
    expected = exact(LAYERS[name], mx.bfloat16, RANDOM)

    def checkpointed(layer, x, indices, weights):
        def call(parameters, x, weights):
            return usual(layer.update(parameters), x, indices, weights)

        return mx.checkpoint(call)(layer.trainable_parameters(), x, weights)

    mx.enable_compile()
    found = mx.compile(lambda x, w: both_passes(checkpointed, layer, x, RANDOM, w))(x, weights)
    assert found["0"].dtype == mx.bfloat16
    assert_near(found, expected, 1.5 * mx.finfo(mx.bfloat16).eps)


def arrays_in(result):
    return [(a, name) for a, _, name, _ in _ext._graph_of(result)]


def test_the_graph_has_one_sort_no_scatter_of_rows_and_no_float32_rows():
    layer = build(mx.bfloat16, mode="affine", rank=8)
    ax.patch(layer)
    x, weights = inputs_for(RANDOM, mx.bfloat16)
    mx.eval(x, weights, layer.parameters())
    found = both_passes(usual, layer, x, RANDOM, weights)
    assert primitives(*found.values())["ArgSort"] == 1
    for a, name in (node for result in found.values() for node in arrays_in(result)):
        assert not name.startswith("Scatter") or a.dtype == mx.uint32
        assert not (
            a.dtype == mx.float32 and a.shape[:1] == (RANDOM.size,) and a.size > RANDOM.size
        )

    ax.unpatch(layer)
    ax.patch(layer, skip=["lora"])
    kinds = {
        a.dtype
        for a, name in arrays_in(usual(layer, x, RANDOM, weights))
        if name == "GroupedMatmul"
    }
    assert kinds == {mx.bfloat16, mx.float32}


@pytest.mark.parametrize("compiled", [False, True])
def test_no_row_of_the_models_width_is_kept(compiled):
    indices = mx.broadcast_to(mx.arange(EXPERTS), (256, EXPERTS))
    layer = build(mx.bfloat16, mode="affine", rank=8, width=1024)
    ax.patch(layer)
    x, weights = inputs_for(indices, mx.bfloat16, 1024)
    mx.eval(x, weights, layer.parameters())
    mx.enable_compile()

    def peak(depth):
        def loss(parameters, x, weights):
            for _ in range(depth):
                x = usual(layer.update(parameters), x, indices, weights)
            return ax.sum(x)

        step, parameters = mx.grad(loss, (0, 1, 2)), layer.trainable_parameters()
        step = mx.compile(step) if compiled else step
        found = peak_bytes_of(lambda: step(parameters, x, weights))
        layer.update(parameters)
        return found

    assert (peak(12) - peak(4)) / 8 < 0.6 * EXPERTS * x.nbytes


def test_dropout_has_one_mask_for_both_passes():
    layer = build(rank=8, dropout=0.5)
    ax.patch(layer)
    x, weights = inputs_for(RANDOM)

    def seeded(mix):
        mx.random.seed(3)
        return both_passes(mix, layer, x, RANDOM, weights)

    found = seeded(usual)
    assert_near(found, tree_map(np.array, seeded(not_fused)), 3e-6)
    # The result is linear in the last adapter, so this holds only if the masks are the same.
    slope, moved = found["1.0.down_proj.lora_a"], mx.random.normal(layer.down_proj.lora_a.shape)
    layer.down_proj.lora_a += moved
    change = (seeded(usual)["0"] - found["0"]).flatten() @ mx.cos(mx.arange(x.size, dtype=x.dtype))
    assert change.item() == pytest.approx((slope * moved).sum().item(), rel=1e-3)
    assert not mx.allclose(seeded(usual)["0"], usual(layer.eval(), x, RANDOM, weights), atol=1e-3)


def test_a_result_that_is_used_otherwise_is_the_stock_one():
    def uses(layer, x, weights):
        changed, weighted = layer(x, RANDOM), layer(x, RANDOM) * weights
        changed += 1
        weighted[0] = 0
        later = weights + 0
        early = later * layer(x, RANDOM)
        later *= 2
        sums = [(layer(x, RANDOM) * weights).sum(*a) for a in [(0,), (2,), (-2, True), ((1, 2),)]]
        return [
            *sums,
            (changed * weights).sum(-2),
            weighted.sum(-2),
            early.sum(-2),
            layer(x, RANDOM) * 2,
        ]

    layer, (x, weights) = build(), inputs_for(RANDOM)
    stock = dict(enumerate(map(np.array, uses(layer, x, weights[..., None]))))
    ax.patch(layer)
    assert_near(dict(enumerate(uses(layer, x, weights[..., None]))), stock, 1e-5)
    product = layer(x, RANDOM) * weights[..., None]  # its total cancels, so it is held to its bits
    assert mx.array_equal(product.sum(), mx.sum(product))


def test_an_index_out_of_range_spoils_its_token_alone(backend):
    layer, (x, weights) = build(mode="affine"), inputs_for(RANDOM)
    ax.patch(layer)
    indices = RANDOM + 0
    indices[0, 0, 1], indices[0, 1, 0] = EXPERTS, -1
    y = usual(layer, x, indices, weights).reshape(-1, WIDTH)
    assert mx.isnan(y[:2]).all()
    assert not mx.isnan(y[2:]).any()


def test_a_projection_that_is_not_known_keeps_its_code():
    class Shifted(SwitchLinear):
        def __call__(self, *args, **keywords):
            return super().__call__(*args, **keywords) + 1

    layer, (x, weights) = build(), inputs_for(RANDOM)
    late = build()
    ax.patch(late)
    for each in (layer, late):
        each.down_proj.__class__ = Shifted
    expected = usual(layer, x, RANDOM, weights)
    assert "its down_proj runs code that we do not know" in ax.patch(layer).left[""]
    for each in (layer, late):
        y = usual(each, x, RANDOM, weights)
        assert primitives(y)["GroupedMatmul"] == 2
        np.testing.assert_allclose(y, expected, atol=1e-5)
