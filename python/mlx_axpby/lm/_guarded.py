"""Clipping, and the skipping of steps that are not finite, for any optimizer and in MLX's ops."""

from typing import Any

import mlx.core as mx
from mlx.optimizers.optimizers import Optimizer
from mlx.utils import tree_flatten, tree_map

from mlx_axpby.optimizers._base import NORM_FLOOR
from mlx_axpby.optimizers._options import Options


class Guarded(Optimizer):
    """One of MLX's optimizers with the `max_norm` and `skip_nonfinite` that ours have built in."""

    def __init__(self, inner: Optimizer, options: Options) -> None:
        self.inner, self.options = inner, options
        self._state = {"inner": inner.state, "skipped": mx.array(0, mx.uint32)}

    @property
    def learning_rate(self) -> Any:
        return self.inner.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float | mx.array) -> None:
        self.inner.learning_rate = rate

    @property
    def step(self) -> Any:
        return self.inner.step

    @property
    def skipped(self) -> Any:
        return self._state["skipped"]

    def init(self, parameters: Any) -> None:
        self.inner.init(parameters)

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        named: Any = tree_flatten(gradients)
        norm = mx.sqrt(
            sum((mx.square(g.astype(mx.float32)).sum() for _, g in named), mx.array(0.0))
        )
        if self.options.max_norm is not None:
            scale = mx.minimum(float(self.options.max_norm) / (norm + NORM_FLOOR), 1)
            gradients = tree_map(lambda g: (g * scale).astype(g.dtype), gradients)
        if not self.options.skip_nonfinite:
            return self.inner.apply_gradients(gradients, parameters)

        def unless_skipped(new: mx.array, old: mx.array) -> mx.array:
            return mx.where(norm < mx.inf, new, old)

        self.inner.init(gradients)
        before = tree_map(lambda a: a, self.inner.state)
        updated = self.inner.apply_gradients(gradients, parameters)
        self.inner.state.update(tree_map(unless_skipped, self.inner.state, before))
        self._state["skipped"] = self.skipped + ~(norm < mx.inf)
        return tree_map(unless_skipped, updated, parameters)
