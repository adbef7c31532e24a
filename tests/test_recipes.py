"""The recipes of docs/training.md, run as they are written, against plain MLX and mlx-lm."""

import re

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
import pytest

from processes import ROOT


@pytest.fixture
def recipe(backend):
    mx.random.seed(0)
    scope = {}
    text = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    for code in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(code, scope)
    return scope


def assert_close(ours, plain):
    np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-6)


def log_softmax(logits, temperature=1.0):
    return nn.log_softmax(logits[:, :-1].astype(mx.float32) / temperature)


def at_tokens(log_p, tokens):
    return mx.take_along_axis(log_p, tokens[:, 1:, None], -1)[..., 0]


@pytest.mark.parametrize("dtype", [mx.int32, mx.uint32], ids=str)
def test_the_loss_is_that_of_mlx_lm(recipe, dtype):
    default_loss = pytest.importorskip("mlx_lm.tuner.trainer").default_loss
    model = nn.Embedding(30, 30)
    batch, spans = mx.random.randint(0, 30, (3, 9), dtype), mx.array([[0, 8], [3, 5], [2, 2]])
    (ours, our_grads), (theirs, their_grads) = (
        nn.value_and_grad(model, loss)(model, batch, spans)
        for loss in (recipe["loss"], default_loss)
    )
    assert ours[1].item() == theirs[1].item() == 12
    assert_close(ours[0], theirs[0])
    assert_close(our_grads["weight"], their_grads["weight"])


def test_the_optimizer_clips_as_mlx_does(recipe):
    ours, plain = ({"w": mx.ones(3)} for _ in range(2))
    clipped, usual = recipe["optimizer"], optim.AdamW(0.1)
    clipped.learning_rate = 0.1
    for grads in [{"w": mx.array([30.0, -40, 0])}, {"w": mx.array([-0.1, 0.2, 0.3])}]:
        clipped.update(ours, grads)
        usual.update(plain, optim.clip_grad_norm(grads, 1.0)[0])
    assert_close(ours["w"], plain["w"])


def test_dpo(recipe):
    assert recipe["tokens"].dtype == mx.uint32
    plain = at_tokens(log_softmax(recipe["logits"]), recipe["tokens"]) * recipe["mask"]
    assert_close(recipe["sequence_logprobs"], plain.sum(-1))


def test_grpo(recipe):
    policy, reference = (log_softmax(recipe[name], 0.8) for name in ("logits", "reference_logits"))
    assert_close(recipe["logprobs"], at_tokens(policy, recipe["tokens"]))
    assert_close(recipe["entropy"], -(mx.exp(policy) * policy).sum(-1))
    assert_close(recipe["penalty"], (mx.exp(policy) * (policy - reference)).sum(-1))
