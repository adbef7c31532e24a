"""The leaves here are slices of one array. benchmarks/training_step.py has a real model's."""

import mlx.core as mx
from mlx.optimizers.optimizers import clip_grad_norm

import mlx_axpby as ax
from mlx_axpby._families._case import EACH_DTYPE, Case, Trial, uniform

LEAVES = 32

#: The error allowed in float32, by op. The tests hold the ops to it too.
ULPS = {"tree_axpby": 1, "global_norm": 3, "clip_grad_norm": 6}


def _leaves(a: mx.array) -> list[mx.array]:
    step = -(-a.shape[0] // LEAVES)
    return [a[i : i + step] for i in range(0, a.shape[0], step)]


#: Leaves that share a launch and leaves that do not, and leaves of several threadgroups.
TRIALS = (*EACH_DTYPE, Trial((64, 72), mx.bfloat16), Trial((2, 20004)))

CASES = [
    Case(
        "tree_axpby",
        lambda x, y: ax.tree_axpby(_leaves(x), _leaves(y), 0.75, -1.5),
        lambda x, y: [0.75 * a - 1.5 * b for a, b in zip(_leaves(x), _leaves(y), strict=True)],
        (uniform(0, 4), uniform(-4, 0)),
        ULPS["tree_axpby"],
        gradient_ulps=0.5,
        trials=TRIALS,
    ),
    Case(
        "global_norm",
        lambda x: ax.global_norm(_leaves(x)),
        lambda x: clip_grad_norm(_leaves(x), 1)[1],
        (uniform(-4, 4),),
        ULPS["global_norm"],
        gradient_ulps=8,
        trials=TRIALS,
    ),
    Case(
        "clip_grad_norm",
        lambda x: ax.clip_grad_norm(_leaves(x), 1),
        lambda x: clip_grad_norm(_leaves(x), 1),
        (uniform(-4, 4),),
        ULPS["clip_grad_norm"],
        gradient_ulps=8,
        gradient_cancels=True,
        half_gradient_ulps=1.5,  # the parts through the leaf and the norm are rounded, then added
        trials=TRIALS,
        traffic=lambda inputs, result: 3 * inputs[0].nbytes,
    ),
]
