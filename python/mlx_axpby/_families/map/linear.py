import mlx_axpby as ax
from mlx_axpby._families._case import Case, uniform

CASES = [
    Case(
        "axpby",
        lambda x, y: ax.axpby(x, y, 0.75, -1.5),
        lambda x, y: 0.75 * x - 1.5 * y,
        (uniform(0, 4), uniform(-4, 0)),
        ulps=1,
    ),
    Case(
        "affine",
        lambda x: ax.affine(x, 0.75, 1.5),
        lambda x: 0.75 * x + 1.5,
        (uniform(0, 4),),
        ulps=0.5,
    ),
]
