import mlx.core as mx
import numpy as np
from scipy import special

import mlx_axpby as ax
from mlx_axpby._families.loss import ULPS
from record import Input, Op, between

LOGITS = between(-4, 4)
TARGETS = Input(lambda rng, s: rng.integers(0, max(s[-1], 1), s[:-1]), mx.int32)
TOP_3 = Input(lambda rng, s: rng.integers(0, max(s[0], 1), (3, *s[1:])), mx.uint32)
PROBABILITIES = Input(lambda rng, s: rng.uniform(0, 2 / max(s[-1], 1), s))
SAMPLE_WEIGHTS = Input(lambda rng, s: rng.uniform(0.5, 2, s[:-1]), mx.float32)


def log_softmax(x, axis=-1):
    """Unlike SciPy's, right to the last bits for the likeliest class too."""
    shifted = x - x.max(axis, keepdims=True)
    return shifted - special.logsumexp(shifted, axis, keepdims=True)


def picked(x, targets):
    return np.take_along_axis(log_softmax(x), targets[..., None], -1)[..., 0]


def entropy(x):
    return -(special.softmax(x, -1) * log_softmax(x)).sum(-1)


def divergence(x, y):
    return (special.softmax(y, -1) * (log_softmax(y) - log_softmax(x))).sum(-1)


def jensen_shannon(x, y, beta):
    p, q = special.softmax(x, -1), special.softmax(y, -1)
    m = beta * q + (1 - beta) * p
    return (beta * special.rel_entr(q, m) + (1 - beta) * special.rel_entr(p, m)).sum(-1)


def smoothed_mean(x, targets, weights):
    losses = weights * (-0.75 * picked(x, targets) - 0.25 * log_softmax(x).mean(-1))
    return np.sum(losses * (targets != 1)) / max((targets != 1).sum(), 1)


def loss(name, call, reference, inputs, **more):
    shared = {"min_ndim": 1, "takes_empty": False, "portable_bits": False}
    return Op(name, call, reference, inputs, ulps=ULPS[name.partition("-")[0]], **shared, **more)


OPS = [
    loss("logprobs", ax.logprobs, picked, (LOGITS, TARGETS)),
    loss(
        "logprobs-3-along-0",
        lambda x, i: ax.logprobs(x, i, 0, temperature=2),
        lambda x, i: np.take_along_axis(log_softmax(x / 2, 0), i.astype(int), 0),
        (LOGITS, TOP_3),
    ),
    loss(
        "logprobs-entropy",
        lambda x, i: mx.subtract(*ax.logprobs(x, i, return_entropy=True)),
        lambda x, i: picked(x, i) - entropy(x),
        (LOGITS, TARGETS),
    ),
    loss("entropy", lambda x: ax.entropy(x, temperature=2), lambda x: entropy(x / 2), (LOGITS,)),
    loss(
        "kl_div",
        lambda x, y: ax.kl_div(x, y, temperature=2),
        lambda x, y: divergence(x / 2, y / 2),
        (LOGITS, LOGITS),
        magnitude=lambda x, y: 1 / 16,  # the reference itself cancels
    ),
    loss(
        "js_div",
        lambda x, y: ax.js_div(x, y, 0.25, temperature=2),
        lambda x, y: jensen_shannon(x / 2, y / 2, 0.25),
        (LOGITS, LOGITS),
        magnitude=lambda x, y: 1 / 16,  # the reference itself cancels
    ),
    loss(
        "cross_entropy",
        lambda x, t, w: ax.cross_entropy(x, t, w, -1, 0.25, "mean", ignore_index=1),
        smoothed_mean,
        (LOGITS, TARGETS, SAMPLE_WEIGHTS),
    ),
    loss(
        "cross_entropy-probabilities",
        lambda x, t: ax.cross_entropy(x, t, label_smoothing=0.25),
        lambda x, t: -((0.75 * t + 0.25 / x.shape[-1]) * log_softmax(x)).sum(-1),
        (LOGITS, PROBABILITIES),
    ),
]
