"""The update of one leaf. Every array here is float32, or float64 for such a parameter."""

from collections.abc import Sequence

import mlx.core as mx
from mlx.optimizers import optimizers as theirs

from mlx_axpby._ext import axpby
from mlx_axpby._fuse import fuse
from mlx_axpby.optimizers._base import FusedOptimizer, Rule

Arrays = tuple[mx.array, ...]


def _average(old: mx.array, new: mx.array, beta: float) -> mx.array:
    return axpby(old, new, beta, 1 - beta)


class Adam(FusedOptimizer, theirs.Adam):
    """``mlx.optimizers.Adam``, with the keywords of ``Options``.

    >>> adam = ax.optimizers.Adam(0.5, bias_correction=True, max_norm=1.0)
    >>> adam.apply_gradients({"w": mx.array([30.0, -40.0])}, {"w": mx.ones(2, mx.bfloat16)})
    {'w': array([0.5, 1.5], dtype=bfloat16)}
    >>> adam.grad_norm
    array(50, dtype=float32)
    """

    MOMENTS = ("m", "v")

    def rule(self, rate: mx.array, step: mx.array) -> Rule:
        b1, b2 = self.betas
        size, unbias, decay = rate, None, self._decay()
        if self.bias_correction:
            size, unbias = fuse(lambda r, t: (r / (1 - b1**t), mx.rsqrt(1 - b2**t)))(
                rate, step.astype(rate.dtype)
            )

        def update(p: mx.array, g: mx.array, m: mx.array, v: mx.array) -> Arrays:
            m, v = _average(m, g, b1), _average(v, g * g, b2)
            root = mx.sqrt(v) if unbias is None else mx.sqrt(v) * unbias
            return axpby(m / (root + self.eps), p, -size, 1 - rate * decay), m, v

        return update

    def _decay(self) -> float:
        return 0


class AdamW(Adam, theirs.AdamW):
    """``mlx.optimizers.AdamW``, with the keywords of ``Options``."""

    def _decay(self) -> float:
        return self.weight_decay


class SGD(FusedOptimizer, theirs.SGD):
    """``mlx.optimizers.SGD``, with the keywords of ``Options``."""

    MOMENTS = ("v",)

    def moments_in_use(self) -> Sequence[str]:
        return self.MOMENTS if self.momentum > 0 else ()

    def rule(self, rate: mx.array, step: mx.array) -> Rule:
        def update(p: mx.array, g: mx.array, v: mx.array | None = None) -> Arrays:
            if self.weight_decay != 0:
                g = g + self.weight_decay * p
            if v is None:
                return (p - rate * g,)
            v = axpby(v, g, self.momentum, 1 - max(self.dampening, 0))
            return p - rate * (g + self.momentum * v if self.nesterov else v), v

        return update


class Lion(FusedOptimizer, theirs.Lion):
    """``mlx.optimizers.Lion``, with the keywords of ``Options``."""

    MOMENTS = ("m",)

    def rule(self, rate: mx.array, step: mx.array) -> Rule:
        b1, b2 = self.betas

        def update(p: mx.array, g: mx.array, m: mx.array) -> Arrays:
            kept = 1 - rate * max(self.weight_decay, 0)
            return axpby(mx.sign(_average(m, g, b1)), p, -rate, kept), _average(m, g, b2)

        return update
