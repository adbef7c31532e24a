import mlx.core as mx
import numpy as np
from scipy import special

import mlx_axpby as ax
from mlx_axpby._families.fuse import ULPS
from record import Input, Op, between
from subnormals import SMALLEST_NORMAL

ANY, POSITIVE = between(-4, 4), between(0.5, 2)
ROW = Input(lambda rng, shape: POSITIVE.draw(rng, shape[-1:]))
#: A subnormal sigmoid times the gate, which is then above -104, and an x of up to 4.
GATED_KEPT = SMALLEST_NORMAL * 104 * 4


def gelu_approx(x):
    return x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))


def two_results(x, y):
    """Only one is used."""
    return ax.fuse(lambda a, b: (mx.log(a - 9), mx.exp(a) / b))(x, y)[1]


OPS = [
    Op(
        "swiglu",
        ax.swiglu,
        lambda g, x: g * special.expit(g) * x,
        (ANY, ANY),
        ulps=ULPS["swiglu"],
        smallest_kept=GATED_KEPT,
    ),
    Op(
        "geglu",
        ax.geglu,
        lambda g, x: gelu_approx(g) * x,
        (ANY, ANY),
        ulps=ULPS["geglu"],
        smallest_kept=GATED_KEPT,
    ),
    Op(
        "fuse-broadcast",
        two_results,
        lambda x, y: np.exp(x) / y,
        (ANY, ROW),
        ulps=4,
        checks_arguments=False,
        converts=False,
    ),
    Op(
        "fuse-sum",
        ax.fuse(lambda x, y: (mx.square(x) * y).sum(-1)),
        lambda x, y: (x * x * y).sum(-1),
        (ANY, ROW),
        ulps=4,
        min_ndim=1,
        checks_arguments=False,
        converts=False,
        portable_bits=False,
    ),
    Op(
        "max-function",
        lambda x: ax.max(x, 0, map=lambda a: mx.exp(a) + 1),
        lambda x: (np.exp(x) + 1).max(0),
        (ANY,),
        ulps=3,
        min_ndim=1,
        takes_empty=False,
    ),
    Op(
        "tree_map",
        lambda x, y: ax.tree_map(lambda a, b: (a - b, a * a * b), [y, x], [y, y])[1][1],
        lambda x, y: x * x * y,
        (ANY, POSITIVE),
        ulps=1.5,
        converts=False,
    ),
]
