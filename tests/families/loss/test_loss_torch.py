"""The losses and their gradients against PyTorch in float64, where it is installed."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import to_numpy

torch = pytest.importorskip("torch")
F = torch.nn.functional

RNG = np.random.default_rng(0)
ROWS, CLASSES = 6, 130
PLAIN = RNG.normal(size=(2, ROWS, CLASSES)) * 3
LOGITS = {
    "plain": PLAIN,
    "masked": np.where(np.arange(CLASSES) % 3 == 2, -np.inf, PLAIN),
    "huge": PLAIN + RNG.choice([-1e4, 1e4], (ROWS, CLASSES)),
}
PICKS = RNG.integers(0, CLASSES // 3, (ROWS, 4)) * 3
TARGETS = np.where(np.arange(ROWS) % 3 == 0, -100, PICKS[:, 0])


def finite(log_p):
    return log_p.masked_fill(log_p.isinf(), 0)


def entropy(x):
    return -(x.softmax(-1) * finite(x.log_softmax(-1))).sum(-1)


def jensen_shannon(x, y, beta):
    """For rows that mask the same classes."""
    log_p, log_q = finite(x.log_softmax(-1)), finite(y.log_softmax(-1))
    log_m = torch.logaddexp(log_p + np.log1p(-beta), log_q + np.log(beta))
    terms = (1 - beta) * x.softmax(-1) * (log_p - log_m) + beta * y.softmax(-1) * (log_q - log_m)
    return terms.sum(-1)


def smoothed(targets):
    options = {"label_smoothing": 0.1, "ignore_index": -100}
    count = max((targets != -100).sum(), 1)
    return (
        lambda x, y: ax.cross_entropy(x, targets, reduction="mean", **options),
        lambda x, y: F.cross_entropy(x, torch.tensor(targets), reduction="sum", **options) / count,
    )


LOSSES = {
    "logprobs": (
        lambda x, y: ax.logprobs(x, PICKS, temperature=0.7),
        lambda x, y: (x / 0.7).log_softmax(-1).gather(-1, torch.tensor(PICKS)),
    ),
    "entropy": (lambda x, y: ax.entropy(x, temperature=1.3), lambda x, y: entropy(x / 1.3)),
    "kl_div": (
        lambda x, y: ax.kl_div(x, y, temperature=3),
        lambda x, y: (
            -entropy(y / 3) - ((y / 3).softmax(-1) * finite((x / 3).log_softmax(-1))).sum(-1)
        ),
    ),
    "js_div": (
        lambda x, y: ax.js_div(x, y, 0.1, temperature=3),
        lambda x, y: jensen_shannon(x / 3, y / 3, 0.1),
    ),
    "ignored": (
        lambda x, y: ax.cross_entropy(x, TARGETS, reduction="mean", ignore_index=-100),
        lambda x, y: F.cross_entropy(x, torch.tensor(TARGETS)),
    ),
    "smoothed": smoothed(TARGETS),
    "all_ignored": smoothed(np.full(ROWS, -100)),
}


@pytest.mark.parametrize("logits", LOGITS)
@pytest.mark.parametrize("name", LOSSES)
def test_values_and_gradients(backend, name, logits):
    ours, theirs = LOSSES[name]
    inputs = [mx.array(a) for a in LOGITS[logits]]
    tensors = [torch.tensor(to_numpy(a), requires_grad=True) for a in inputs]
    expected = theirs(*tensors)
    cotangent = mx.array(np.random.default_rng(1).uniform(0.5, 2, tuple(expected.shape)))
    (result,), gradients = mx.vjp(ours, inputs, [cotangent])
    np.testing.assert_allclose(result, expected.detach(), rtol=2e-6)
    wanted = torch.autograd.grad(
        expected, tensors, torch.tensor(to_numpy(cotangent)), materialize_grads=True
    )
    for gradient, exact in zip(gradients, wanted, strict=True):
        np.testing.assert_allclose(gradient, exact, rtol=1e-5, atol=1e-6, equal_nan=False)
