import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import (
    EACH_DTYPE,
    EACH_LAYOUT,
    VOCABULARY,
    Case,
    Function,
    Shape,
    Source,
    Trial,
    uniform,
)

#: The error allowed in float32, by op. The tests hold the ops to it too.
ULPS: dict[str, float] = defaultdict(lambda: 8.0, kl_div=16, js_div=16)

LOGITS = uniform(-8, 8)


def _targets(shape: Shape, dtype: mx.Dtype, key: mx.array) -> mx.array:
    return mx.random.randint(0, shape[-1], shape[:-1], key=key)


def _exp(x: mx.array) -> mx.array:
    """In float64, that of MLX 0.32.4 has only float32's accuracy, and so has its logsumexp."""
    return mx.power(mx.array(math.e, x.dtype), x) if x.dtype == mx.float64 else mx.exp(x)


def _log_softmax(logits: mx.array) -> mx.array:
    wide = logits.astype(mx.result_type(logits, mx.float32))
    if wide.dtype != mx.float64:
        return wide - mx.logsumexp(wide, -1, keepdims=True)
    shifted = wide - mx.stop_gradient(wide.max(-1, keepdims=True))
    return shifted - mx.log(_exp(shifted).sum(-1, keepdims=True))


def _logprobs(logits: mx.array, targets: mx.array) -> mx.array:
    return mx.take_along_axis(_log_softmax(logits), mx.stop_gradient(targets)[..., None], -1)[
        ..., 0
    ]


def _entropy(logits: mx.array) -> mx.array:
    log_p = _log_softmax(logits)
    return -(_exp(log_p) * log_p).sum(-1)


def _kl_div(logits: mx.array, target: mx.array) -> mx.array:
    log_q = _log_softmax(target)
    return (_exp(log_q) * (log_q - _log_softmax(logits))).sum(-1)


def _js_div(logits: mx.array, target: mx.array, beta: float) -> mx.array:
    log_p, log_q = _log_softmax(logits), _log_softmax(target)
    p, q = _exp(log_p), _exp(log_q)
    log_m = mx.log(beta * q + (1 - beta) * p)
    return (beta * q * (log_q - log_m) + (1 - beta) * p * (log_p - log_m)).sum(-1)


def _mlx_cross_entropy(logits: mx.array, targets: mx.array) -> mx.array:
    return mx.fast.cross_entropy(logits, mx.stop_gradient(targets))


def _traffic(inputs: list[mx.array], result: mx.array) -> int:
    """A backward pass is timed with its forward pass, so it reads the logits twice."""
    reads = 2 if result.shape == inputs[0].shape else 1
    return reads * sum(a.nbytes for a in inputs) + result.nbytes


def _exact_cross_entropy(logits: mx.array, targets: mx.array) -> mx.array:
    return -_logprobs(logits, targets)


def _smoothed_mean(logits: mx.array, targets: mx.array, weights: mx.array) -> mx.array:
    """With a smoothing of 1/4, and class 1 ignored."""
    losses = -0.75 * _logprobs(logits, targets) - 0.25 * _log_softmax(logits).mean(-1)
    return mx.where(targets != 1, weights * losses, 0).sum() / (targets != 1).sum()


def _masked(shape: Shape, dtype: mx.Dtype, key: mx.array) -> mx.array:
    """The odd classes cannot be."""
    return mx.where(mx.arange(shape[-1]) % 2, -mx.inf, LOGITS(shape, dtype, key))


#: A thread for a row, part of a SIMD group, a threadgroup, and several whose states are merged.
ROW_LENGTHS = (
    Trial((70, 5)),
    Trial((9, 701), mx.bfloat16),
    Trial((3, 8200)),
    Trial((40, 1400), layout="transposed", limits={"min_loss_part": 64, "max_grid_width": 2}),
    Trial((2, VOCABULARY), mx.bfloat16),
)


def _case(name: str, ours: Function, plain: Function, *others: Source, **changes: Any) -> Case:
    usual = Case(
        name,
        ours,
        plain,
        (LOGITS, *others),
        ULPS[name.partition("/")[0]],
        gradient_ulps=64,
        trials=(*EACH_DTYPE, *ROW_LENGTHS),
        gradient_timed=True,
        columns=VOCABULARY,
        traffic=_traffic,
        times_forward=True,
    )
    return replace(usual, **changes)


def _cross_entropy(name: str, **changes: Any) -> Case:
    return _case(
        name, ax.cross_entropy, _mlx_cross_entropy, _targets, exact=_exact_cross_entropy, **changes
    )


CASES = [
    _case("logprobs", ax.logprobs, _logprobs, _targets),
    _case(
        "logprobs+entropy",
        lambda x, t: mx.subtract(*ax.logprobs(x, t, return_entropy=True)),
        lambda x, t: _logprobs(x, t) - _entropy(x),
        _targets,
        gradient_cancels=True,
        trials=(),
    ),
    _case(
        "logprobs/top_3+entropy",
        lambda x, i: ax.logprobs(x, i, temperature=2, return_entropy=True),
        lambda x, i: (mx.take_along_axis(_log_softmax(x / 2), i, -1), _entropy(x / 2)),
        lambda shape, dtype, key: _targets((shape[0], 3, shape[1]), dtype, key),
        gradient_cancels=True,
        timed=False,
    ),
    _case("entropy", ax.entropy, _entropy, gradient_cancels=True),
    _case(
        "entropy/temperature",
        lambda x, t: ax.entropy(x, temperature=t),
        lambda x, t: _entropy(x / t),
        lambda _, __, key: mx.array(2.0),
        gradient_cancels=True,
        trials=(*EACH_DTYPE, Trial((2, VOCABULARY), mx.bfloat16)),
        timed=False,
    ),
    _case("kl_div", ax.kl_div, _kl_div, LOGITS, gradient_cancels=True),
    _case(
        "js_div",
        lambda x, y: ax.js_div(x, y, 0.25),
        lambda x, y: _js_div(x, y, 0.25),
        LOGITS,
        gradient_cancels=True,
    ),
    _cross_entropy(
        "cross_entropy",
        trials=(
            *EACH_DTYPE,
            *EACH_LAYOUT,
            Trial((5, 6, 70), layout="reversed"),
            Trial((2, VOCABULARY)),
        ),
    ),
    *(_cross_entropy(f"cross_entropy/{n}", columns=n, trials=()) for n in (2, 1000, 50257)),
    _cross_entropy(
        "cross_entropy/masked",
        sources=(_masked, lambda shape, dtype, key: _targets(shape, dtype, key) // 2 * 2),
        trials=EACH_DTYPE,
        timed=False,
    ),
    _case(
        "cross_entropy/smoothed",
        lambda x, t, w: ax.cross_entropy(x, t, w, -1, 0.25, "mean", ignore_index=1),
        _smoothed_mean,
        _targets,
        lambda shape, _, key: uniform(0.5, 2)(shape[:-1], mx.float32, key),
        gradient_cancels=True,
        trials=EACH_DTYPE,
        timed=False,
    ),
    _case(
        "cross_entropy/soft",
        ax.cross_entropy,
        lambda x, t: -(t * _log_softmax(x)).sum(-1),
        uniform(0, 0.01),
        gradient_cancels=True,
        timed=False,
    ),
]
