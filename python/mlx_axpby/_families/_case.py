"""One call of ours beside the same call in plain MLX, with the inputs to try them on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import mlx.core as mx

Function = Callable[..., mx.array]
Shape = tuple[int, ...]
#: Makes an input from the case's shape, its dtype and a random key.
Source = Callable[[Shape, mx.Dtype, mx.array], mx.array]

#: A half result is a float32 result rounded once. A gradient may be a whole ULP off.
HALF_ULPS = 0.51


def uniform(low: float, high: float) -> Source:
    return lambda shape, dtype, key: mx.random.uniform(low, high, shape, key=key).astype(dtype)


@dataclass(frozen=True)
class Case:
    name: str
    ours: Function
    plain: Function
    sources: tuple[Source, ...]
    #: The error allowed in float32.
    ulps: float
    #: The same for the gradient of the first input; None if that is not to be run.
    gradient_ulps: float | None = None
    #: The result from float64 inputs, if `plain` is not accurate enough in float64.
    exact: Function | None = None
    #: Errors count in ULPs of the largest result, not of each: for results that may cancel.
    cancels: bool = False
    #: The length of the last axis when timing. None makes the shape square.
    columns: int | None = None
    #: The bytes that must move, from the inputs and the result, if not all of each once.
    traffic: Callable[[list[mx.array], mx.array], int] | None = None
    #: If not, it is checked but not timed.
    moves_memory: bool = True
    #: Our backward pass cannot run without the forward pass, so peers are timed with theirs too.
    times_forward: bool = False
    #: For a backward pass, the case that it differentiates. The cotangent is its last input.
    forward: "Case | None" = None

    def backward(self) -> list["Case"]:
        if self.gradient_ulps is None:
            return []
        backward = replace(
            self,
            name=f"{self.name}.grad",
            ours=_gradient(self.ours),
            plain=_gradient(self.plain),
            exact=_gradient(self.exact or self.plain),
            ulps=self.gradient_ulps,
            gradient_ulps=None,
            forward=self,
        )
        return [backward]

    def shape(self, elements: int) -> Shape:
        columns = min(self.columns or 1 << (elements.bit_length() - 1) // 2, elements)
        return (elements // columns, columns)

    def inputs(self, shape: Shape, dtype: mx.Dtype, transposed: bool = False) -> list[mx.array]:
        """Seeded inputs. With ``transposed``, the first is a transposed view."""
        arrays = [source(shape, dtype, mx.random.key(i)) for i, source in enumerate(self.sources)]
        if transposed:
            arrays[0] = self.sources[0](shape[::-1], dtype, mx.random.key(0)).T
        if self.forward:
            result = self.forward.ours(*arrays)
            arrays.append(uniform(0.5, 2)(result.shape, result.dtype, mx.random.key(len(arrays))))
        mx.eval(arrays)
        return arrays

    def bytes_moved(self, inputs: list[mx.array]) -> int:
        result = self.ours(*inputs)
        if self.traffic:
            return self.traffic(inputs, result)
        return sum(a.nbytes for a in inputs) + result.nbytes

    def error(self, inputs: list[mx.array]) -> tuple[float, float]:
        """Our largest error against float64 on the CPU, and the largest allowed, in ULPs."""
        result = self.ours(*inputs)
        with mx.stream(mx.cpu):
            wide = [a.astype(mx.float64) if _is_float(a) else a for a in inputs]
            expected = (self.exact or self.plain)(*wide)
            if not _is_float(result):
                return (0 if mx.array_equal(result, expected) else math.inf), 0
            half_ulps = 1 if self.forward else HALF_ULPS
            allowed = self.ulps if result.dtype == mx.float32 else half_ulps
            return _worst_ulps(result, expected, self.cancels), allowed


def dtype_name(dtype: mx.Dtype) -> str:
    return str(dtype).rpartition(".")[2]


def _is_float(a: mx.array) -> bool:
    return mx.issubdtype(a.dtype, mx.floating)


def _gradient(function: Function) -> Function:
    def gradient(first: mx.array, *others: mx.array) -> mx.array:
        *fixed, cotangent = others

        def of_first(a: mx.array) -> mx.array:
            return function(a, *fixed).astype(cotangent.dtype)

        return mx.vjp(of_first, [first], [cotangent])[1][0]

    return gradient


def _worst_ulps(result: mx.array, expected: mx.array, cancels: bool) -> float:
    limits = mx.finfo(result.dtype)
    wide = result.astype(mx.float64)
    size = mx.abs(expected).max() if cancels else mx.abs(expected)
    size = mx.maximum(size, float(limits.smallest_normal))
    binade = (size.view(mx.int64) >> 52 << 52).view(mx.float64)
    error = mx.abs(wide - expected) / binade / float(limits.eps)
    agree = (result == expected.astype(result.dtype)) & mx.isinf(result)
    agree |= mx.isnan(wide) & mx.isnan(expected)
    return float(mx.where(agree, 0, mx.where(mx.isnan(error), math.inf, error)).max())
