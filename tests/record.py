"""What the generic suites need to know about an op."""

from collections.abc import Callable
from dataclasses import dataclass

import mlx.core as mx
import numpy as np

from arrays import FLOATS, HALVES, assert_ulps, from_numpy, is_inexact, to_numpy
from mlx_axpby._families._case import HALF_ULPS
from subnormals import SMALLEST_KEPT, allowing_for_flushed_inputs


@dataclass(frozen=True)
class Input:
    #: Takes a NumPy generator and the shape under test, and gives values of any shape.
    draw: Callable
    #: None for the dtype under test.
    dtype: mx.Dtype | None = None

    def make(self, rng, shape, dtype):
        dtype = dtype if self.dtype is None else self.dtype
        values = self.draw(rng, shape)
        if dtype == mx.complex64:
            values = values + 1j * self.draw(rng, shape)
        elif dtype == mx.bool_:
            values = rng.random(np.shape(values)) < 0.5
        elif not is_inexact(dtype):
            values = np.rint(values).astype(np.int64)
        return from_numpy(values, dtype)


def between(low, high):
    return Input(lambda rng, shape: rng.uniform(low, high, shape))


def scalar(low, high):
    return Input(lambda rng, _: rng.uniform(low, high), mx.float32)


@dataclass(frozen=True)
class Op:
    """One call, with every argument that is not an array fixed."""

    #: The function's name, then optionally a dash and a variant.
    name: str
    call: Callable
    #: The same call on the NumPy arrays that `to_numpy` gives.
    reference: Callable
    #: Ranges where the op is smooth and well conditioned. Its own tests cover the rest.
    inputs: tuple[Input, ...]
    dtypes: tuple[mx.Dtype, ...] = (*FLOATS, mx.float64)
    #: Allowed in float32.
    ulps: float = 1
    #: From the same arrays as `reference`: the size of the terms, for a result that may cancel.
    magnitude: Callable | None = None
    #: Between two gradients whose sums differ only in their order.
    reordered_ulps: float = 4
    #: MLX's version, whose shape and dtype the result must have.
    plain: Callable | None = None
    min_ndim: int = 0
    takes_empty: bool = True
    #: Whether it can be compiled shapeless.
    follows_shapes: bool = True
    #: Whether NumPy input is converted. The leaves of a tree must be arrays already.
    converts: bool = True
    #: Whether what is no array is refused. A fused function hands it on.
    checks_arguments: bool = True
    differentiable: bool = True
    #: Whether an input's gradient comes from one kernel, and so is rounded once.
    fused_gradient: bool = True
    #: The same bits on every instruction set and back end.
    portable_bits: bool = True
    #: Where subnormals are flushed, a result below this may be lost with one between two steps.
    smallest_kept: float = SMALLEST_KEPT
    #: The same bits on every run on a GPU too.
    repeatable_on_gpu: bool = True
    #: Whether it rounds at random, which the fuzzers' finite differences cannot follow.
    is_noisy: bool = False

    def takes(self, shape):
        return len(shape) >= self.min_ndim and (self.takes_empty or 0 not in shape)

    def sample(self, shape, dtype=mx.float32, seed=0):
        rng = np.random.default_rng(seed)
        return [source.make(rng, shape, dtype) for source in self.inputs]

    def allowed(self, dtype):
        if dtype == mx.float64:
            return 2 * self.ulps  # the reference is no more precise than the result
        return 4 if dtype == mx.complex64 else HALF_ULPS if dtype in HALVES else self.ulps

    def check(self, inputs):
        """Compares the result for these inputs with the reference, and returns it."""
        result = self.call(*inputs)
        values = [to_numpy(a) for a in inputs]
        with np.errstate(all="ignore"):
            expected = allowing_for_flushed_inputs(to_numpy(result), self.reference, *values)
            magnitude = self.magnitude and self.magnitude(*values)
        assert_ulps(result, expected, self.allowed(result.dtype), magnitude, values)
        return result
