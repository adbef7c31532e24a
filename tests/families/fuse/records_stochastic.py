import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from record import Input, Op

KEY = mx.random.key(7)
mx.eval(KEY)
#: Either neighbour is within a spacing, where rounding to the nearest is within half of one.
#: test_stochastic_round.py has the distribution, and the gradient, which is that of a cast.
OPS = [
    Op(
        f"stochastic_round-{name}",
        lambda x, dtype=dtype: ax.stochastic_round(x, dtype, key=KEY),
        lambda x: x,
        (Input(lambda rng, shape: rng.uniform(-4, 4, shape)),),
        (mx.float32,),
        magnitude=lambda x: 2 * np.abs(x),
        plain=lambda x, dtype=dtype: x.astype(dtype),
        differentiable=False,
        is_noisy=True,
    )
    for name, dtype in [("bfloat16", mx.bfloat16), ("float16", mx.float16)]
]
