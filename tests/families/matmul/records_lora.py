import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from families.matmul.products import FLOAT_ULPS
from record import Input, Op, between

ANY = between(-2, 2)
RANK, OUTPUTS = 3, 5
BASE = Input(lambda rng, shape: ANY.draw(rng, (*shape[:-1], OUTPUTS)))
DOWN = Input(lambda rng, shape: ANY.draw(rng, (shape[-1], RANK)))
UP = Input(lambda rng, shape: ANY.draw(rng, (RANK, OUTPUTS)))


def formula(x, base, a, b):
    return base + 0.5 * (x @ a @ b)


OPS = [
    Op(
        "lora",
        lambda *arrays: ax.lora(*arrays, 0.5),
        formula,
        (ANY, BASE, DOWN, UP),
        (mx.float32, mx.bfloat16, mx.float16, mx.float64),
        ulps=FLOAT_ULPS,
        # bfloat16 is rounded three times: each matmul, and the sum.
        magnitude=lambda *arrays: 4 * formula(*map(np.abs, arrays)),
        reordered_ulps=16,
        min_ndim=1,
        fused_gradient=False,
        portable_bits=False,
    )
]
