"""A case for every unary op. The smooth ones are compared with Python's `math`, since MLX lacks
some and computes others in float32 even for float64 input.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import (
    SUBNORMALS,
    Case,
    Function,
    Trial,
    among,
    mostly,
    uniform,
    whole,
)

Range = tuple[float, float]
#: Takes a library with the names of `math` and `erfinv`, and a number or an array of that library.
Formula = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Smooth:
    value: Formula
    slope: Formula
    #: Where finite differences can follow it.
    gentle: Range
    #: Where the commands try it, if not there.
    wide: Range | None = None


ANY = (-4, 4)
UNIT = ((-0.9, 0.9), (-0.99, 0.99))
POSITIVE = ((0.6, 9), (0.01, 9))
HALF_ROOT_PI = math.sqrt(math.pi) / 2

#: The tests take their references from here too, with NumPy for a library.
SMOOTH = {
    "arccos": Smooth(lambda m, x: m.acos(x), lambda m, x: -1 / m.sqrt(1 - x * x), *UNIT),
    "arccosh": Smooth(
        lambda m, x: m.acosh(x), lambda m, x: 1 / m.sqrt(x * x - 1), (1.2, 9), (1.01, 9)
    ),
    "arcsin": Smooth(lambda m, x: m.asin(x), lambda m, x: 1 / m.sqrt(1 - x * x), *UNIT),
    "arcsinh": Smooth(lambda m, x: m.asinh(x), lambda m, x: 1 / m.sqrt(x * x + 1), ANY),
    "arctan": Smooth(lambda m, x: m.atan(x), lambda m, x: 1 / (1 + x * x), ANY),
    "arctanh": Smooth(lambda m, x: m.atanh(x), lambda m, x: 1 / (1 - x * x), *UNIT),
    "cos": Smooth(lambda m, x: m.cos(x), lambda m, x: -m.sin(x), ANY),
    "cosh": Smooth(lambda m, x: m.cosh(x), lambda m, x: m.sinh(x), ANY),
    "erf": Smooth(lambda m, x: m.erf(x), lambda m, x: m.exp(-x * x) / HALF_ROOT_PI, (-2, 2), ANY),
    "erfinv": Smooth(
        lambda m, x: m.erfinv(x), lambda m, x: HALF_ROOT_PI * m.exp(m.erfinv(x) ** 2), *UNIT
    ),
    "exp": Smooth(lambda m, x: m.exp(x), lambda m, x: m.exp(x), ANY),
    "expm1": Smooth(lambda m, x: m.expm1(x), lambda m, x: m.exp(x), ANY),
    "log": Smooth(lambda m, x: m.log(x), lambda m, x: 1 / x, *POSITIVE),
    "log2": Smooth(lambda m, x: m.log2(x), lambda m, x: 1 / (x * m.log(2)), *POSITIVE),
    "log10": Smooth(lambda m, x: m.log10(x), lambda m, x: 1 / (x * m.log(10)), *POSITIVE),
    "log1p": Smooth(lambda m, x: m.log1p(x), lambda m, x: 1 / (1 + x), (-0.4, 9)),
    "rsqrt": Smooth(lambda m, x: 1 / m.sqrt(x), lambda m, x: -0.5 * x**-1.5, *POSITIVE),
    "sigmoid": Smooth(
        lambda m, x: 1 / (1 + m.exp(-x)), lambda m, x: 0.25 / m.cosh(x / 2) ** 2, ANY
    ),
    "sin": Smooth(lambda m, x: m.sin(x), lambda m, x: m.cos(x), ANY),
    "sinh": Smooth(lambda m, x: m.sinh(x), lambda m, x: m.cosh(x), ANY),
    "sqrt": Smooth(lambda m, x: m.sqrt(x), lambda m, x: 0.5 / m.sqrt(x), *POSITIVE),
    "tan": Smooth(lambda m, x: m.tan(x), lambda m, x: m.cos(x) ** -2, (-1.3, 1.3), ANY),
    "tanh": Smooth(lambda m, x: m.tanh(x), lambda m, x: m.cosh(x) ** -2, (-1.3, 1.3), ANY),
}

#: Their values and gradients are exact.
STEPS = {"ceil", "conj", "conjugate", "negative", "floor", "logical_not", "round", "sign"}

#: The error allowed in float32, by op. The tests hold the ops to it too.
ULPS: dict[str, float] = defaultdict(
    lambda: 2.0,
    {"tan": 3, "erfinv": 3, "powf": 3, "sqrt": 0.5, "square": 0.5}
    | dict.fromkeys([*STEPS, "abs"], 0),
)
GRADIENT_ULPS: dict[str, float] = defaultdict(lambda: 8.0, erfinv=64)

_MATH = SimpleNamespace(
    **vars(math), erfinv=lambda x: statistics.NormalDist(0, 0.5**0.5).inv_cdf((1 + x) / 2)
)


def _by_element(formula: Formula, x: mx.array) -> mx.array:
    values: Any = x.reshape(-1).tolist()
    return mx.array([formula(_MATH, each) for each in values], mx.float64).reshape(x.shape)


def _exact(smooth: Smooth) -> Function:
    function: Any = mx.custom_function(lambda x: _by_element(smooth.value, x))
    function.vjp(lambda x, weights, _: weights * _by_element(smooth.slope, x))
    exact: Function = function
    return exact


def _case(name: str, ours: Function, plain: Function, smooth: Smooth | None = None) -> Case:
    return Case(
        name,
        ours,
        plain,
        (uniform(*(smooth.wide or smooth.gentle if smooth else ANY)),),
        ULPS[name],
        0 if name in STEPS else GRADIENT_ULPS[name],
        exact=_exact(smooth) if smooth else None,
        timed=not name.startswith("conj"),  # of real input, they move no memory
        gradient_timed=name not in STEPS,
    )


#: An op that MLX lacks is timed beside the cheapest that it has.
_NAMED = {
    name: _case(name, getattr(ax, name), getattr(mx, name, mx.negative), SMOOTH.get(name))
    for name in ax._ext._unary_ops()
}


def _variant(op: str, kind: str, **changes: Any) -> Case:
    usual: dict[str, Any] = {"trials": (Trial(), Trial(dtype=mx.bfloat16)), "gradient_ulps": None}
    return replace(_NAMED[op], name=f"{op}/{kind}", timed=False, **(usual | changes))


_NOT_FINITE = mostly(uniform(*ANY), among(math.inf, -math.inf, math.nan), 0.1)
_TINY = mostly(among(0), SUBNORMALS, 0.5)

CASES = [
    *_NAMED.values(),
    _case(
        "elu",
        ax.elu,
        lambda x: mx.where(x > 0, x, mx.expm1(x)),
        Smooth(lambda m, x: x if x > 0 else m.expm1(x), lambda m, x: m.exp(min(x, 0)), ANY),
    ),
    _case(
        "powf",
        lambda x: ax.powf(x, 1.375),
        lambda x: x**1.375,
        Smooth(lambda m, x: x**1.375, lambda m, x: 1.375 * x**0.375, *POSITIVE),
    ),
    # A compiler that had been allowed fast math would fail these.
    *(_variant(op, "not_finite", sources=(_NOT_FINITE,)) for op in ("exp", "tanh")),
    _variant("sin", "large", sources=(uniform(-1e9, 1e9),)),
    *(_variant(op, "subnormal", sources=(_TINY,)) for op in ("sign", "logical_not")),
    _variant(
        "square",
        "integers",
        sources=(whole(-99999, 99999),),
        trials=(Trial(dtype=mx.int8), Trial(dtype=mx.int64, layout="transposed")),
    ),
]
