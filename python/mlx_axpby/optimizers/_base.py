"""What the optimizers share: all but the arithmetic on one leaf."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from numbers import Real
from typing import Any

import mlx.core as mx
from mlx.optimizers.optimizers import Optimizer
from mlx.utils import tree_map as map_in_python

from mlx_axpby._arguments import wrong_type
from mlx_axpby._ext import _round_stochastically, global_norm, tree_map
from mlx_axpby._fuse import fuse
from mlx_axpby._stochastic import HALVES
from mlx_axpby.optimizers import _leaves
from mlx_axpby.optimizers._leaves import Leaf
from mlx_axpby.optimizers._options import take_options

#: From a parameter, its gradient and its moments: the new parameter and moments.
Rule = Callable[..., tuple[mx.array, ...]]

#: The attributes of MLX's optimizers that a rule reads.
SETTINGS = ("betas", "eps", "weight_decay", "momentum", "dampening")
#: Added to the norm that gradients are divided by, as MLX does.
NORM_FLOOR = 1e-6
#: Spreads steps over a word of the key: the fraction of the square root of 97, made odd.
STEP_FACTOR = 0xD94EBEB1


class FusedOptimizer(Optimizer):
    """It goes before one of MLX's among the bases of a class, which gives `rule`."""

    #: The keys of a leaf's state.
    MOMENTS: tuple[str, ...]

    def __init__(self, *args: Any, **keywords: Any) -> None:
        self.options = take_options(type(self).__name__, keywords)
        super().__init__(*args, **keywords)  # type: ignore[no-untyped-call]
        self._add_counters()

    def __setattr__(self, name: str, value: Any) -> None:
        """A NumPy scalar in a formula would try to make a NumPy array of the array beside it."""
        super().__setattr__(name, _with_python_numbers(value) if name in SETTINGS else value)

    def __init_subclass__(cls) -> None:
        if "apply_single" in vars(cls):
            raise TypeError(f"[{cls.__name__}] apply_single would never be called. Override rule.")

    def rule(self, rate: mx.array, step: mx.array) -> Rule:
        """The arithmetic of one step, which counts from 1. It is fused, and gets no half type."""
        raise NotImplementedError

    def moments_in_use(self) -> Sequence[str]:
        """Those that `rule` takes."""
        return self.MOMENTS

    @property
    def state(self) -> dict[str, Any]:
        """Assigning fills the same dict, so that a step which has captured it sees the change."""
        return self._state

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        if not (isinstance(state, dict) and isinstance(state.get("step"), mx.array)):
            raise ValueError(
                f"[{type(self).__name__}] state must be a dict with an array for step."
            )
        loaded = {"learning_rate": self.learning_rate} | map_in_python(lambda a: a, state)
        self._state.clear()
        self._state.update(loaded)
        self._add_counters()

    @property
    def grad_norm(self) -> mx.array | None:
        """The last norm before clipping. None without `max_norm` and `skip_nonfinite`."""
        return self._state.get("grad_norm") if self._takes_norm() else None

    @property
    def skipped(self) -> mx.array:
        """How many steps have been skipped."""
        return self._state.get("skipped", mx.array(0, mx.uint32))

    def init(self, parameters: Any) -> None:
        """Gives each parameter that has no state its own."""
        leaves = list(_leaves.pair(parameters, parameters, self._state))
        states = [dict(leaf.state) for leaf in leaves]
        for leaf, state in zip(leaves, states, strict=True):
            if not state:
                self.init_single(leaf.parameter, state)
        self._store(parameters, leaves, states)

    def init_single(self, parameter: mx.array, state: dict[str, Any]) -> None:
        dtype = self._moment_dtype(parameter.dtype, parameter.dtype)
        state.update({name: mx.zeros(parameter.shape, dtype) for name in self.MOMENTS})

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        """The new parameters, for those that have gradients. An error changes nothing."""
        leaves = self._checked_leaves(gradients, parameters)
        scalars, scale = self._next_scalars([leaf.gradient for leaf in leaves])
        rate = scalars["learning_rate"]
        rate = rate if rate.dtype == mx.float64 else rate.astype(mx.float32)
        step = self.step + 1
        word = (step.astype(mx.uint32) * mx.array(STEP_FACTOR, mx.uint32) >> 8).astype(mx.float32)
        update = partial(self._update_leaf, self.rule(rate, step), scale, word)
        names = self.moments_in_use()
        rows = [
            (p, g, _salt(int(self.options.seed), path), *(state[name] for name in names))
            for path, g, p, state, _ in leaves
        ]
        new, *moments = tree_map(update, *zip(*rows, strict=True)) if rows else [()]
        states = (
            leaf.state | {name: each[i] for name, each in zip(names, moments, strict=True)}
            for i, leaf in enumerate(leaves)
        )
        self._store(gradients, leaves, list(states))
        self._state.update(scalars)
        in_order = iter(new)
        return map_in_python(lambda _: next(in_order), gradients)

    def _store(self, tree: Any, leaves: list[Leaf], states: list[dict[str, mx.array]]) -> None:
        moved = [leaf for leaf in leaves if not leaf.in_place]
        for leaf in moved:
            leaf.state.clear()
        _leaves.merged(self._state, tree, iter(states))
        if moved:
            _leaves.sort_keys(self._state)

    def _takes_norm(self) -> bool:
        return self.options.max_norm is not None or self.options.skip_nonfinite

    def _add_counters(self) -> None:
        if self._takes_norm():
            self._state.setdefault("grad_norm", mx.array(0.0))
        if self.options.skip_nonfinite:
            self._state.setdefault("skipped", mx.array(0, mx.uint32))
        _leaves.sort_keys(self._state)

    def _checked_leaves(self, gradients: Any, parameters: Any) -> list[Leaf]:
        """A leaf that has no state gets one, which is not yet the optimizer's."""
        op = type(self).__name__
        if not isinstance(gradients, dict):
            raise wrong_type(op, "gradients", "a dict", gradients)
        for key in gradients:
            if isinstance(self._state.get(key), mx.array):
                raise ValueError(
                    f"[{op}] no parameter can be named {key}, as the optimizer's own state is."
                )
        leaves = []
        for leaf in _leaves.pair(gradients, parameters, self._state):
            _leaves.check(op, leaf, self.MOMENTS)
            leaves.append(leaf if leaf.state else leaf._replace(state={}))
            if not leaf.state:
                self.init_single(leaf.parameter, leaves[-1].state)
        return leaves

    def _next_scalars(
        self, gradients: list[mx.array]
    ) -> tuple[dict[str, mx.array], mx.array | None]:
        """The state that belongs to no leaf, and the gradients' factor, which is NaN for a skip."""
        scalars = {"learning_rate": self.learning_rate, "step": self.step + 1}
        scalars |= {
            name: mx.array(schedule(self.step)) for name, schedule in self._schedulers.items()
        }
        if not self._takes_norm():
            return scalars, None
        norm = global_norm(gradients, group=self.options.group)
        scale, taken = fuse(self._scale)(norm)
        if self.options.skip_nonfinite:
            scalars = {name: mx.where(taken, a, self._state[name]) for name, a in scalars.items()}
            scalars["skipped"] = self.skipped + ~taken
        return scalars | {"grad_norm": norm}, scale

    def _scale(self, norm: mx.array) -> tuple[mx.array, mx.array]:
        most, finite = self.options.max_norm, norm < mx.inf
        scale = (
            mx.ones_like(norm) if most is None else mx.minimum(float(most) / (norm + NORM_FLOOR), 1)
        )
        return mx.where(finite, scale, mx.nan) if self.options.skip_nonfinite else scale, finite

    def _update_leaf(
        self,
        rule: Rule,
        scale: mx.array | None,
        word: mx.array,
        parameter: mx.array,
        gradient: mx.array,
        salt: mx.array,
        *moments: mx.array,
    ) -> tuple[mx.array, ...]:
        wide = mx.float64 if parameter.dtype == mx.float64 else mx.float32
        old = [a.astype(wide) for a in (parameter, *moments)]
        gradient = gradient.astype(wide)
        if scale is not None and self.options.max_norm is not None:
            gradient = gradient * scale
        new = list(rule(old[0], gradient, *old[1:]))
        if scale is not None and self.options.skip_nonfinite:
            taken = scale >= 0
            new = [mx.where(taken, a, b) for a, b in zip(new, old, strict=True)]
        dtypes = [parameter.dtype, *(self._moment_dtype(parameter.dtype, a.dtype) for a in moments)]
        # Each result has a range of exponents of its own for the step's word.
        return tuple(
            _round_stochastically(a, salt, word * 2.0 ** (32 * i), dtype)
            if dtype in HALVES and self.options.rounding == "stochastic"
            else a.astype(dtype)
            for i, (a, dtype) in enumerate(zip(new, dtypes, strict=True))
        )

    def _moment_dtype(self, parameter: mx.Dtype, stored: mx.Dtype) -> mx.Dtype:
        """Moments that were loaded in a wider type than the default keep it."""
        if self.options.state_dtype is not None:
            return self.options.state_dtype
        return mx.result_type(mx.float32 if parameter == mx.float16 else parameter, stored)


def _with_python_numbers(setting: Any) -> Any:
    if isinstance(setting, mx.array) or not isinstance(setting, Real | Iterable):
        return setting
    return float(setting) if isinstance(setting, Real) else list(map(_with_python_numbers, setting))


@cache
def _salt(seed: int, path: str) -> mx.array:
    digest = hashlib.blake2s(f"{seed} {path}".encode(), digest_size=4).digest()
    return mx.array(float(int.from_bytes(digest, "little")))
