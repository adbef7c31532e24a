"""A patched bfloat16 model learns as well as the stock one, with float32 as the judge."""

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
import pytest

import mlx_axpby as ax

pytest.importorskip("mlx_lm")


from lm.runs import plain_loss
from tools.lm import models

WORDS = 24
SHAPE = {"vocab_size": WORDS, "num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32}
ADAPTED = ["self_attn.q_proj", "self_attn.v_proj", "mlp.up_proj", "mlp.down_proj"]
SEEDS = 3
STEPS = 200


def sentences(rng, count):
    """Each word has two successors, one three times as likely as the other."""
    words = [rng.integers(WORDS, size=count)]
    for _ in range(8):
        words.append((5 * words[-1] + np.where(rng.random(count) < 0.75, 1, 8)) % WORDS)
    return mx.array(np.stack(words, 1)), mx.array([[0, 9]] * count)


def held_out_loss(model):
    return plain_loss(model, *sentences(np.random.default_rng(100), 128))[0].item()


def build(dtype):
    return models.build("qwen3", dtype, head_dim=16, tie_word_embeddings=True, **SHAPE)


def final_loss(seed, dtype, patched=False):
    """Adapters and the embedding are trained, so that every kind of swap takes part."""
    model = build(dtype)
    mx.random.seed(seed)
    models.add_adapters(model, trained=False, keys=ADAPTED, scale=4.0)
    model.model.embed_tokens.unfreeze()
    if patched:
        assert sorted(ax.patch(model).swapped) == [
            "attention",
            "embedding",
            "linear",
            "lora",
            "mlp",
            "norm",
            "rope",
        ]
    step = nn.value_and_grad(model, ax.lm.loss if patched else plain_loss)
    optimizer = optim.Adam(optim.cosine_decay(1e-2, STEPS))
    rng = np.random.default_rng(seed)
    for _ in range(STEPS):
        optimizer.update(model, step(model, *sentences(rng, 4))[1])
        mx.eval(model.state, optimizer.state)
    ax.unpatch(model)
    model.set_dtype(mx.float32)
    return held_out_loss(model)


@pytest.mark.slow
def test_patched_ends_as_near_to_float32_as_stock(uncompiled):
    exact, stock, ours = (
        np.array([final_loss(seed, *side) for seed in range(SEEDS)])
        for side in [(mx.float32,), (mx.bfloat16,), (mx.bfloat16, True)]
    )
    print(f"float32 {exact}, stock {stock}, ours {ours}")
    spread = exact.std(ddof=1)
    assert held_out_loss(build(mx.float32)) - exact.mean() > 20 * spread
    assert np.abs(ours - exact).mean() <= np.abs(stock - exact).mean() + spread
