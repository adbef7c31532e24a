"""The "recurrence" kind: gated delta nets train as they do with mlx-lm's loop over tokens."""

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
import pytest

pytest.importorskip("mlx_lm")

import mlx_axpby as ax
from mlx_axpby import _ext
from tools.lm import models

PAIRS, SYMBOLS = 3, 8


def recall_task(seed, rows=32):
    """Pairs of a key and a value, then one of the keys. Its value is the target."""
    random = np.random.RandomState(seed)
    keys = np.stack([random.permutation(SYMBOLS)[:PAIRS] for _ in range(rows)])
    values = random.randint(SYMBOLS, 2 * SYMBOLS, keys.shape)
    asked = np.arange(rows), random.randint(PAIRS, size=rows)
    pairs = np.stack([keys, values], 2).reshape(rows, -1)
    return mx.array(np.column_stack([pairs, keys[asked]])), mx.array(values[asked])


def loss(model, tokens, targets):
    return nn.losses.cross_entropy(model(tokens)[:, -1], targets).mean()


def delta_net():
    """One layer, and no attention."""
    heads = {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
    sizes = {"hidden_size": 32, "intermediate_size": 16, "vocab_size": 2 * SYMBOLS}
    return models.build("qwen3_5", num_hidden_layers=1, **heads, **sizes).train()


def losses_of(model, steps, rate=1e-2):
    optimizer, losses = optim.Adam(rate, bias_correction=True), []
    for step in range(steps):
        mean, gradients = nn.value_and_grad(model, loss)(model, *recall_task(step))
        optimizer.update(model, gradients)
        mx.eval(mean, model.state, optimizer.state)
        losses.append(mean.item())
    return np.array(losses)


@pytest.mark.slow
def test_it_learns_to_recall_as_the_loop_does(uncompiled):
    """Rounding parts the two in the end. To guess among a row's values costs about log(3)."""
    model = delta_net()
    assert "recurrence" in ax.patch(model).swapped
    ours = losses_of(model, 400)
    np.testing.assert_allclose(ours[:30], losses_of(delta_net(), 30), rtol=2e-3)
    assert ours[-30:].mean() < 0.75


def test_its_adapters_give_the_same_loss_in_mlx_lm(uncompiled):
    model, stock = (models.add_adapters(delta_net(), trained=False) for _ in range(2))
    task = recall_task(1000)
    before = loss(stock, *task).item()
    ax.patch(model)
    losses_of(model, 20, 1e-3)
    after = loss(stock.update(model.trainable_parameters()), *task).item()
    assert after == pytest.approx(loss(model, *task).item(), rel=1e-5)
    assert after < 0.95 * before


@pytest.mark.parametrize("training", [False, True])
def test_the_graph_does_not_grow_with_each_token(uncompiled, training):
    model = delta_net().train(training)
    ax.patch(model)
    sizes = [len(_ext._graph_of(model(mx.zeros((1, n), mx.int32)))) for n in (64, 128)]
    assert sizes[1] - sizes[0] < 64


def test_other_convolutions_are_left():
    layers = [nn.Conv1d(4, 4, 3, groups=4), nn.Conv1d(4, 4, 3), nn.Conv1d(4, 4, 3, 2, groups=4)]
    model = nn.Sequential(*layers, nn.Conv1d(4, 8, 2, groups=4), nn.Conv1d(8, 8, 6, groups=8))
    x = mx.random.normal((2, 40, 4))
    expected = model(x)
    assert ax.patch(model).swapped == {"recurrence": ["layers.0"]}
    np.testing.assert_allclose(model(x), expected, atol=1e-5)
