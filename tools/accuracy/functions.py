"""The functions to measure, and the errors they are allowed."""

from dataclasses import dataclass

import mlx.core as mx
import mlx.nn as nn

import mlx_axpby as ax
from mlx_axpby._families._case import HALF_ULPS
from mlx_axpby._families.map.unary import GRADIENT_ULPS, ULPS

DTYPES = (mx.float32, mx.float16, mx.bfloat16)
STEPS = ("ceil", "floor", "round", "sign")


@dataclass(frozen=True)
class Function:
    #: In this package and in reference.cpp.
    name: str
    #: The second argument, if there is one.
    parameter: float | None = None

    @property
    def label(self) -> str:
        return self.name if self.parameter is None else f"{self.name}(x, {self.parameter:g})"

    @property
    def key(self) -> str:
        """As the tests name the call. A parameter of 1 is the default."""
        return self.name if self.parameter in (None, 1) else f"{self.name}-{self.parameter:g}"

    @property
    def kinds(self) -> tuple[str, ...]:
        return ("value",) if self.name in STEPS else ("value", "gradient")

    def allowed(self, kind: str, dtype: mx.Dtype) -> float:
        if dtype != mx.float32:
            return HALF_ULPS if kind == "value" else 1
        return (ULPS if kind == "value" else GRADIENT_ULPS)[self.name]

    def evaluate(self, x: mx.array, kind: str, plain: bool) -> mx.array:
        """Ours, or MLX's if `plain`."""
        if plain:
            op = {"elu": nn.elu, "powf": mx.power}.get(self.name) or getattr(mx, self.name)
        else:
            op = getattr(ax, self.name)
        extra = () if self.parameter is None else (self.parameter,)
        if kind == "value":
            return op(x, *extra)
        return mx.vjp(lambda a: op(a, *extra), [x], [mx.ones_like(x)])[1][0]


_USUAL = (
    "abs arccos arccosh arcsin arcsinh arctan arctanh cos cosh erf erfinv exp expm1 log log10 "
    "log1p log2 negative rsqrt sigmoid sin sinh sqrt square tan tanh"
)

FUNCTIONS = sorted(
    [
        *map(Function, [*_USUAL.split(), *STEPS]),
        *(Function("elu", alpha) for alpha in (1.0, 1.67326)),  # the second is SELU's
        # For each of its two logarithms, an exponent that magnifies the error most.
        *(Function("powf", p) for p in (-15.9, 255.0)),
    ],
    key=lambda function: function.name,
)
