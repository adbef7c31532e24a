"""A case for every unary op. MLX computes some in float32 even for float64 input, so the reference
is our float64 path, which is the C library's and shares nothing with the float32 kernels.
"""

from collections import defaultdict

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import Case, Function, uniform

#: Inputs are drawn from -4 to 4, but for these.
RANGES = {
    **dict.fromkeys(["arccos", "arcsin", "arctanh", "erfinv"], (-0.99, 0.99)),
    **dict.fromkeys(["log", "log2", "log10", "log1p", "rsqrt", "sqrt", "powf"], (0.01, 9)),
    "arccosh": (1.01, 9),
}
WITHOUT_GRADIENT = {"ceil", "conj", "negative", "floor", "logical_not", "round", "sign"}

#: The error allowed in float32, by op. The tests hold the ops to it too.
ULPS: dict[str, float] = defaultdict(
    lambda: 2.0,
    {"tan": 3, "erfinv": 3, "powf": 3, "sqrt": 0.5, "square": 0.5}
    | dict.fromkeys([*WITHOUT_GRADIENT, "conjugate", "abs"], 0),
)
GRADIENT_ULPS: dict[str, float] = defaultdict(lambda: 8.0, erfinv=64)


def _case(name: str, ours: Function, plain: Function) -> Case:
    return Case(
        name,
        ours,
        plain,
        (uniform(*RANGES.get(name, (-4, 4))),),
        ulps=ULPS[name],
        gradient_ulps=None if name in WITHOUT_GRADIENT else GRADIENT_ULPS[name],
        exact=ours,
        moves_memory=name != "conj",
    )


def _plain(name: str) -> Function:
    """An op that MLX lacks is timed beside the cheapest that it has."""
    plain: Function = getattr(mx, name, mx.negative)
    return plain


CASES = [
    *(
        _case(name, getattr(ax, name), _plain(name))
        for name in ax._ext._unary_ops()
        if name != "conjugate"
    ),
    _case("elu", ax.elu, lambda x: mx.where(x > 0, x, mx.expm1(x))),
    _case("powf", lambda x: ax.powf(x, 1.375), lambda x: x**1.375),
]
