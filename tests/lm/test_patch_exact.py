"""A patched layer computes what it did before, whatever it looks like."""

import copy
import pickle
import random
import sys
from types import ModuleType

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_identical, to_numpy
from families.loss.heads import primitives

pytest.importorskip("mlx_lm")

from mlx_lm.models import activations

pytestmark = pytest.mark.usefixtures("uncompiled")

PREAMBLE = """
import mlx.core as mx
import mlx.nn as nn
from mlx.core import fast
from mlx.core.fast import rms_norm as normalize
from mlx_lm.models import activations
from mlx_lm.models.activations import swiglu

GAIN = 1.5
OPTIONS = dict(traditional=False, base=100.0, scale=1.0)

class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = (nn.Linear(16, 16) for _ in range(3))
        self.weight = 1 + mx.random.normal((16,)) / 4
        self.eps, self.position = 0.1, 0
"""
X = mx.random.normal((2, 4, 16), key=mx.random.key(0))  # [B, T, D]


def module_with(body, after="", parameters="x"):
    """Its `Layer` has this body for its `__call__`."""
    lines = "".join(f"        {line}\n" for line in body.strip().splitlines())
    module = ModuleType("layers")
    exec(f"{PREAMBLE}\n    def __call__(self, {parameters}):\n{lines}\n{after}", vars(module))
    mx.random.seed(0)
    return module


def assert_close(found, expected, allowed=1e-5):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    error = np.linalg.norm(to_numpy(found) - to_numpy(expected))
    assert error <= allowed * np.linalg.norm(to_numpy(expected))


def assert_patched_agrees(layer, kind, x=X, allowed=1e-5):
    expected = layer(x)
    assert "" in ax.patch(layer).swapped[kind]
    assert_close(layer(x), expected, allowed)


@pytest.mark.parametrize(
    ("dtype", "size", "allowed"), [(mx.float32, 1, 1e-5), (mx.float16, 400, 4e-3)]
)
def test_scales_around_a_gate_are_kept(dtype, size, allowed):
    body = "return self.down_proj(nn.silu(self.gate_proj(x)) * (self.up_proj(x) / 64)) * 64"
    layer = module_with(body).Layer()
    layer.down_proj.weight /= size
    layer.set_dtype(dtype)
    assert_patched_agrees(layer, "mlp", (size * X).astype(dtype), allowed)


def test_a_swiglu_of_the_users_own_keeps_its_clamp():
    own = """
def swiglu(gate, x):
    y = nn.silu(gate) * x
    return mx.clip(y, -0.1, 0.1) if y.dtype == mx.float16 else y
"""
    body = "return self.down_proj(swiglu(self.gate_proj(x), self.up_proj(x)))"
    layer = module_with(body, own).Layer()
    layer.set_dtype(mx.float16)
    assert_patched_agrees(layer, "mlp", X.astype(mx.float16), 4e-3)


def test_a_wrapper_in_place_of_mlx_lms_swiglu_is_not_taken_for_it(monkeypatch):
    def clamped(gate, x):
        return mx.clip(gate * x, -0.1, 0.1)

    clamped.__module__, clamped.__qualname__ = activations.__name__, "swiglu"
    monkeypatch.setattr(activations, "swiglu", clamped)
    assert "mlp" not in ax.patch(module_with("return swiglu(x, x)").Layer()).swapped


def test_a_norm_with_a_weight_for_each_head():
    layer = module_with("return self.weight * mx.fast.rms_norm(x, None, self.eps)").Layer()
    layer.weight = mx.random.normal((4, 16))
    assert_patched_agrees(layer, "norm")


def test_a_global_that_changes_is_read_again():
    module = module_with("return GAIN * mx.fast.rope(x, 16, offset=0, **OPTIONS)")
    layer, stock = module.Layer(), module.Layer()
    assert_patched_agrees(layer, "rope")
    module.GAIN, module.OPTIONS = 3, {**module.OPTIONS, "base": 2.0}
    assert primitives(layer(X))["Rope"] == 1
    assert_close(layer(X), stock(X))


def test_an_op_that_is_replaced_later_takes_effect(monkeypatch):
    layer = module_with("return mx.fast.rms_norm(x, None, 0.1)").Layer()
    ax.patch(layer)
    monkeypatch.setattr(mx.fast, "rms_norm", lambda x, *_: x)
    assert layer(X) is X


def test_a_method_that_is_replaced_later_takes_effect(monkeypatch):
    layer = nn.Linear(2, 2)
    ax.patch(layer)
    monkeypatch.setattr(nn.Linear, "__call__", lambda self, x: x)
    assert layer(3) == 3


def test_arguments_keep_their_names():
    body = "return mx.fast.rms_norm(hidden_states, self.weight, self.eps) * gain"
    layer = module_with(body, parameters="hidden_states, *, gain=2").Layer()
    expected = layer(X)
    ax.patch(layer)
    assert_close(layer(hidden_states=X), expected)
    for known in [
        nn.Linear(16, 4),
        nn.RMSNorm(16),
        nn.RoPE(16),
        nn.QuantizedLinear(32, 4, True, 32),
    ]:
        x = mx.tile(X, 2) if isinstance(known, nn.QuantizedLinear) else X
        expected = known(x=x)
        assert ax.patch(known).swapped
        assert_close(known(x=x), expected)


def test_the_trial_runs_none_of_a_layers_code():
    body = """
self.position += x.shape[-2]
return mx.fast.rope(x, 16, offset=self.position, **OPTIONS)"""
    module = module_with(body)
    layer, stock = module.Layer(), module.Layer()
    assert ax.patch(layer).swapped["rope"] == [""]
    assert layer.position == 0
    for _ in range(2):
        assert_close(layer(X), stock(X))


@pytest.mark.parametrize("assignment", ["global GAIN\nGAIN += 1", "globals()['GAIN'] += 1"])
def test_a_layer_that_assigns_a_global_still_does(assignment):
    module = module_with(f"{assignment}\nreturn mx.fast.rms_norm(x, None, 0.1)")
    layer = module.Layer()
    ax.patch(layer)
    layer(X)
    assert module.GAIN == 2.5


def test_a_layer_that_compares_activations_still_can():
    layer = module_with("return x if self.act is nn.silu else -x").Layer()
    layer.act = nn.silu
    assert "attribute" in ax.patch(layer).left[""]
    assert layer(X) is X


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_approx"])
@pytest.mark.parametrize("product", ["{}(x) * up", "up * {}(x)"])
def test_an_activation_and_its_product_are_one_pass(backend, activation, product):
    layer = module_with(f"return {product.format(f'nn.{activation}')}", parameters="x, up").Layer()
    inputs = [X, mx.cos(X)]
    mx.eval(inputs)
    expected = mx.vjp(layer, inputs, [X])
    ax.patch(layer)
    assert primitives(layer(*inputs)) == {"Fused": 1}
    for found, stock in zip(mx.vjp(layer, inputs, [X]), expected, strict=True):
        assert_close(mx.stack(found), mx.stack(stock))


def test_an_activations_result_is_an_array_like_any_other():
    layer = module_with("return nn.silu(x)").Layer()
    ax.patch(layer)
    y = layer(X)
    for same in [copy.deepcopy(y), copy.copy(y), pickle.loads(pickle.dumps(y)), y * 1, 1 * y]:
        assert_identical(same, y)
    assert_identical(layer(mx.arange(3)), nn.silu(mx.arange(3)))


def test_mlx_vlms_adapters_are_known(monkeypatch):
    """In a stand-in for its module: the package takes gigabytes to install."""
    module = ModuleType("mlx_vlm.trainer.peft.lora_layers")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    source = """
class LoRALinear(Module):
    def __call__(self, x):
        return self.linear(x) + self.scale * (self.dropout(x) @ self.lora_a @ self.lora_b)
"""
    module.Module = nn.Module
    exec(source, vars(module))
    layer = module.LoRALinear()
    layer.linear, layer.dropout, layer.scale = nn.Linear(16, 8), nn.Dropout(0), 2.0
    layer.lora_a, layer.lora_b = mx.random.normal((16, 4)), mx.random.normal((4, 8))
    assert_patched_agrees(layer, "lora")


#: Each takes the hidden states h to others. {a} and {b} are h, as it is or disguised.
OPS = [
    "h = self.down_proj(nn.silu(self.gate_proj({a})) * self.up_proj({b}))",
    "h = self.down_proj(self.up_proj({a}) * nn.gelu_approx(self.gate_proj({b})))",
    "h = nn.gelu({a}) * {b}",
    "h = swiglu({a}, {b})",
    "h = activations.swiglu(x={a}, gate={b})",
    "h = activations.swiglu_oai({a}, {b}, limit=0.5)",
    "h = activations.precise_swiglu(h, {a}, {b})",
    "h = helper({a}, {b})",
    "y = nn.silu({a}); y += 1; h = y * {b}",
    "y = nn.silu({a}); y[0] = 2; h = y * {b}",
    "g = 1 * {a}; y = nn.silu(g); g += 1; h = y * {b}",
    "y = nn.gelu({a}); y *= {b}; h = y * y",
    "h = mx.fast.rms_norm({a}, self.weight, self.eps)",
    "h = normalize({a}, 1 + self.weight, eps=0.3) * {b}",
    "h = fast.layer_norm({a}, None, self.weight, 1e-2)",
    "h = mx.fast.rope({a}, 8, offset=3, **OPTIONS)",
    "h = fast.rope(normalize({a}, None, 0.1), 16, offset=mx.array([1, 5]), **OPTIONS)",
    "h = mx.stack([nn.silu(row) for row in {a}])",
]
DISGUISES = [
    "h",
    "h",
    "(h / 64)",
    "(h * GAIN)",
    "(h + self.weight)",
    "(h + 1e-2)",
    "mx.clip(h, -0.7, 0.7)",
    "mx.minimum(h, 100)",
    "(h if self.training else -h)",
    "(2 * h if h.dtype == mx.float16 else h)",
    "(h / 3 if h.shape[1] == 1 else h)",
]
HELPER = "def helper(a, b):\n    return mx.clip(nn.silu(a), 0, GAIN) * normalize(b, None, 0.2)"


@pytest.mark.parametrize("seed", range(60))
def test_a_look_alike_computes_what_it_did(seed):
    rng = random.Random(seed)
    steps = [
        rng.choice(OPS).format(a=rng.choice(DISGUISES), b=rng.choice(DISGUISES))
        for _ in range(rng.randint(1, 2))
    ]
    body = "\n".join(["h = x", *steps, f"return {rng.choice(DISGUISES)}"])
    layer = module_with(body, HELPER).Layer()
    stock = copy.deepcopy(layer)
    assert ax.patch(layer).swapped.keys() - {"linear"}, body

    def results(layer, x):
        def project(parameters, x):
            y = layer.update(parameters)(x)
            return (y * mx.cos(x)).sum(), y

        (_, y), (slopes, dx) = mx.value_and_grad(project, (0, 1))(layer.parameters(), x)
        leaves = [a.flatten() for _, a in nn.utils.tree_flatten(slopes)]
        return y, mx.concatenate([dx.flatten(), *leaves])

    # The modes and dtypes are those of the call, and not those that `patch` saw.
    for dtype, allowed in [(mx.float32, 1e-4), (mx.float16, 2e-2)]:
        for training, x in [(True, X), (False, X), (False, X[:, :1])]:
            both = []
            for each in (layer, stock):
                each.train(training).set_dtype(dtype)
                both.append(results(each, x.astype(dtype)))
            for found, expected in zip(*both, strict=True):
                assert_close(found, expected, allowed)
    assert {"Norm", "Rope", "Fused"} & primitives(layer(X)).keys(), body
