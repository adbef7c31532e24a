"""`chunked=` gives the values and gradients of the whole logits."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import HALVES, assert_identical, name_of, to_numpy
from families.loss.heads import (
    CLASSES,
    HEADS,
    SHAPES,
    assert_close,
    dense,
    parameters,
    primitives,
    targets_for,
    teacher,
)

#: Of the losses of the rows. The second has a cotangent that is known only after them.
OBJECTIVES = {
    "weighted": lambda loss: (loss * mx.cos(mx.arange(loss.size)).reshape(loss.shape)).sum(),
    "preference": lambda loss: nn.log_sigmoid(loss.flatten()[::2].mean() - loss).sum(),
}
TRAINED = {"frozen": ["h", "teacher_h", "row_gain", "whole"], "trained": SHAPES}


def ignoring(targets):
    """The whole of the second chunk of four, and one more."""
    row = mx.arange(targets.size).reshape(targets.shape)
    return mx.where((row >= 4) & (row <= 8), -100, targets)


def top_two(logits):
    return mx.stack([targets_for(logits), targets_for(logits) // 2], -1)


LOSSES = {
    "cross_entropy": lambda x, p, **c: ax.cross_entropy(
        x, ignoring(targets_for(x)), p["row_gain"][..., 0], -1, 0, "mean", ignore_index=-100, **c
    ),
    "smoothed": lambda x, p, **c: ax.cross_entropy(x, targets_for(x), label_smoothing=0.2, **c),
    "probabilities": lambda x, p, **c: ax.cross_entropy(x, mx.softmax(teacher(p), -1), **c),
    "logprobs": lambda x, p, **c: ax.logprobs(x, top_two(x), temperature=mx.exp(p["gain"]), **c),
    "with entropy": lambda x, p, **c: mx.stack(
        ax.logprobs(x, ignoring(targets_for(x)), return_entropy=True, ignore_index=-100, **c)
    ),
    "unused entropy": lambda x, p, **c: ax.logprobs(x, targets_for(x), return_entropy=True, **c)[0],
    "entropy": lambda x, p, **c: ax.entropy(x, temperature=0.7, **c),
    "kl_div": lambda x, p, **c: ax.kl_div(x, teacher(p), temperature=2, **c),
    "given teacher": lambda x, p, **c: ax.kl_div(x, p["whole"][::-1], **c),
    "given student": lambda x, p, **c: ax.kl_div(p["whole"], x, **c),
    "teacher that cannot be cut": lambda x, p, **c: ax.js_div(x, teacher(p).cumsum(1), **c),
    "js_div": lambda x, p, **c: ax.js_div(x, teacher(p), 0.3, **c),
}


def results(loss, objective, p, names, chunked):
    """The losses, and the gradients of the arrays that are named."""

    def function(moving):
        losses = loss(p | moving, chunked)
        return objective(losses), losses

    (_, losses), gradients = mx.value_and_grad(function)({name: p[name] for name in names})
    return [losses, *gradients.values()]


def compare(loss, objective, names, share=2e-5):
    p = parameters()
    chunked, whole = (results(loss, objective, p, names, rows) for rows in (4, False))
    assert primitives(*chunked)["After"] > 1
    for found, expected in zip(chunked, whole, strict=True):
        assert_close(found, expected, share)
    assert_close(loss(p, 4), whole[0], share)


@pytest.mark.parametrize("names", TRAINED.values(), ids=TRAINED)
@pytest.mark.parametrize("objective", OBJECTIVES.values(), ids=OBJECTIVES)
@pytest.mark.parametrize("head", HEADS)
def test_each_head(backend, head, objective, names):
    def loss(p, chunked):
        logits = HEADS[head](p)
        return ax.logprobs(logits, targets_for(logits), chunked=chunked)

    compare(loss, objective, names, 2e-3 if head == "astype" else 2e-5)


@pytest.mark.parametrize("names", TRAINED.values(), ids=TRAINED)
@pytest.mark.parametrize("objective", OBJECTIVES.values(), ids=OBJECTIVES)
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_each_loss(backend, loss, objective, names):
    compare(lambda p, chunked: loss(HEADS["bias"](p), p, chunked=chunked), objective, names)


@pytest.mark.parametrize("rows", [1, 2, 7, 8, 20, 21, 1 << 70, np.int8(5), True])
def test_any_number_of_rows(backend, rows):
    p = parameters()
    logits, target = dense(p)[:, 1:], p["whole"][:, :-1]
    assert_close(ax.kl_div(logits, target, chunked=rows), ax.kl_div(logits, target))


@pytest.mark.parametrize("objective", OBJECTIVES.values(), ids=OBJECTIVES)
def test_a_row_that_is_ignored_may_hold_anything(backend, objective):
    def loss(p, chunked):
        logits = dense(p)
        return ax.logprobs(
            logits, ignoring(targets_for(logits)), ignore_index=-100, chunked=chunked
        )

    p = parameters()
    p["h"][0, 4:] = mx.array([mx.nan, mx.inf, -mx.inf])[:, None]
    chunked, whole = (results(loss, objective, p, ["h"], rows) for rows in (4, False))
    assert not chunked[1][0, 4:].any()
    for found, expected in zip(chunked, whole, strict=True):
        assert_close(found, expected)


def distance(found, exact):
    return np.linalg.norm(to_numpy(found) - to_numpy(exact)) / np.linalg.norm(to_numpy(exact))


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_the_gradients_of_many_chunks_are_added_in_float32(backend, dtype):
    hidden = (1 + mx.random.normal((512, 8), key=mx.random.key(0)) / 4).astype(dtype)
    weight, targets = mx.zeros((8, 16), dtype), mx.zeros(512, mx.int32)

    def gradient(dtype, chunked):
        def loss(w):
            return ax.cross_entropy(hidden.astype(dtype) @ w, targets, chunked=chunked).sum()

        return mx.grad(loss)(weight.astype(dtype))

    found = gradient(dtype, 2)
    assert found.dtype == dtype
    assert distance(found, gradient(mx.float32, False)) < mx.finfo(dtype).eps / 2


@pytest.mark.parametrize("names", [["h"], ["h", "w"]], ids=TRAINED)
@pytest.mark.parametrize("late", [False, True], ids=OBJECTIVES)
def test_float16_keeps_its_loss_scale(backend, late, names):
    """The rows are so sure of their targets that an unscaled gradient would vanish."""

    def loss(p, chunked):
        logits = dense(p) / 16 + 21 * (mx.arange(CLASSES) == 0).astype(p["h"].dtype)
        return ax.cross_entropy(logits, mx.zeros(logits.shape[:-1], mx.int32), chunked=chunked)

    def scaled(losses):
        return 2.0**24 * (mx.log1p(losses) if late else losses).sum()

    p = parameters(mx.float16)
    exact = results(loss, scaled, {k: a.astype(mx.float32) for k, a in p.items()}, names, False)
    chunked, whole = (results(loss, scaled, p, names, rows) for rows in (4, False))
    for found, expected, right in zip(chunked, whole, exact, strict=True):
        assert distance(found, right) <= max(1.5 * distance(expected, right), 1e-3) < 0.05


def test_a_helper_that_is_already_compiled(backend):
    p = parameters()
    cap = mx.compile(lambda x, bias: mx.tanh((x + bias) / 3) * 3, shapeless=True)
    logits = cap(dense(p), p["bias"])
    assert any(name.startswith("Compiled") for name in primitives(logits))
    assert_close(ax.entropy(logits[:, 1:], chunked=4), ax.entropy(logits[:, 1:]))


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x[:, 1:], lambda x: x.T, lambda x: x.reshape(-1, 8)]
)
def test_logits_that_are_computed_are_used_as_they_are(backend, view):
    logits = dense(parameters()).cumsum(0)
    mx.eval(logits)
    assert "After" not in primitives(ax.entropy(view(logits), chunked=2))
    value, gradient = mx.value_and_grad(lambda x: ax.entropy(view(x), chunked=2).sum())(logits)
    assert_identical(value, ax.entropy(view(logits)).sum())
    assert_identical(gradient, mx.grad(lambda x: ax.entropy(view(x)).sum())(logits))


def test_a_derivative_by_lazy_logits_does_not_go_round_them(backend):
    p = parameters()

    def derivatives(chunked):
        def loss(logits):
            return ax.entropy(2 * logits, chunked=chunked).sum()

        return mx.grad(loss)(dense(p)), mx.jvp(loss, [dense(p)], [p["whole"]])[1][0]

    for found, expected in zip(derivatives(4), derivatives(False), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("shape", [(0, 4), (2, 0, 4), (4,), (1, 1, 4)])
def test_no_rows_or_one(backend, shape):
    logits = mx.ones(shape) @ mx.ones((4, 5))
    assert_identical(ax.entropy(logits, chunked=1), ax.entropy(logits))


def repeated(function, x, times):
    return x if times == 0 else repeated(function, function(x), times - 1)


OBSTACLES = {
    "CumSum": lambda x: x.cumsum(1),
    "Sum": lambda x: x - x.mean(),
    "Max": lambda x: x - x.max(1, keepdims=True),
    "Gather": lambda x: x[..., mx.array([1, 0])],
    "Concatenate": lambda x: mx.concatenate([x, x]),
    "Reshape": lambda x: x.reshape(-1, CLASSES // 2),
    "Transpose of the last axis": lambda x: x.swapaxes(1, 2),
    "Matmul": lambda x: x @ mx.ones((3, CLASSES, 4)),
    "Sort": lambda x: x - mx.sort(x)[..., :1],
    "a chain of over 256 operations": lambda x: repeated(mx.tanh, x, 300),
}


@pytest.mark.parametrize("name", OBSTACLES)
@pytest.mark.parametrize("rows", [2, True])
def test_what_blocks_chunking_is_named(name, rows):
    logits = OBSTACLES[name](dense(parameters()))
    assert ax.lm.chunking_blocker(logits) == name
    with pytest.raises(ValueError, match=rf"^\[entropy\] The logits cannot be chunked: {name} is"):
        ax.entropy(logits, chunked=rows)
    mx.eval(logits)
    assert ax.lm.chunking_blocker(logits) is None


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize(
    ("rows", "error"), [(0, ValueError), (-3, ValueError), (2.5, TypeError), (None, TypeError)]
)
def test_a_bad_number_of_rows(loss, rows, error):
    p = parameters()
    with pytest.raises(error, match=r"^\[\w+\] chunked must be True, False or "):
        loss(dense(p), p, chunked=rows)


def test_the_classes_must_be_last():
    logits = dense(parameters())
    with pytest.raises(ValueError, match=r"^\[entropy\] chunked needs the classes on the last"):
        ax.entropy(logits, 1, chunked=True)
    assert_close(ax.entropy(logits, 2, chunked=4), ax.entropy(logits))
