"""The leaves here are slices of one array. benchmarks/training_step.py has a real model's."""

import mlx.core as mx
from mlx.optimizers.optimizers import clip_grad_norm

import mlx_axpby as ax
from mlx_axpby._families._case import Case, uniform

LEAVES = 32

#: The error allowed in float32, by op. The tests hold the ops to it too.
ULPS = {"tree_axpby": 1, "global_norm": 3, "clip_grad_norm": 6}


def _leaves(a: mx.array) -> list[mx.array]:
    step = -(-a.shape[0] // LEAVES)
    return [a[i : i + step] for i in range(0, a.shape[0], step)]


def _first(leaves: list[mx.array]) -> mx.array:
    """Evaluating it evaluates them all."""
    first: mx.array = mx.depends(leaves[0], leaves[1:])
    return first


CASES = [
    Case(
        "tree_axpby",
        lambda x, y: _first(ax.tree_axpby(_leaves(x), _leaves(y), 0.75, -1.5)),
        lambda x, y: _first(
            [0.75 * a - 1.5 * b for a, b in zip(_leaves(x), _leaves(y), strict=True)]
        ),
        (uniform(0, 4), uniform(-4, 0)),
        ulps=ULPS["tree_axpby"],
        traffic=lambda inputs, result: 3 * inputs[0].nbytes,
    ),
    Case(
        "global_norm",
        lambda x: ax.global_norm(_leaves(x)),
        lambda x: clip_grad_norm(_leaves(x), 1)[1],
        (uniform(-4, 4),),
        ulps=ULPS["global_norm"],
    ),
    Case(
        "clip_grad_norm",
        lambda x: _first(ax.clip_grad_norm(_leaves(x), 1)[0]),
        lambda x: _first(clip_grad_norm(_leaves(x), 1)[0]),
        (uniform(-4, 4),),
        ulps=ULPS["clip_grad_norm"],
        traffic=lambda inputs, result: 3 * inputs[0].nbytes,
    ),
]
