"""One call of ours beside the same call in plain MLX, with the inputs to try them on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten

#: Takes arrays, and gives an array or any tree of them.
Function = Callable[..., Any]
Shape = tuple[int, ...]
#: Makes an input from the case's shape, its dtype and a random key.
Source = Callable[[Shape, mx.Dtype, mx.array], mx.array]

#: A half result is a float32 result rounded once.
HALF_ULPS = 0.51

#: Qwen's.
VOCABULARY = 151936

#: Limits that bring the kernels with 64-bit offsets, and grids of several rows.
WIDE = {"max_offset_32": 0, "max_grid_width": 2}


def uniform(low: float, high: float) -> Source:
    return lambda shape, dtype, key: mx.random.uniform(low, high, shape, key=key).astype(dtype)


def whole(low: int, high: int) -> Source:
    """Integers in any dtype, whose sums are exact in any order."""
    return lambda shape, dtype, key: mx.random.randint(low, high, shape, key=key).astype(dtype)


def reshaped(source: Source, shape_of: Callable[[Shape], Shape]) -> Source:
    return lambda shape, dtype, key: source(shape_of(shape), dtype, key)


def mostly(usual: Source, rare: Source, share: float) -> Source:
    """`share` of the elements come from `rare`."""

    def source(shape: Shape, dtype: mx.Dtype, key: mx.array) -> mx.array:
        first, second, third = mx.random.split(key, 3)
        chosen = mx.random.bernoulli(share, shape, key=first)
        return mx.where(chosen, rare(shape, dtype, second), usual(shape, dtype, third))

    return source


def among(*values: float) -> Source:
    def source(shape: Shape, dtype: mx.Dtype, key: mx.array) -> mx.array:
        return mx.array(values).astype(dtype)[mx.random.randint(0, len(values), shape, key=key)]

    return source


#: In float32 and bfloat16. A GPU may take them for 0 in arithmetic, but not in a test of truth.
SUBNORMALS = among(2.0**-130, -(2.0**-130))


@dataclass(frozen=True)
class Trial:
    """One run of a case in `check`."""

    #: By default it is odd and longer than a tile, for both the full and the ragged paths.
    shape: Shape = (75, 134)
    dtype: mx.Dtype = mx.float32
    #: One of `LAYOUTS`.
    layout: str = "contiguous"
    #: Thresholds (AX_LIMIT in the C++) to lower, so that small arrays get the plans of large ones.
    limits: Mapping[str, int] = field(default_factory=dict)


#: "sliced" starts one element into its buffer. "wrapped" is Python's memory, from one element past
#: an aligned address, which mx.asarray takes without a copy on a Mac.
LAYOUTS = ("contiguous", "transposed", "reversed", "sliced", "wrapped")

#: Enough for a case whose kernels differ from another's only in their arithmetic.
EACH_DTYPE = (
    Trial(),
    Trial(dtype=mx.float16, layout="reversed"),
    Trial(dtype=mx.bfloat16, layout="transposed"),
)

#: With rows of whole vectors. How memory is read depends on nothing of a dtype but its width.
EACH_LAYOUT = tuple(
    Trial((68, 72), dtype, layout) for layout in LAYOUTS for dtype in (mx.float32, mx.bfloat16)
)


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    ours: Function
    plain: Function
    sources: tuple[Source, ...]
    #: The error allowed in float32.
    ulps: float
    #: The same for the gradient of every float input; None if the call has no gradient.
    gradient_ulps: float | None
    #: The result from float64 inputs, if `plain` cannot give it. It must not call this package.
    exact: Function | None = None
    #: An output's errors count in ULPs of the largest of it, since its terms may cancel.
    output_cancels: bool = False
    #: The same for a gradient.
    gradient_cancels: bool = False
    #: The error allowed in a gradient of a half type.
    half_gradient_ulps: float = 1
    #: What `check` runs. Those of a family must reach each of its entry points and plans.
    trials: tuple[Trial, ...] = EACH_DTYPE

    #: Whether `bench` times it, and the gradient of its first input too.
    timed: bool = True
    gradient_timed: bool = False
    #: The length of the last axis when timing. None makes the shape square.
    columns: int | None = None
    #: The bytes that must move, from the inputs and the result, if not all of each once.
    traffic: Callable[[list[mx.array], Any], int] | None = None
    #: Our backward pass cannot run without the forward pass, so peers are timed with theirs too.
    times_forward: bool = False
    #: For a backward pass, the case that it differentiates. The cotangent is its last input.
    forward: "Case | None" = None

    def timed_passes(self) -> list["Case"]:
        if not (self.timed and self.gradient_timed):
            return [self] if self.timed else []
        backward = replace(
            self,
            name=f"{self.name}.grad",
            ours=_gradient(self.ours),
            plain=_gradient(self.plain),
            forward=self,
        )
        return [self, backward]

    def shape(self, elements: int) -> Shape:
        columns = min(self.columns or 1 << (elements.bit_length() - 1) // 2, elements)
        return (elements // columns, columns)

    def inputs(self, shape: Shape, dtype: mx.Dtype, transposed: bool = False) -> list[mx.array]:
        """Each has its place for a seed. With ``transposed``, the first is a transposed view."""
        arrays = [source(shape, dtype, mx.random.key(i)) for i, source in enumerate(self.sources)]
        if transposed:
            arrays[0] = self.sources[0](shape[::-1], dtype, mx.random.key(0)).T
        if self.forward:
            arrays.append(cotangent(self.forward.ours(*arrays), len(arrays)))
        mx.eval(arrays)
        return arrays

    def bytes_moved(self, inputs: list[mx.array]) -> int:
        result = self.ours(*inputs)
        if self.traffic:
            return self.traffic(inputs, result)
        return sum(a.nbytes for a in [*inputs, *leaves(result)])


def cotangent(result: mx.array, seed: int) -> mx.array:
    return uniform(0.5, 2)(result.shape, result.dtype, mx.random.key(seed))


def leaves(tree: Any) -> list[mx.array]:
    named: Any = tree_flatten(tree)
    return [leaf for _, leaf in named]


def dtype_name(dtype: mx.Dtype) -> str:
    return str(dtype).rpartition(".")[2]


def _gradient(function: Function) -> Function:
    def gradient(first: mx.array, *others: mx.array) -> mx.array:
        *fixed, weights = others

        def of_first(a: mx.array) -> mx.array:
            result: mx.array = function(a, *fixed)
            return result.astype(weights.dtype)

        return mx.vjp(of_first, [first], [weights])[1][0]

    return gradient
