"""The "attention" kind."""

import mlx.core as mx
import mlx.nn as nn
import pytest
from mlx.utils import tree_flatten

import mlx_axpby as ax
from arrays import assert_identical
from families.loss.heads import assert_close, primitives

pytest.importorskip("mlx_lm")

from mlx_lm.models import base
from mlx_lm.tuner import trainer

from mlx_axpby._attention import blocks
from mlx_axpby._patch.attention import causal_mask
from mlx_axpby.lm._recompute import recomputing
from tools.lm import models

pytestmark = pytest.mark.usefixtures("uncompiled")

TOKENS = mx.arange(2 * 25).reshape(2, 25) % 31
OTHER_KINDS = [kind for kind in ax._patch.KINDS if kind != "attention"]
#: Each model's changes, and what its layers must ask for: causal, the window and the soft cap.
MODELS = {
    "qwen3": ({}, {(True, None, None)}),
    "gemma2": ({"attn_logit_softcapping": 0.5}, {(True, None, 0.5)}),
    "gemma3_text": (
        {"sliding_window": 5, "sliding_window_pattern": 2},
        {(True, 5, None), (True, None, None)},
    ),
    "gpt_oss": ({"sliding_window": 5}, {(True, 5, None), (True, None, None)}),
}


@pytest.fixture
def calls(monkeypatch):
    found, attend = [], blocks.attend
    monkeypatch.setattr(blocks, "attend", lambda call, way: found.append(call) or attend(call, way))
    return found


def step_of(model):
    (mean, _), gradients = nn.value_and_grad(model, ax.lm.loss)(
        model, TOKENS, mx.array([[0, 25]] * 2)
    )
    return [mean, *(a for _, a in tree_flatten(gradients))]


@pytest.mark.parametrize("checkpointing", [None, "ours", "mlx-lm's"])
@pytest.mark.parametrize("name", MODELS)
def test_a_models_mask_arrives_as_what_it_is(calls, monkeypatch, name, checkpointing):
    changes, asked = MODELS[name]
    model = models.add_adapters(models.build(name, **changes))
    expected = step_of(model)
    ax.patch(model, skip=OTHER_KINDS)
    if checkpointing == "mlx-lm's":
        block = type(model.layers[0])
        monkeypatch.setattr(block, "__call__", block.__call__)  # so that it is restored
        trainer.grad_checkpoint(model.layers[0])
    calls.clear()
    with recomputing(model.layers if checkpointing == "ours" else []):
        found = step_of(model)
    assert {(c.scoring.causal, c.scoring.window, c.scoring.softcap) for c in calls} == asked
    assert all(call.mask is None for call in calls)
    assert "Label" not in primitives(*found) or checkpointing == "mlx-lm's"
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, 1e-4)


def changed_in_place(mask):
    mask[3, 2] = False
    return mask


@pytest.mark.parametrize(
    "made",
    [
        lambda make: make(6, 0, 3),
        lambda make: make(6, window_size=3)[::-1],
        lambda make: changed_in_place(make(6)),
        lambda make: make(1, 5, 3),
        lambda make: make(6, right_padding=mx.array([2])),
        lambda make: make(6, 0, None, None, mx.array([0])),
    ],
)
def test_a_mask_that_is_changed_or_broadcast_is_taken_for_its_values(made):
    x, ours = mx.random.normal((1, 2, 6, 4)), causal_mask(base.create_causal_mask)
    expected = mx.fast.scaled_dot_product_attention(
        x, x, x, scale=1, mask=made(base.create_causal_mask)
    )
    assert_close(ax.scaled_dot_product_attention(x, x, x, scale=1, mask=made(ours)), expected)
    assert_identical(made(ours), made(base.create_causal_mask))


def test_any_layer_that_calls_mlxs_attention(backend):
    layer, x = nn.MultiHeadAttention(16, 2), mx.random.normal((2, 12, 16))
    mask = nn.MultiHeadAttention.create_additive_causal_mask(12)
    expected = layer(x, x, x, mask)
    assert ax.patch(layer, skip=OTHER_KINDS).swapped == {"attention": [""]}
    assert_close(layer(x, x, x, mask), expected, 2e-3 if backend == "gpu" else 1e-5)


def test_one_query_and_shapeless_compilation_stay_mlxs(calls):
    layer, x = nn.MultiHeadAttention(16, 2), mx.random.normal((2, 12, 16))
    ax.patch(layer)
    mx.eval(x, layer.parameters())
    calls.clear()
    layer(x[:, :1], x, x)
    mx.enable_compile()
    mx.compile(lambda x: layer(x, x, x), shapeless=True)(x)
    assert not calls
    layer(x, x, x)
    assert calls
