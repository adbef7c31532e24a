"""Clipping, and the skipping of steps that are not finite, for any optimizer and in MLX's ops."""

from typing import Any

import mlx.core as mx
from mlx.optimizers.optimizers import Optimizer
from mlx.utils import tree_flatten, tree_map

from mlx_axpby.optimizers._base import NORM_FLOOR


class Guarded(Optimizer):
    """One of MLX's optimizers, as ours are with `skip_nonfinite`. Its state has their keys."""

    def __init__(self, inner: Optimizer, max_norm: float | None) -> None:
        self.inner, self.max_norm = inner, max_norm
        self._state = inner.state
        self._state.update(grad_norm=mx.array(0.0), skipped=mx.array(0, mx.uint32))

    @property
    def skipped(self) -> Any:
        return self._state["skipped"]

    def init(self, parameters: Any) -> None:
        self.inner.init(tree_map(lambda p: p.astype(_working_dtype(p)), parameters))

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        named: Any = tree_flatten(gradients)
        squares = (mx.square(g.astype(mx.float32)).sum() for _, g in named)
        norm = mx.sqrt(sum(squares, mx.array(0.0)))
        if self.max_norm is not None:
            scale = mx.minimum(float(self.max_norm) / (norm + NORM_FLOOR), 1)
            gradients = tree_map(lambda g: g * scale, gradients)
        # A wider gradient would widen the parameter. In float16, Adam's eps and the squares of its
        # gradients would vanish, so that is computed in float32.
        wide = tree_map(lambda _, p: p.astype(_working_dtype(p)), gradients, parameters)
        gradients = tree_map(lambda g, p: g.astype(p.dtype), gradients, wide)

        def unless_skipped(new: mx.array, old: mx.array) -> mx.array:
            return mx.where(norm < mx.inf, new, old)

        self.init(wide)
        before = tree_map(lambda a: a, self._state)
        updated = self.inner.apply_gradients(gradients, wide)
        self._state.update(tree_map(unless_skipped, self._state, before))
        self._state.update(grad_norm=norm, skipped=self.skipped + ~(norm < mx.inf))
        return tree_map(lambda a, p: unless_skipped(a.astype(p.dtype), p), updated, parameters)


def _working_dtype(parameter: mx.array) -> mx.Dtype:
    return mx.float32 if parameter.dtype == mx.float16 else parameter.dtype
