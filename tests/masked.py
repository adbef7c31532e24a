"""Records of calls whose inputs hold NaN or infinities where they must make no difference.

Which places those are depends on the shape alone, so inputs from different samples go together.
"""

import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from families.loss.records import (
    LOGITS,
    PROBABILITIES,
    TARGETS,
    jensen_shannon,
    log_softmax,
    picked,
)
from record import Input, Op, between, scalar

IGNORED = -100


def masked_rows(shape):
    return np.arange(np.prod(shape[:-1], dtype=int)).reshape(shape[:-1]) % 2 == 0


def with_bad_rows(source):
    """Each masked row is NaN, +inf or -inf, throughout or in its first class alone."""

    def draw(rng, shape):
        values = source.draw(rng, shape)
        places = masked_rows(shape)[..., None] & (np.arange(shape[-1]) < rng.choice([1, shape[-1]]))
        return np.where(places, rng.choice([np.nan, np.inf, -np.inf], (*shape[:-1], 1)), values)

    return Input(draw)


def in_masked_rows(value, source):
    return Input(lambda rng, s: np.where(masked_rows(s), value, source.draw(rng, s)), source.dtype)


BAD_LOGITS = with_bad_rows(LOGITS)
#: Every other class, but never the first.
BAD_CLASSES = Input(lambda rng, s: np.where(np.arange(s[-1]) % 2, -np.inf, LOGITS.draw(rng, s)))
#: Beside those, a class is masked in neither row, in one, in the other or in both.
OTHER_BAD_CLASSES = Input(
    lambda rng, s: np.where(np.arange(s[-1]) % 4 > 1, -np.inf, LOGITS.draw(rng, s))
)
NOT_FINITE = Input(lambda rng, s: rng.choice([np.nan, np.inf, -np.inf], s))
FIRST_CLASS = Input(lambda _, s: np.zeros(s[:-1]), mx.uint32)
IGNORED_TARGETS = in_masked_rows(IGNORED, TARGETS)
ANY_WEIGHTS = Input(lambda rng, s: rng.uniform(0.5, 2, s[:-1]), mx.float32)
ANY, TEMPERATURE = between(-2, 2), scalar(0.7, 1.5)


def clean(x):
    return np.where(masked_rows(x.shape)[..., None], 0, x)


def unless_masked(values):
    return np.where(masked_rows((*values.shape, 1)), 0, values)


def cross_entropy(x, t, smoothing=0.0):
    x = clean(x)
    loss = (smoothing - 1) * picked(x, np.maximum(t, 0)) - smoothing * log_softmax(x).mean(-1)
    return unless_masked(loss)


def entropy(x):
    log_p = log_softmax(x)
    return -(np.exp(log_p) * log_p).sum(-1)


def divergence(x, y):
    return (np.exp(log_softmax(y)) * (log_softmax(y) - log_softmax(x))).sum(-1)


def record(name, call, reference, *inputs):
    return Op(name, call, reference, inputs, (mx.float32,), min_ndim=1, takes_empty=False)


MASKED = [
    record(
        "cross_entropy-ignored",
        lambda x, t, w: ax.cross_entropy(x, t, w, -1, 0.25, "mean", ignore_index=IGNORED),
        lambda x, t, w: (
            (unless_masked(w) * cross_entropy(x, t, 0.25)).sum() / max((t >= 0).sum(), 1)
        ),
        BAD_LOGITS,
        IGNORED_TARGETS,
        in_masked_rows(np.nan, ANY_WEIGHTS),
    ),
    record(
        "cross_entropy-weights-of-0",
        ax.cross_entropy,
        lambda x, t, w: w * cross_entropy(x, t),
        BAD_LOGITS,
        IGNORED_TARGETS,
        in_masked_rows(0, ANY_WEIGHTS),
    ),
    record(
        "cross_entropy-probabilities-with-weights-of-0",
        ax.cross_entropy,
        lambda x, t, w: w * unless_masked(-(clean(t) * log_softmax(clean(x))).sum(-1)),
        LOGITS,
        Input(
            lambda rng, s: np.where(masked_rows(s)[..., None], np.nan, PROBABILITIES.draw(rng, s))
        ),
        in_masked_rows(0, ANY_WEIGHTS),
    ),
    record(
        "logprobs-ignored",
        lambda x, t, hot: ax.axpby(
            *ax.logprobs(x, t, temperature=hot, return_entropy=True, ignore_index=IGNORED), 1, 2
        ),
        lambda x, t, hot: 2 * unless_masked(entropy(clean(x) / hot)) - cross_entropy(x / hot, t),
        BAD_LOGITS,
        IGNORED_TARGETS,
        TEMPERATURE,
    ),
    record(
        "logprobs-masked-classes",
        lambda x, t, hot: ax.logprobs(x, t, temperature=hot, return_entropy=True)[0],
        lambda x, t, hot: log_softmax(x[..., ::2] / hot)[..., 0],
        BAD_CLASSES,
        FIRST_CLASS,
        TEMPERATURE,
    ),
    record(
        "entropy-masked-classes",
        lambda x, t: ax.logprobs(x, t, return_entropy=True)[1],
        lambda x, t: entropy(x[..., ::2]),
        BAD_CLASSES,
        IGNORED_TARGETS,
    ),
    record(
        "kl_div-masked-classes",
        lambda x, y, hot: ax.kl_div(x, y, temperature=hot),
        lambda x, y, hot: divergence(x[..., ::2] / hot, y[..., ::2] / hot),
        BAD_CLASSES,
        BAD_CLASSES,
        TEMPERATURE,
    ),
    record(
        "js_div-masked-classes",
        lambda x, y, hot: ax.js_div(x, y, 0.25, temperature=hot),
        lambda x, y, hot: jensen_shannon(x / hot, y / hot, 0.25),
        BAD_CLASSES,
        OTHER_BAD_CLASSES,
        TEMPERATURE,
    ),
    record(
        "tree_axpby-unused-leaf",
        lambda x, bad, alpha, beta: ax.tree_axpby([bad, x], [bad, x], alpha, beta)[1],
        lambda x, bad, alpha, beta: (alpha + beta) * x,
        ANY,
        NOT_FINITE,
        TEMPERATURE,
        TEMPERATURE,
    ),
    record(
        "moments-unused-variance",
        lambda x: ax.moments(x, -1, ddof=9)[0],
        lambda x: x.mean(-1),
        ANY,
    ),
]
