"""Gated MLPs, `down(activation(gate(x)) * up(x))`, whatever their class and their names."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import permutations, product
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlx_axpby._gated import geglu, swiglu
from mlx_axpby._patch.swap import Specimen, Swap, noise, original_class, plain_names

#: Compiled, so that generation does not trace them for each token.
ACTIVATIONS = {f.__name__: mx.compile(f, shapeless=True) for f in (swiglu, geglu)}
#: All that a `__call__` may name, beside its projections.
SAFE_NAMES = {"mx", "nn", "split", "sigmoid", "silu", "gelu_approx", *ACTIVATIONS}


@dataclass(frozen=True)
class Form:
    activation: str
    #: The names of the gate's projection and the other, or of one that gives both in turn.
    ups: tuple[str, ...]
    down: str

    def __call__(self, layer: Any, x: mx.array) -> Any:
        halves = [getattr(layer, name)(x) for name in self.ups]
        gate, up = halves if len(halves) == 2 else mx.split(halves[0], 2, axis=-1)
        return getattr(layer, self.down)(ACTIVATIONS[self.activation](gate, up))


def projections_of(function: Callable[..., Any]) -> list[str]:
    names = [name for name in plain_names(function) if name not in SAFE_NAMES]
    return names if len(names) in (2, 3) else []


def forms(names: list[str]) -> Iterator[Form]:
    for activation, (*ups, down) in product(ACTIVATIONS, permutations(names)):
        yield Form(activation, tuple(ups), down)


def agrees(function: Callable[..., Any], form: Form) -> bool:
    """On values of every size, so that a clamp shows, with projections that all differ."""
    sizes = 1.5 ** mx.arange(-12, 24)
    x = mx.concatenate([sizes, -sizes])[None]
    parts: list[Callable[[mx.array], mx.array]] = [lambda a: 0.75 * a, lambda a: a[..., ::-1]]
    joined = [lambda a: mx.concatenate([part(a) for part in parts], -1)]
    ups = dict(zip(form.ups, parts if len(form.ups) == 2 else joined, strict=True))
    layer = SimpleNamespace(**ups, **{form.down: lambda a: a + a})
    ours = form(layer, x)
    try:
        theirs = function(layer, x)
        close = mx.abs(theirs - ours) <= 1e-5 * (mx.abs(ours) + mx.abs(x[..., ::-1]))
        return theirs.shape == ours.shape and bool(close.all())
    except (AttributeError, NameError, TypeError, ValueError):
        return False


@cache
def form_of(function: Callable[..., Any]) -> Form | None:
    if not (names := projections_of(function)):
        return None
    with mx.stream(mx.cpu):
        return next((form for form in forms(names) if agrees(function, form)), None)


def form_in(layer: Module) -> Form | None:
    function = original_class(layer).__call__
    names = projections_of(function)
    return form_of(function) if names and all(name in layer for name in names) else None


def call(layer: Module, x: mx.array) -> Any:
    function = layer._axpby_original.__call__
    return (form_of(function) or function)(layer, x)


def concerns(layer: Module) -> bool:
    return "gate_proj" in layer or "gate_up_proj" in layer or form_in(layer) is not None


def objection(layer: Module) -> str | None:
    return None if form_in(layer) else f"{type(layer).__name__} is not a plain swiglu or geglu MLP"


def dtype_of(layer: Module) -> mx.Dtype:
    """The narrowest of its float types, which its input is likely to have."""
    floats = [
        a.dtype
        for module in layer.modules()
        for a in module.values()
        if isinstance(a, mx.array) and mx.issubdtype(a.dtype, mx.floating)
    ]
    return min(floats, key=lambda dtype: dtype.size, default=mx.bfloat16)


def describe(layer: Module) -> str:
    form = form_in(layer)
    return f"ax.{form and form.activation}, one pass each way, rounded once"


def specimen(layer: Module) -> Specimen:
    form, dtype = form_in(layer), dtype_of(layer)
    assert form
    small = copy.copy(layer)
    shapes = {**dict.fromkeys(form.ups, (16, 64 // len(form.ups))), form.down: (32, 16)}
    for seed, (name, shape) in enumerate(shapes.items(), 2):
        weight = noise(seed, *shape, dtype=dtype) / 4
        setattr(small, name, lambda x, weight=weight: x @ weight)
    return Specimen(small, noise(1, 2, 8, 16, dtype=dtype))


MLP = Swap(
    kind="mlp",
    concerns=concerns,
    objection=objection,
    call=call,
    specimen=specimen,
    describe=describe,
    leaner=True,
)
