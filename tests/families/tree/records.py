import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from arrays import FLOATS
from mlx_axpby._families.tree import ULPS
from record import Op, between, scalar

ANY = between(-4, 4)
ALL_FLOATS = (*FLOATS, mx.float64, mx.complex64)


def norm(*leaves):
    return np.sqrt(sum((np.abs(leaf * 1.0) ** 2).sum() for leaf in leaves))


OPS = [
    Op(
        "tree_axpby",
        lambda x, y, alpha: ax.tree_axpby([y, x], [y, y], alpha, -1.625)[1],
        lambda x, y, alpha: alpha * x - 1.625 * y,
        (ANY, ANY, scalar(0.5, 1)),
        ALL_FLOATS,
        ulps=ULPS["tree_axpby"],
        magnitude=lambda x, y, alpha: np.abs(alpha * x) + np.abs(1.625 * y),
        converts=False,
    ),
    Op(
        "global_norm",
        lambda a, b: ax.global_norm({"a": a, "b": [b]}),
        norm,
        (ANY, ANY),
        (*ALL_FLOATS, mx.int8),
        ulps=ULPS["global_norm"],
        portable_bits=False,
        converts=False,
    ),
    Op(
        "clip_grad_norm",
        lambda a, b, most: ax.clip_grad_norm((a, b), most)[0][0],
        lambda a, b, most: a * min(1, most / (norm(a, b) + 1e-6)),
        (ANY, ANY, scalar(0.5, 1)),
        ALL_FLOATS,
        ulps=ULPS["clip_grad_norm"],
        fused_gradient=False,
        portable_bits=False,
        converts=False,
    ),
]
