"""The losses with an array for a temperature, and logprobs with an index to ignore."""

import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from families.loss.records import (
    LOGITS,
    TARGETS,
    TOP_3,
    divergence,
    entropy,
    jensen_shannon,
    log_softmax,
    loss,
    picked,
)
from record import Input

#: Dividing by one is exact, so that the errors allowed are those of a number.
TEMPERATURE = Input(lambda rng, _: rng.choice([2, 4]), mx.float32)

OPS = [
    loss(
        "logprobs-temperature",
        lambda x, i, t: ax.logprobs(x, i, temperature=t),
        lambda x, i, t: picked(x / t, i),
        (LOGITS, TARGETS, TEMPERATURE),
    ),
    loss(
        "entropy-temperature",
        lambda x, t: ax.entropy(x, temperature=t),
        lambda x, t: entropy(x / t),
        (LOGITS, TEMPERATURE),
    ),
    loss(
        "kl_div-temperature",
        lambda x, y, t: ax.kl_div(x, y, temperature=t),
        lambda x, y, t: divergence(x / t, y / t),
        (LOGITS, LOGITS, TEMPERATURE),
        magnitude=lambda x, y, t: 1 / 16,  # the reference itself cancels
        # Its gradient is a difference of two softmaxes. On a GPU a row's address orders their sums.
        reordered_ulps=8,
    ),
    loss(
        "js_div-temperature",
        lambda x, y, t: ax.js_div(x, y, 0.75, temperature=t),
        lambda x, y, t: jensen_shannon(x / t, y / t, 0.75),
        (LOGITS, LOGITS, TEMPERATURE),
        magnitude=lambda x, y, t: 1 / 16,  # the reference itself cancels
    ),
    loss(
        "logprobs-ignored",
        lambda x, i: ax.logprobs(x, i, 0, ignore_index=1),
        lambda x, i: np.take_along_axis(log_softmax(x, 0), i.astype(int), 0) * (i != 1),
        (LOGITS, TOP_3),
    ),
    loss(
        "cross_entropy-mean",
        lambda x, t: ax.cross_entropy(x, t, reduction="mean"),
        lambda x, t: -picked(x, t).mean(),
        (LOGITS, TARGETS),
    ),
]
