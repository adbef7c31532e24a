"""`nn.LayerNorm`, and every RMS norm that is one call of MLX's, such as Gemma's."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.normalization import LayerNorm

from mlx_axpby._ext import layer_norm, rms_norm
from mlx_axpby._patch.swap import (
    Specimen,
    Swap,
    calls_fast,
    foreign_call,
    noise,
    original_class,
    plain_names,
)

Form = Callable[[Module, mx.array], mx.array]

#: All that the `__call__` of an RMS norm may name.
SAFE_NAMES = {"mx", "fast", "rms_norm", "weight", "eps"}
RMS_FORMS: dict[Form, str] = {
    lambda layer, x: rms_norm(x, layer["weight"], layer.eps): "rms_norm",
    lambda layer, x: rms_norm(x, layer["weight"], layer.eps, offset=1): (
        "rms_norm with 1 + weight in float32"
    ),
    lambda layer, x: rms_norm(x, None, layer.eps): "rms_norm with no weight",
}


def centred(layer: Module, x: mx.array) -> mx.array:
    return layer_norm(x, layer.get("weight"), layer.get("bias"), layer.eps)


def agrees(function: Callable[..., Any], form: Form) -> bool:
    """With an eps that shows."""
    layer, x = Module(), noise(1, 3, 8)
    layer.weight, layer.eps = noise(2, 8), 0.5
    try:
        theirs = function(layer, x)
        return theirs.shape == x.shape and bool(mx.allclose(theirs, form(layer, x), atol=1e-5))
    except (AttributeError, KeyError, NameError, TypeError, ValueError):
        return False


@cache
def form_of(function: Callable[..., Any]) -> Form | None:
    if function is LayerNorm.__call__:
        return centred
    names = plain_names(function)
    if not names or not SAFE_NAMES.issuperset(names):
        return None
    with mx.stream(mx.cpu):
        return next((form for form in RMS_FORMS if agrees(function, form)), None)


def form_in(layer: Module) -> Form | None:
    return form_of(original_class(layer).__call__)


def call(layer: Module, x: mx.array) -> Any:
    function = layer._axpby_original.__call__
    return (form_of(function) or function)(layer, x)


def concerns(layer: Module) -> bool:
    return calls_fast(layer, "rms_norm", "layer_norm")


def objection(layer: Module) -> str | None:
    form = form_in(layer)
    if form is centred:
        return foreign_call(layer, "mlx.nn.layers.normalization.LayerNorm")
    return None if form else f"the __call__ of {type(layer).__name__} is more than a norm"


def describe(layer: Module) -> str:
    name = RMS_FORMS.get(form_in(layer) or centred, "layer_norm")
    return f"our {name}, rounded once, with a backward pass that reads its inputs once"


def specimen(layer: Module) -> Specimen:
    """As wide as the layer, since the width chooses the kernel."""
    small, dtype, width = copy.copy(layer), mx.float32, 128
    for seed, name in enumerate(["weight", "bias"], 2):
        if name in layer:
            dtype, width = layer[name].dtype, layer[name].shape[-1]
            small[name] = noise(seed, width, dtype=dtype)
    return Specimen(small, noise(1, 2, 8, width, dtype=dtype))


NORM = Swap(
    kind="norm",
    concerns=concerns,
    objection=objection,
    call=call,
    specimen=specimen,
    describe=describe,
    # MLX's backward pass writes each row's share of the weight's gradient, and reads it back.
    leaner=True,
)
