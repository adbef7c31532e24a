"""An optimizer's update, and stochastic rounding. benchmarks/update.py times the update."""

from functools import partial
from typing import Any

import mlx.core as mx
from mlx.optimizers import optimizers as theirs

import mlx_axpby as ax
from mlx_axpby._families._case import Case, Trial, uniform

WEIGHTS, GRADIENTS = uniform(1, 2), uniform(0.5, 2)
#: Enough draws for a mean within a few hundredths of the spacing.
DRAWS = 4096


def _two_steps(optimizer: Any, p: mx.array, g: mx.array) -> Any:
    parameters, gradients = ({"w": mx.split(a, 4)} for a in (p, g))
    for _ in range(2):
        parameters = optimizer.apply_gradients(gradients, parameters)
    return parameters


def _update(name: str, **arguments: Any) -> Case:
    return Case(
        name,
        lambda p, g: _two_steps(getattr(ax.optimizers, name)(2**-6, **arguments), p, g),
        lambda p, g: _two_steps(getattr(theirs, name)(2**-6, **arguments), p, g),
        (WEIGHTS, GRADIENTS),
        ulps=6,  # three roundings a step, and the result may fall into the binade below
        gradient_ulps=None,
        trials=(Trial((68, 72)),),
        timed=False,
    )


def _is_fair(dtype: mx.Dtype, x: mx.array) -> mx.array:
    """Whether each draw is a neighbour of its value, their mean is close, and vmap repeats them."""
    draws = mx.broadcast_to(x.reshape(-1), (DRAWS, x.size))
    rounded = partial(ax.stochastic_round, dtype=dtype, key=mx.random.key(0))
    found, (first, second) = rounded(draws), mx.vmap(rounded)(mx.stack([draws, draws]))
    errors = (found.astype(mx.float32) - draws) / mx.finfo(dtype).eps
    repeats = ((first == found) & (second == found)).all(0)
    return (mx.abs(errors).max(0) < 1) & (mx.abs(errors.mean(0)) < 0.04) & repeats


CASES = [
    _update("AdamW"),
    _update("SGD", momentum=0.9),
    _update("Lion"),
    *(
        Case(
            f"stochastic_round/{name}",
            partial(_is_fair, getattr(mx, name)),
            lambda x: mx.ones(x.size, mx.bool_),
            (WEIGHTS,),
            ulps=0,
            gradient_ulps=None,
            trials=(Trial((3, 4)),),
            timed=False,
        )
        for name in ("bfloat16", "float16")
    ),
]
