"""Gated MLPs are known by what they compute."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import mlx_axpby as ax

SEEN = []


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = (nn.Linear(8, 8) for _ in range(3))
        self.both = nn.Linear(8, 16)

    def __call__(self, x):
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


def reordered(self, x):
    gate = self.down_proj(x)
    return self.up_proj(self.gate_proj(x) * gate * mx.sigmoid(gate))


def joined(self, x):
    gate, up = mx.split(self.both(x), 2, axis=-1)
    return self.down_proj(nn.gelu_approx(gate) * up)


def only_in_training(self, x):
    return Gated.__call__(self, x) if self.training else x


def recording(self, x):
    self.last = x
    return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


def geglu(gate, up):
    """Not what its name says."""
    return nn.gelu_approx(mx.minimum(gate, 100)) * up


OTHERS = {
    "exact gelu": lambda s, x: s.down_proj(nn.gelu(s.gate_proj(x)) * s.up_proj(x)),
    "clamped": lambda s, x: s.down_proj(geglu(s.gate_proj(x), s.up_proj(x))),
    "scaled": lambda s, x: s.down_proj(nn.silu(s.gate_proj(x)) * s.up_proj(x)) * 1.001,
    "residual": lambda s, x: s.down_proj(nn.silu(s.gate_proj(x)) * s.up_proj(x)) + x,
    "nested": lambda s, x: s.down_proj(nn.silu(s.gate_proj(s.up_proj(x))) * s.up_proj(x)),
    "two arguments": lambda s, x, y=0: s.down_proj(nn.silu(s.gate_proj(x) + y) * s.up_proj(x)),
    "a side effect": lambda s, x: (SEEN.append(x), Gated.__call__(s, x))[1],
    "a branch": only_in_training,
    "a store": recording,
}


def layer_with(call):
    return type("Layer", (Gated,), {"__call__": call})()


@pytest.mark.parametrize(
    ("call", "activation"), [(Gated.__call__, "swiglu"), (reordered, "swiglu"), (joined, "geglu")]
)
def test_any_names_and_order(backend, call, activation):
    layer = layer_with(call)
    inputs = [mx.random.normal(shape) for shape in [(2, 3, 8), (1, 8), (0, 8)]]
    expected = [layer(x) for x in inputs]
    assert f"mlp: swapped the model: ax.{activation}," in str(ax.patch(layer))
    for x, plain in zip(inputs, expected, strict=True):
        np.testing.assert_allclose(layer(x), plain, atol=2e-3 if backend == "gpu" else 1e-6)


@pytest.mark.parametrize("name", OTHERS)
def test_anything_else_is_left(name):
    assert ax.patch(layer_with(OTHERS[name])).left == {
        "": "Layer is not a plain swiglu or geglu MLP"
    }
    assert SEEN == []


def test_a_call_that_is_replaced_later_takes_effect():
    layer = layer_with(reordered)
    ax.patch(layer)
    type(layer).__base__.__call__ = lambda self, x: x
    assert layer(3) == 3
