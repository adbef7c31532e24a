"""The step as users get it: patched, chunked and compiled, with our optimizer, on every back end.

The reference is mlx-lm's model and loss with MLX's optimizer, in float32 on the CPU, uncompiled.
"""

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
import pytest
from mlx.utils import tree_flatten

import mlx_axpby as ax
from arrays import name_of, to_numpy
from families.loss.heads import primitives

pytest.importorskip("mlx_lm")


from lm.runs import plain_loss
from tools.lm import models
from tools.lm.configs import VOCABULARY

STEPS, RATE, MAX_NORM = 3, 0.05, 0.5
#: Enough tokens that chunks gain even beside the float32 sum of a trained head's gradient.
LENGTHS = [[0, 129], [9, 32]]
#: Of each array's change. bfloat16 has 8 bits, and a gradient passes through dozens of roundings.
ALLOWED = {mx.float32: 1e-3, mx.bfloat16: 0.06}


def make(tuning, dtype):
    """Its values are the same in either dtype."""
    model = models.build("qwen3", mx.bfloat16, tie_word_embeddings=True)
    if tuning == "4 bits":
        nn.quantize(model, 32, 4)
    model.set_dtype(dtype)
    if tuning != "full":
        models.add_adapters(model)
    mx.eval(model.state)
    return model


def train(model, update, compiles):
    """Each step's loss, and each array's change."""
    start = {path: to_numpy(a) for path, a in tree_flatten(model.trainable_parameters())}
    step = compiles(update)
    losses = []
    for seed in range(STEPS):
        batch = np.random.default_rng(seed).integers(VOCABULARY, size=(2, 129), dtype=np.int32)
        losses.append(step(mx.array(batch), mx.array(LENGTHS)).item())
    end = tree_flatten(model.trainable_parameters())
    return losses, {path: to_numpy(a) - start[path] for path, a in end}


def reference(tuning):
    model, optimizer = make(tuning, mx.float32), optim.SGD(RATE, momentum=0.5)

    def update(*batch):
        (mean, _), gradients = nn.value_and_grad(model, plain_loss)(model, *batch)
        optimizer.update(model, optim.clip_grad_norm(gradients, MAX_NORM)[0])
        return mean

    return train(model, update, lambda f: f)


@pytest.mark.parametrize(
    ("tuning", "dtype"),
    [("full", mx.float32), ("lora", mx.bfloat16), ("4 bits", mx.float32), ("4 bits", mx.bfloat16)],
    ids=name_of,
)
def test_each_array_changes_as_in_float32(backend, set_limits, tuning, dtype):
    with mx.stream(mx.cpu):
        mx.disable_compile()
        try:
            expected_losses, expected = reference(tuning)
        finally:
            mx.enable_compile()
        model = make(tuning, dtype)
    set_limits(chunk_bytes=1, min_chunk_rows=64, min_rows_to_dequantize=16)
    assert {"mlp", "norm", "rope"} <= ax.patch(model, unmeasured=True).swapped.keys()
    optimizer = ax.optimizers.SGD(RATE, momentum=0.5, max_norm=MAX_NORM, skip_nonfinite=True)
    optimizer.init(model.trainable_parameters())
    state, traces = [model.state, optimizer.state], []

    def update(*batch):
        (mean, _), gradients = nn.value_and_grad(model, ax.lm.loss)(model, *batch)
        optimizer.update(model, gradients)
        traces.append(primitives(mean)["After"])
        return mean

    losses, changes = train(model, update, lambda f: mx.compile(f, state, state))
    (chunks,) = traces
    assert chunks > 1
    assert optimizer.grad_norm > MAX_NORM
    np.testing.assert_allclose(losses, expected_losses, rtol=ALLOWED[dtype] / 10)
    for path, change in expected.items():
        error = np.linalg.norm(changes[path] - change)
        assert error < ALLOWED[dtype] * np.linalg.norm(change), path
