"""Heads of models, as functions of a dict of arrays, and what the tests of `chunked=` share."""

import io
import re
from collections import Counter

import mlx.core as mx
import mlx.nn as nn
import numpy as np

import mlx_axpby as ax
from arrays import from_numpy, to_numpy

BATCH, LENGTH, WIDTH, CLASSES = 3, 7, 32, 96
SHAPES = {
    "h": (BATCH, LENGTH, WIDTH),
    "w": (CLASSES, WIDTH),
    "bias": (CLASSES,),
    "a": (WIDTH, 3),
    "b": (3, CLASSES),
    "gain": (),
    "row_gain": (BATCH, LENGTH, 1),
    "sequence_bias": (BATCH, 1, CLASSES),
    "position_bias": (LENGTH, CLASSES),
    "whole": (BATCH, LENGTH, CLASSES),
    "teacher_h": (BATCH, LENGTH, 5),
    "teacher_w": (CLASSES, 5),
}


def parameters(dtype=mx.float32):
    rng = np.random.default_rng(0)
    return {name: from_numpy(rng.normal(0, 0.6, shape), dtype) for name, shape in SHAPES.items()}


def targets_for(logits):
    return mx.array(np.random.default_rng(1).integers(0, logits.shape[-1], logits.shape[:-1]))


def dense(p):
    return p["h"] @ p["w"].T


def teacher(p):
    return p["teacher_h"] @ p["teacher_w"].T


def quantized(p, mode="affine"):
    weights = mx.quantize(mx.stop_gradient(p["w"]), 32, 4, mode)
    return mx.quantized_matmul(p["h"], *weights, group_size=32, bits=4, mode=mode)


def tied(p):
    tokens = mx.arange(BATCH * LENGTH).reshape(BATCH, LENGTH) % 5
    return (p["w"][tokens] * p["h"]) @ p["w"].T


def normalised(p):
    logits = dense(p)
    return p["gain"] * mx.exp(-mx.logsumexp(logits, -1)[..., None] / 8) * logits


def used_many_times(p):
    logits = dense(p)
    for _ in range(40):
        logits = (logits + logits.reshape(-1, CLASSES).reshape(logits.shape)) / 2
    return logits


HEADS = {
    "dense": dense,
    "matrix": lambda p: p["h"].reshape(-1, WIDTH) @ p["w"].T,
    "tied": tied,
    "quantized": quantized,
    "mxfp4": lambda p: quantized(p, "mxfp4"),
    "bias": lambda p: dense(p) + p["bias"],
    "addmm": lambda p: mx.addmm(p["bias"], p["h"], p["w"].T, 0.5, 2),
    "lora": lambda p: dense(p) + 0.5 * (p["h"] @ p["a"] @ p["b"]),
    "ax.lora": lambda p: ax.lora(p["h"], quantized(p), p["a"], p["b"], p["gain"]),
    "lora in addmm": lambda p: mx.addmm(dense(p), p["h"] @ p["a"], p["b"]),
    "scale": lambda p: dense(p) * p["gain"] / 3,
    "soft cap": lambda p: 3 * mx.tanh(dense(p) / 3),
    "our soft cap": lambda p: ax.affine(ax.tanh(ax.affine(dense(p), p["gain"])), 3),
    "gelu": lambda p: nn.gelu_approx(dense(p)),
    "astype": lambda p: dense(p).astype(mx.float16).astype(mx.float32),
    "masked classes": lambda p: mx.where(mx.arange(CLASSES) % 3 == 0, -30, dense(p)),
    "shifted": lambda p: dense(p)[:, :-1],
    "shifted and flat": lambda p: (dense(p) + p["position_bias"])[:, 1:].reshape(-1, CLASSES),
    "backwards": lambda p: dense(p)[::-1, 5::-2],
    "one sequence": lambda p: dense(p)[1],
    "chosen rows": lambda p: HEADS["bias"](p)[mx.arange(9) % 3, mx.arange(9) // 4],
    "split": lambda p: mx.split(dense(p), [1])[1],
    "time first": lambda p: (dense(p) + p["whole"]).swapaxes(0, 1)[2:],
    "more axes": lambda p: dense(p).reshape(LENGTH, 1, BATCH, CLASSES)[1:, :, :2],
    "padded vocabulary": lambda p: dense(p)[..., 3:-20],
    "two tables": lambda p: mx.concatenate([dense(p), teacher(p)[..., ::2]], -1),
    "gain of each row": lambda p: dense(p) * mx.rsqrt((p["h"] ** 2).mean(-1, keepdims=True)),
    "bias of each sequence": lambda p: dense(p) * p["row_gain"] + p["sequence_bias"][::-1],
    "repeated": lambda p: mx.tanh(mx.broadcast_to(dense(p), (2, BATCH, LENGTH, CLASSES))),
    "log_softmax": lambda p: nn.log_softmax(dense(p)),
    "softmax": lambda p: 9 * mx.softmax(dense(p), -1),
    "centred": lambda p: (x := dense(p)) / (x.max(-1, keepdims=True) - x.mean(-1, keepdims=True)),
    "normalised": normalised,
    "partly frozen": lambda p: mx.stop_gradient(dense(p)) + teacher(p),
    "used many times": used_many_times,
    "no product": lambda p: 2 * p["whole"][:, 1:],
}


#: Over the chunks, for a value and its gradient.
PASSES = 1 if ax.info()["shortcuts"] else 2


def assert_close(found, expected, share=2e-5):
    """Within a share of the largest element."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    allowed = share * np.abs(to_numpy(expected)).max(initial=0)
    assert np.isfinite(allowed)
    np.testing.assert_allclose(to_numpy(found), to_numpy(expected), rtol=0, atol=allowed)


def primitives(*outputs):
    """How many of each a lazy graph has."""
    graph = io.StringIO()
    mx.export_to_dot(graph, *outputs)
    return Counter(re.findall(r'label ="(\w+)"', graph.getvalue()))
