"""`ax.lm.loss` beside a loop over unpadded rows."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import FLOATS, name_of, to_numpy
from processes import python

BATCH = mx.random.randint(0, 40, (3, 9), key=mx.random.key(0))
TABLE = 3 * mx.random.normal((40, 40), key=mx.random.key(1))
mx.eval(BATCH, TABLE)


def value_and_grad(loss, table, lengths, batch=BATCH):
    """Of a model whose logits depend on the last token alone."""
    return mx.value_and_grad(lambda t: loss(lambda tokens: t[tokens], batch, lengths))(table)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize(
    "lengths", [[[0, 9]] * 3, [[0, 4], [3, 8], [5, 5]], [[7, 2], [0, 0], [6, 30]]]
)
def test_it_is_the_mean_over_the_real_tokens(backend, dtype, lengths):
    def row_by_row(model, batch, lengths):
        rows = [
            (row[:length], max(first, 1))
            for row, (first, length) in zip(batch, lengths.tolist(), strict=True)
        ]
        losses = mx.concatenate(
            [
                nn.losses.cross_entropy(model(row[first - 1 : -1]), row[first:])
                for row, first in rows
                if first < len(row)
            ]
        )
        return losses.mean(), losses.size

    table, lengths = TABLE.astype(dtype), mx.array(lengths)
    (mean, count), gradient = value_and_grad(ax.lm.loss, table, lengths)
    (exact, tokens), slope = value_and_grad(row_by_row, table.astype(mx.float32), lengths)
    assert (mean.dtype, count.dtype, count.item()) == (mx.float32, mx.int32, tokens)
    assert mean.item() == pytest.approx(exact.item(), rel=1e-6)
    allowed = 4 * mx.finfo(dtype).eps * mx.abs(slope).max().item()
    np.testing.assert_allclose(to_numpy(gradient), to_numpy(slope), rtol=0, atol=allowed)


@pytest.mark.parametrize("batch", [BATCH, BATCH[:, :1]], ids=["all masked", "one token"])
def test_no_counted_token_gives_zero(backend, batch):
    (mean, count), gradient = value_and_grad(ax.lm.loss, TABLE, mx.array([[5, 4]] * 3), batch)
    assert (mean.item(), count.item(), gradient.any().item()) == (0, 0, False)


def test_padding_does_not_leak(backend):
    logits = mx.array([[[0.0, 0.0], [mx.nan, mx.inf]]])
    batch, lengths = mx.array([[0, 1, 7]], mx.uint8), mx.array([[0, 2]])
    (mean, _), gradient = mx.value_and_grad(lambda a: ax.lm.loss(lambda _: a, batch, lengths))(
        logits
    )
    assert mean.item() == pytest.approx(np.log(2))
    np.testing.assert_allclose(gradient, [[[0.5, -0.5], [0, 0]]], rtol=1e-6)


@pytest.mark.parametrize(
    ("batch", "lengths", "error", "message"),
    [
        (BATCH[0], [[0, 9]], ValueError, "batch must be rows of tokens"),
        (BATCH, [9, 9, 9], ValueError, r"lengths must have the shape \(3, 2\)"),
        (TABLE[:3], [[0, 9]] * 3, TypeError, "batch must have an integer type"),
        (BATCH, None, TypeError, "lengths must be an array"),
    ],
)
def test_bad_input(batch, lengths, error, message):
    with pytest.raises(error, match=rf"^\[lm.loss\] {message}"):
        ax.lm.loss(lambda tokens: TABLE[tokens], batch, lengths)


def test_mlx_lm_is_not_imported():
    script = """
import sys, mlx.core as mx, mlx.nn as nn, mlx_axpby as ax
model = nn.Embedding(4, 4)
assert ax.patch(model, unmeasured=True).swapped
assert ax.lm.loss(model, mx.array([[1, 2]]), mx.array([[0, 2]]))[0].item() > 0
print("mlx_lm" in sys.modules)
"""
    assert python("-c", script).stdout == "False\n"
