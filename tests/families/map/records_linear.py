import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from arrays import FLOATS, INTEGERS
from mlx_axpby._families.map.linear import ULPS
from record import Input, Op, between, scalar

ANY = between(-4, 4)
ALL_FLOATS = (*FLOATS, mx.float64, mx.complex64)
ROW = Input(lambda rng, shape: rng.uniform(-4, 4, shape[-1:]))
COLUMN = Input(lambda rng, shape: rng.uniform(-4, 4, (*shape[:-1], 1)))


def axpby_of_numbers(name, inputs, dtypes=ALL_FLOATS):
    return Op(
        name,
        lambda x, y: ax.axpby(x, y, 0.75, -1.625),
        lambda x, y: 0.75 * x - 1.625 * y,
        inputs,
        dtypes,
        ULPS["axpby"],
        magnitude=lambda x, y: np.abs(1.625 * y) + np.abs(0.75 * x),
        plain=lambda x, y: 0.75 * x - 1.625 * y,
    )


OPS = [
    axpby_of_numbers("axpby", (ANY, ANY), (*ALL_FLOATS, mx.int8, mx.uint16, mx.int32, mx.bool_)),
    axpby_of_numbers("axpby-outer", (ROW, COLUMN)),
    axpby_of_numbers("axpby-mixed", (ANY, Input(ANY.draw, mx.bfloat16))),
    Op(
        "axpby-arrays",
        ax.axpby,
        lambda x, y, alpha, beta: alpha * x + beta * y,
        (ANY, ANY, scalar(0.5, 1), scalar(-2, -1)),
        ALL_FLOATS,
        ULPS["axpby"],
        magnitude=lambda x, y, alpha, beta: np.abs(alpha * x) + np.abs(beta * y),
    ),
    Op(
        "affine",
        lambda x: ax.affine(x, -0.375, 1.25),
        lambda x: -0.375 * x + 1.25,
        (ANY,),
        (*ALL_FLOATS, *INTEGERS, mx.bool_),
        magnitude=lambda x: np.abs(0.375 * x),
    ),
    Op(
        "affine-arrays",
        lambda x, mul, add: ax.affine(x, mul, add, dtype=mx.float32),
        lambda x, mul, add: x * mul + add,
        (ANY, scalar(0.5, 1), scalar(-2, -1)),
        FLOATS,
        ulps=ULPS["affine"],
    ),
]
