"""The next-token loss."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import mlx.core as mx

from mlx_axpby._arguments import to_array
from mlx_axpby._ext import _chunking_blocker, cross_entropy

Model = Callable[[mx.array], mx.array]
#: From a model, tokens [B, T] and whether each is a target: a mean, and the count of its terms.
Objective = Callable[..., tuple[mx.array, mx.array]]

IGNORED = -100
#: Logits of fewer bytes would be a single chunk on most GPUs.
LARGE = 128 << 20


def loss(model: Model, batch: mx.array, lengths: mx.array) -> tuple[mx.array, mx.array]:
    """The mean cross entropy of each next token, as float32, and the number of tokens counted.

    It takes the place of ``mlx_lm.tuner.trainer.default_loss``. ``batch`` holds rows of tokens.
    ``lengths`` holds for each row the first position that counts, and the row's length. Padding is
    never a target. A batch in which no token counts gives 0. Large logits are made and used a chunk
    at a time. If ``chunking_blocker`` finds that they cannot be, a ``RuntimeWarning`` says so once.

    >>> uniform = lambda tokens: mx.zeros((*tokens.shape, 4))
    >>> ax.lm.loss(uniform, mx.array([[1, 2, 3, 0, 0]]), mx.array([[0, 3]]))
    (array(1.38629, dtype=float32), array(2, dtype=int32))
    """
    batch, lengths = _to_integers("batch", batch), _to_integers("lengths", lengths)
    if batch.ndim != 2:
        raise ValueError(f"[lm.loss] batch must be rows of tokens, got shape {batch.shape}.")
    if lengths.shape != (batch.shape[0], 2):
        raise ValueError(
            f"[lm.loss] lengths must have the shape {(batch.shape[0], 2)}, a first position and a "
            f"length for each row of batch, got {lengths.shape}."
        )
    return next_token(model, batch, between(lengths, batch.shape[1]))


def between(bounds: mx.array, length: int) -> mx.array:
    """A mask [B, length], from the first position [B, 0] up to but without [B, 1]."""
    positions = mx.arange(length)
    return (positions >= bounds[:, :1]) & (positions < bounds[:, 1:])


def next_token(
    model: Model, tokens: mx.array, counted: mx.array, chunked: int = True, most: int | None = None
) -> tuple[mx.array, mx.array]:
    """The default objective. With at `most` so many targets, the LM head runs on no more rows."""
    return of_targets(model, tokens, counted, chunked, most, "mean")[0], counted[:, 1:].sum()


def of_targets(
    model: Model,
    tokens: mx.array,
    counted: mx.array,
    chunked: int,
    most: int | None,
    reduction: str = "none",
) -> tuple[mx.array, mx.array | None]:
    """The cross entropy, and the flat positions that it was taken at, unless those are all."""
    targets = mx.where(counted, tokens.astype(mx.int32), IGNORED)[:, 1:]  # [B, T - 1]
    logits, picked = model(tokens[:, :-1]), None  # [B, T - 1, V], still lazy
    blocker = chunking_blocker(logits)
    if blocker and logits.nbytes >= LARGE:
        _warn_once(f"[lm.loss] {blocker} prevents chunking, so the whole logits are held.")
    if not blocker and most is not None and most < targets.size:
        # The loss moves this selection in front of the head's matmul.
        picked = mx.argsort((targets == IGNORED).astype(mx.int32).flatten())[:most]
        logits, targets = logits.flatten(0, 1)[picked], targets.flatten()[picked]
    options: Any = {"reduction": reduction, "chunked": blocker is None and chunked}
    losses = cross_entropy(logits, targets, ignore_index=IGNORED, **options)
    return losses.flatten() if losses.ndim else losses, picked


def in_mlx_ops(model: Model, tokens: mx.array, counted: mx.array) -> tuple[mx.array, mx.array]:
    """The default objective with no kernel of ours."""
    count = counted[:, 1:].sum()
    return each_in_mlx_ops(model, tokens, counted).sum() / mx.maximum(count, 1), count


def each_in_mlx_ops(model: Model, tokens: mx.array, counted: mx.array) -> mx.array:
    logits = model(tokens[:, :-1]).astype(mx.float32)
    picked = mx.take_along_axis(logits, tokens[:, 1:, None], -1).squeeze(-1)
    return mx.where(counted[:, 1:], mx.logsumexp(logits, -1) - picked, 0)


def chunking_blocker(logits: mx.array) -> str | None:
    """What keeps a loss from taking these lazy logits with ``chunked``, or ``None``.

    That is the name of an op between the LM head's matmul and the logits that mixes rows or is
    unknown. Nothing is evaluated.

    >>> logits = mx.ones((4, 8)) @ mx.ones((8, 100))
    >>> ax.lm.chunking_blocker(mx.tanh(logits)), ax.lm.chunking_blocker(mx.cumsum(logits, 0))
    (None, 'CumSum')
    """
    return _chunking_blocker(to_array("lm.chunking_blocker", "logits", logits))


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def _to_integers(name: str, value: object) -> mx.array:
    array = to_array("lm.loss", name, value)
    if not mx.issubdtype(array.dtype, mx.integer):
        raise TypeError(f"[lm.loss] {name} must have an integer type, got {array.dtype}.")
    return array
