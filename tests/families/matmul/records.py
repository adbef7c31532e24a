import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from families.matmul.formats import Format
from families.matmul.products import FLOAT_ULPS
from record import Input, Op, between

ANY = between(-2, 2)
RIGHT = Input(lambda rng, shape: ANY.draw(rng, (shape[-1], 5)))
#: The first batch axis is broadcast, so that the gradient is summed over it.
BATCHED = Input(lambda rng, shape: ANY.draw(rng, (*shape[1:-2], shape[-1], 3)))
BIAS = Input(lambda rng, shape: ANY.draw(rng, 5))

FORMAT = Format("affine", 3, 32)
WORDS = np.array(FORMAT.tables(np.random.default_rng(0), (8, 64))[0])
ROWS = Input(lambda rng, shape: ANY.draw(rng, (*shape[:-1], 64)))
TABLE = Input(lambda rng, shape: rng.uniform(-0.25, 0.25, (8, 2)))

#: The library, or MLX, chooses the order of the sums.
SUMS = {"ulps": FLOAT_ULPS, "min_ndim": 1, "portable_bits": False, "reordered_ulps": 16}

OPS = [
    Op(
        "matmul",
        ax.matmul,
        np.matmul,
        (ANY, RIGHT),
        magnitude=lambda a, b: np.abs(a) @ np.abs(b),
        plain=mx.matmul,
        **SUMS,
    ),
    Op(
        "matmul-batched",
        ax.matmul,
        np.matmul,
        (ANY, BATCHED),
        magnitude=lambda a, b: np.abs(a) @ np.abs(b),
        **SUMS,
    ),
    Op(
        "addmm",
        lambda a, b, c: ax.addmm(c, a, b, 0.5, -2),
        lambda a, b, c: 0.5 * (a @ b) - 2 * c,
        (ANY, RIGHT, BIAS),
        magnitude=lambda a, b, c: 0.5 * (np.abs(a) @ np.abs(b)) + 2 * np.abs(c),
        plain=lambda a, b, c: mx.addmm(c, a, b),
        **SUMS,
    ),
    Op(
        "quantized_matmul",
        lambda x, *tables: ax.quantized_matmul(x, WORDS, *tables, **vars(FORMAT)),
        lambda x, *tables: x @ FORMAT.dequantize(WORDS, *tables).T,
        (ROWS, TABLE, TABLE),
        (mx.float32, mx.bfloat16, mx.float16),
        # Twice the terms: a GPU rounds the weight to a half type too, as mx.dequantize does.
        magnitude=lambda x, *t: 2 * np.abs(x) @ FORMAT.dequantize(WORDS, *map(np.abs, t)).T,
        fused_gradient=False,
        **SUMS,
    ),
]
