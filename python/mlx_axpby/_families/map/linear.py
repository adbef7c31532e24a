import mlx_axpby as ax
from mlx_axpby._families._case import Case, uniform

#: The error allowed in float32, by op. The tests hold the ops to it too.
ULPS = {"axpby": 1, "affine": 0.5}

CASES = [
    Case(
        "axpby",
        lambda x, y: ax.axpby(x, y, 0.75, -1.5),
        lambda x, y: 0.75 * x - 1.5 * y,
        (uniform(0, 4), uniform(-4, 0)),
        ulps=ULPS["axpby"],
    ),
    Case(
        "affine",
        lambda x: ax.affine(x, 0.75, 1.5),
        lambda x: 0.75 * x + 1.5,
        (uniform(0, 4),),
        ulps=ULPS["affine"],
    ),
]
