"""The functions to measure, and the errors they are allowed."""

from dataclasses import dataclass

import mlx.core as mx
import mlx.nn as nn

import mlx_axpby as ax

DTYPES = (mx.float32, mx.float16, mx.bfloat16)
HALF_ULPS = {"value": 0.51, "gradient": 1.0}


@dataclass(frozen=True)
class Function:
    #: In this package and in reference.cpp.
    name: str
    #: The second argument, if there is one.
    parameter: float | None = None
    #: Allowed in float32. `gradient` is None for a step function.
    value: float = 2
    gradient: float | None = 8

    @property
    def label(self) -> str:
        return self.name if self.parameter is None else f"{self.name}(x, {self.parameter:g})"

    @property
    def key(self) -> str:
        """As the tests name the call. A parameter of 1 is the default."""
        return self.name if self.parameter in (None, 1) else f"{self.name}-{self.parameter:g}"

    @property
    def kinds(self) -> tuple[str, ...]:
        return ("value",) if self.gradient is None else ("value", "gradient")

    def allowed(self, kind: str, dtype: mx.Dtype) -> float:
        return getattr(self, kind) if dtype == mx.float32 else HALF_ULPS[kind]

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
    "arccos arccosh arcsin arcsinh arctan arctanh cos cosh erf exp expm1 log log10 log1p log2 "
    "rsqrt sigmoid sin sinh tanh"
)

FUNCTIONS = sorted(
    [
        *map(Function, _USUAL.split()),
        *(Function(name, value=0, gradient=None) for name in ("ceil", "floor", "round", "sign")),
        *(Function(name, value=0) for name in ("abs", "negative")),
        *(Function(name, value=0.5) for name in ("sqrt", "square")),
        Function("tan", value=3),
        Function("erfinv", value=3, gradient=64),
        *(Function("elu", alpha) for alpha in (1.0, 1.67326)),  # the second is SELU's
        # For each of its two logarithms, an exponent that magnifies the error most.
        *(Function("powf", p, value=3) for p in (-15.9, 255.0)),
    ],
    key=lambda function: function.name,
)
