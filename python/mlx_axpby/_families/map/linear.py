import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import (
    EACH_DTYPE,
    EACH_LAYOUT,
    WIDE,
    Case,
    Trial,
    reshaped,
    uniform,
)

#: The error allowed in float32, by op. The tests hold the ops to it too.
ULPS = {"axpby": 1, "affine": 0.5}

#: The gradient of a broadcast operand is a sum.
SUMMED_ULPS = 4

POSITIVE, NEGATIVE = uniform(0, 4), uniform(-4, 0)


def _pairs(a: mx.array) -> mx.array:
    return a.view(mx.complex64)


CASES = [
    Case(
        "axpby",
        lambda x, y: ax.axpby(x, y, 0.75, -1.5),
        lambda x, y: 0.75 * x - 1.5 * y,
        (POSITIVE, NEGATIVE),
        ULPS["axpby"],
        gradient_ulps=0.5,
        trials=(
            *EACH_DTYPE,
            *EACH_LAYOUT,
            Trial(layout="reversed", limits=WIDE),
            Trial(layout="transposed", limits=WIDE),
        ),
    ),
    Case(
        "axpby/broadcast",
        ax.axpby,
        lambda x, y, alpha, beta: alpha * x + beta * y,
        (
            POSITIVE,
            reshaped(POSITIVE, lambda shape: shape[-1:]),
            reshaped(POSITIVE, lambda shape: ()),
            reshaped(POSITIVE, lambda shape: ()),
        ),
        ULPS["axpby"],
        SUMMED_ULPS,
        trials=(Trial(), Trial((68, 72), mx.bfloat16), Trial(layout="transposed")),
        timed=False,
    ),
    Case(
        "axpby/complex",
        lambda x, y: ax.axpby(_pairs(x), _pairs(y), 0.75, -1.5).view(mx.float32),
        lambda x, y: 0.75 * x - 1.5 * y,
        (POSITIVE, NEGATIVE),
        ULPS["axpby"],
        gradient_ulps=None,  # mx.view has none
        trials=(Trial(),),
        timed=False,
    ),
    Case(
        "affine",
        lambda x: ax.affine(x, 0.75, 1.5),
        lambda x: 0.75 * x + 1.5,
        (POSITIVE,),
        ULPS["affine"],
        gradient_ulps=0.5,
    ),
]
