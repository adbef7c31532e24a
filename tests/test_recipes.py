"""The recipes of docs/recipes.md, run as they are written, against plain MLX."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest
from mlx.utils import tree_flatten

from benchmarks import objectives
from memory import peak_bytes_of

CLASSES = 300
SHAPE = (4, 9)


@pytest.fixture
def recipes(backend, set_limits):
    set_limits(chunk_bytes=1, min_chunk_rows=8)
    return objectives.documented()


def language_model(width, classes=CLASSES):
    mx.random.seed(width)
    model = nn.Sequential(
        nn.Embedding(classes, width), nn.RMSNorm(width), nn.Linear(width, classes)
    )
    mx.eval(model.parameters())
    return model


def value_and_gradients(objective, shape=SHAPE, classes=CLASSES):
    model, teacher = language_model(8, classes), language_model(12, classes)
    loss = objectives.on_a_batch(objective, model, teacher, shape, classes)
    return [leaf for _, leaf in tree_flatten(nn.value_and_grad(model, loss)())]


@pytest.mark.parametrize("name", objectives.PLAIN)
def test_a_recipe_is_its_plain_form(recipes, name):
    results = (value_and_gradients(f) for f in (recipes[name], objectives.PLAIN[name]))
    for ours, plain in zip(*results, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-5 * mx.abs(plain).max().item())


@pytest.mark.large
@pytest.mark.parametrize("name", objectives.PLAIN)
def test_a_recipe_never_holds_the_logits(recipes, set_limits, name):
    """In 128 chunks, since on CUDA a product's workspace can be several times a chunk."""
    set_limits(min_chunk_rows=64)
    results = value_and_gradients(recipes[name], (4, 2048), 2048)
    assert peak_bytes_of(lambda: results) < 4 * 2048 * 2048 * 4 / 2


def test_the_step_trains(recipes):
    step = recipes["make_step"](language_model(8), recipes["sft"])
    batch = mx.random.randint(0, CLASSES, (4, 10)), mx.ones(SHAPE, mx.bool_)
    first, second, third = (step(*batch).item() for _ in range(3))
    assert first > second > third


def test_every_ratio_of_grpo_is_1_before_the_first_update(recipes, monkeypatch):
    model, tokens = language_model(8), mx.random.randint(0, CLASSES, (4, 10))
    old = recipes["logprobs"](model, tokens)
    ratios, clip = [], mx.clip
    monkeypatch.setattr(mx, "clip", lambda ratio, *ends: ratios.append(ratio) or clip(ratio, *ends))
    recipes["grpo"](model, tokens, mx.ones(SHAPE, mx.bool_), mx.arange(4.0), old, old)
    np.testing.assert_allclose(ratios[0], 1, rtol=1e-6)
