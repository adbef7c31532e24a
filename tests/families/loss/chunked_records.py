"""Chunked losses with their heads, for the fuzzer. The shape under test is the hidden states'."""

from dataclasses import replace

import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from families.loss.records import divergence, entropy, jensen_shannon, log_softmax, picked
from masked import ANY_WEIGHTS, IGNORED, TEMPERATURE, in_masked_rows, record, unless_masked
from record import Input, between

CLASSES = 4
HIDDEN = between(-1, 1)
WEIGHT = Input(lambda rng, s: rng.uniform(-1, 1, (s[-1], CLASSES)))
BIAS = Input(lambda rng, _: rng.uniform(-1, 1, CLASSES))
TARGETS = Input(lambda rng, s: rng.integers(0, CLASSES, s[:-1]), mx.int32)
LOGITS = Input(lambda rng, s: rng.uniform(-2, 2, (*s[:-1], CLASSES)))


def smoothed(logits, targets):
    return -0.75 * picked(logits, np.maximum(targets, 0)) - 0.25 * log_softmax(logits).mean(-1)


RECORDS = [
    record(
        "cross_entropy-chunked",
        lambda h, w, b, t, weights: ax.cross_entropy(
            h @ w + b, t, weights, -1, 0.25, "sum", ignore_index=IGNORED, chunked=2
        ),
        lambda h, w, b, t, weights: (weights * unless_masked(smoothed(h @ w + b, t))).sum(),
        HIDDEN,
        WEIGHT,
        BIAS,
        in_masked_rows(IGNORED, TARGETS),
        ANY_WEIGHTS,
    ),
    record(
        "logprobs-chunked",
        lambda h, w, t, hot: ax.axpby(
            *ax.logprobs(h @ w, t, temperature=hot, return_entropy=True, chunked=1), 1, 2
        ),
        lambda h, w, t, hot: picked(h @ w / hot, t) + 2 * entropy(h @ w / hot),
        HIDDEN,
        WEIGHT,
        TARGETS,
        TEMPERATURE,
    ),
    record(
        "entropy-chunked",
        lambda h, w: ax.exp(ax.entropy(2 * mx.tanh(h @ w)[::-1], chunked=2)),
        lambda h, w: np.exp(entropy(2 * np.tanh(h @ w)[::-1])),
        HIDDEN,
        WEIGHT,
    ),
    record(
        "kl_div-chunked",
        lambda h, w, teacher: ax.kl_div(h @ w, teacher, chunked=3),
        lambda h, w, teacher: divergence(h @ w, teacher),
        HIDDEN,
        WEIGHT,
        LOGITS,
    ),
    record(
        "js_div-chunked",
        lambda h, w, g, v: ax.js_div(h @ w, g @ v, 0.25, chunked=2),
        lambda h, w, g, v: jensen_shannon(h @ w, g @ v, 0.25),
        HIDDEN,
        WEIGHT,
        HIDDEN,
        WEIGHT,
    ),
]
CHUNKED = [replace(op, min_ndim=2, follows_shapes=False) for op in RECORDS]
