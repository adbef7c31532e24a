from collections import defaultdict

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import Case, Function, Shape, Source, uniform

#: Qwen's.
VOCABULARY = 151936

#: The error allowed in float32, by op. The tests hold the ops to it too.
ULPS: dict[str, float] = defaultdict(lambda: 8.0, kl_div=16)

LOGITS = uniform(-8, 8)


def _targets(shape: Shape, dtype: mx.Dtype, key: mx.array) -> mx.array:
    return mx.random.randint(0, shape[-1], shape[:-1], key=key)


def _log_softmax(logits: mx.array) -> mx.array:
    wide = logits.astype(mx.result_type(logits, mx.float32))
    return wide - mx.logsumexp(wide, -1, keepdims=True)


def _logprobs(logits: mx.array, targets: mx.array) -> mx.array:
    return mx.take_along_axis(_log_softmax(logits), mx.stop_gradient(targets)[..., None], -1)[
        ..., 0
    ]


def _entropy(logits: mx.array) -> mx.array:
    log_p = _log_softmax(logits)
    return -(mx.exp(log_p) * log_p).sum(-1)


def _kl_div(logits: mx.array, target: mx.array) -> mx.array:
    log_q = _log_softmax(target)
    return (mx.exp(log_q) * (log_q - _log_softmax(logits))).sum(-1)


def _mlx_cross_entropy(logits: mx.array, targets: mx.array) -> mx.array:
    return mx.fast.cross_entropy(logits, mx.stop_gradient(targets))


def _traffic(inputs: list[mx.array], result: mx.array) -> int:
    """A backward pass is timed with its forward pass, so it reads the logits twice."""
    reads = 2 if result.shape == inputs[0].shape else 1
    return reads * sum(a.nbytes for a in inputs) + result.nbytes


def _case(
    name: str, ours: Function, plain: Function, *others: Source, columns: int = VOCABULARY
) -> Case:
    return Case(
        name,
        ours,
        plain,
        (LOGITS, *others),
        ulps=ULPS[name],
        gradient_ulps=64,
        exact=ours,
        cancels=True,
        columns=columns,
        traffic=_traffic,
        times_forward=True,
    )


CASES = [
    _case("logprobs", ax.logprobs, _logprobs, _targets),
    _case(
        "logprobs+entropy",
        lambda x, t: mx.subtract(*ax.logprobs(x, t, return_entropy=True)),
        lambda x, t: _logprobs(x, t) - _entropy(x),
        _targets,
    ),
    _case("entropy", ax.entropy, _entropy),
    _case("kl_div", ax.kl_div, _kl_div, LOGITS),
    _case("cross_entropy", ax.cross_entropy, _mlx_cross_entropy, _targets),
    *(
        _case(f"cross_entropy/{n}", ax.cross_entropy, _mlx_cross_entropy, _targets, columns=n)
        for n in (2, 1000, 50257)
    ),
]
