"""The next-token loss of mlx-lm's trainer."""

from collections.abc import Callable
from functools import partial

import mlx.core as mx

from mlx_axpby._arguments import to_array
from mlx_axpby._ext import cross_entropy

IGNORED = -100


def loss(
    model: Callable[[mx.array], mx.array], batch: mx.array, lengths: mx.array
) -> tuple[mx.array, mx.array]:
    """The mean cross entropy of each next token, as float32, and the number of tokens counted.

    It replaces ``mlx_lm.tuner.trainer.default_loss``. ``batch`` holds rows of tokens. ``lengths``
    holds for each row the first and the last position that counts, both included. A batch in
    which none counts gives 0. Large logits are made and used a chunk at a time, if the model's
    head can be cut.

    >>> uniform = lambda tokens: mx.zeros((*tokens.shape, 4))
    >>> ax.lm.loss(uniform, mx.array([[1, 2, 3, 0, 0]]), mx.array([[0, 2]]))
    (array(1.38629, dtype=float32), array(2, dtype=int32))
    """
    return loss_in_chunks(model, batch, lengths, chunked=True)


def loss_in_chunks(
    model: Callable[[mx.array], mx.array], batch: mx.array, lengths: mx.array, chunked: int
) -> tuple[mx.array, mx.array]:
    batch, lengths = _to_integers("batch", batch), _to_integers("lengths", lengths)
    if batch.ndim != 2:
        raise ValueError(f"[lm.loss] batch must be rows of tokens, got shape {batch.shape}.")
    if lengths.shape != (batch.shape[0], 2):
        raise ValueError(
            f"[lm.loss] lengths must have the shape {(batch.shape[0], 2)}, a first and a last "
            f"position for each row of batch, got {lengths.shape}."
        )
    positions = mx.arange(1, batch.shape[1])
    counted = (positions >= lengths[:, :1]) & (positions <= lengths[:, 1:])
    targets = mx.where(counted, batch[:, 1:].astype(mx.int32), IGNORED)
    mean = partial(
        cross_entropy, model(batch[:, :-1]), targets, reduction="mean", ignore_index=IGNORED
    )
    try:
        return mean(chunked=chunked), counted.sum()
    except ValueError:  # The head cannot be cut. Any other fault raises again.
        pass
    return mean(), counted.sum()


def _to_integers(name: str, value: object) -> mx.array:
    array = to_array("lm.loss", name, value)
    if not mx.issubdtype(array.dtype, mx.integer):
        raise TypeError(f"[lm.loss] {name} must have an integer type, got {array.dtype}.")
    return array
