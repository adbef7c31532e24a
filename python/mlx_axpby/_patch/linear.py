"""Layers whose time is in matmuls: dense and quantized linear layers, tied heads, and attention.

On a GPU MLX's dense matmul is the fastest, and on Metal so is its quantized one. Those layers are
then no concern of ours, and the report does not list them.
"""

import copy
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.quantized import QuantizedEmbedding, QuantizedLinear

from mlx_axpby import _blas, _ext
from mlx_axpby._attention import attention
from mlx_axpby._ext import addmm, matmul, quantized_matmul
from mlx_axpby._info import on_gpu
from mlx_axpby._patch import lora
from mlx_axpby._patch.swap import (
    Specimen,
    Swap,
    foreign_call,
    mx_with_fast,
    names_in,
    noise,
    with_globals,
)

#: With fewer rows, a GPU is left to MLX's quantized kernels.
FEW_ROWS = _ext._limit("min_rows_to_dequantize")
#: The most elements that a token of generation is taken to have. Reading a shape costs more.
TOKEN_SIZE = 1 << 15
ATTENTION = "scaled_dot_product_attention"
WITH_OUR_ATTENTION = mx_with_fast(ATTENTION, attention)


def dense(layer: Module, x: mx.array) -> mx.array:
    weight = layer["weight"].T
    return addmm(layer["bias"], x, weight) if "bias" in layer else matmul(x, weight)


def dense_head(layer: Module, x: mx.array) -> mx.array:
    return matmul(x, layer["weight"].T)


def quantized(layer: Module, x: mx.array, adds_bias: bool = True) -> mx.array:
    """Generation on a GPU is bound by the host, where MLX's call is the cheaper way to its kernels.

    Passing no keywords pays for the choice.
    """
    generates = not layer._training and x.size <= TOKEN_SIZE and layer._axpby_for_gpu
    multiply: Callable[..., mx.array] = mx.quantized_matmul if generates else quantized_matmul
    y = multiply(
        x,
        layer["weight"],
        layer["scales"],
        layer.get("biases"),
        True,
        layer.group_size,
        layer.bits,
        layer.mode,
    )
    return y + layer["bias"] if "bias" in layer and adds_bias else y


def quantized_head(layer: Module, x: mx.array) -> mx.array:
    return quantized(layer, x, adds_bias=False)


def adapted(layer: Module, x: mx.array) -> Any:
    """`LoRALinear` in mlx-lm's own arithmetic, for a layer that the "lora" kind has left."""
    base = layer.linear(x)
    update = matmul(matmul(layer.dropout(x), layer.lora_a), layer.lora_b)
    return base + (layer.scale * update).astype(x.dtype)


@cache
def with_our_attention(function: Any) -> Callable[..., Any] | None:
    """None unless it calls MLX's attention, itself or through mlx-lm's function of that name."""
    if ATTENTION not in names_in(function):
        return None
    replaced: dict[str, Any] = {}
    if "fast" in names_in(function) and function.__globals__.get("mx") is mx:
        replaced["mx"] = WITH_OUR_ATTENTION
    helper = function.__globals__.get(ATTENTION)
    if isinstance(helper, FunctionType) and helper is not function:
        replaced |= {ATTENTION: ours} if (ours := with_our_attention(helper)) else {}
    return with_globals(function, replaced) if replaced else None


def attend(layer: Module, *args: Any, **kwargs: Any) -> Any:
    function = layer._axpby_original.__call__
    return (with_our_attention(function) or function)(layer, *args, **kwargs)


class Attention(Module):
    """Stands in for any layer of attention in the trial, since only the op in it changes."""

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.scaled_dot_product_attention(
            x, x[:, :2], x[:, 2:], scale=0.25, mask="causal"
        )


def on_cpu() -> bool:
    return not on_gpu()


def dequantizing_gains() -> bool:
    return on_cpu() or _ext._gpu() == "cuda"


def missing_blas(layer: Module) -> str | None:
    if on_gpu():
        return None
    _blas.load_or_warn()
    return _blas.load() or None


def dense_specimen(layer: Module) -> Specimen:
    small, dtype = copy.copy(layer), layer.weight.dtype
    small.weight = noise(1, 24, 32, dtype=dtype)
    if "bias" in layer:
        small.bias = noise(2, 24, dtype=layer.bias.dtype)
    return Specimen(small, noise(3, 2, 8, 32, dtype=dtype))


def quantized_specimen(layer: Module) -> Specimen:
    """With enough rows to dequantize. Its gradient is that of the input alone."""
    small, dtype = copy.copy(layer), lora.dtype_of(layer)
    tables = mx.quantize(noise(1, 128, 256, dtype=dtype), layer.group_size, layer.bits, layer.mode)
    dict.update(small, zip(["weight", "scales", "biases"], tables, strict=False))
    if "bias" in layer:
        small.bias = noise(2, 128, dtype=layer.bias.dtype)
    return Specimen(small, noise(3, 1, FEW_ROWS, 256, dtype=dtype), trains=False)


def describe_quantized(layer: Module) -> str:
    way = "a tile at a time for the BLAS" if on_cpu() else "one at a time for a dense matmul"
    return f"{layer.bits}-bit {layer.mode} weights, dequantized {way}"


def of_class(cls: type, method: str, call: Callable[..., mx.array], is_dense: bool) -> Swap:
    return Swap(
        kind="linear",
        method=method,
        concerns=partial(is_concerned, cls, on_cpu if is_dense else dequantizing_gains),
        objection=partial(objection, f"{cls.__module__}.{cls.__name__}", method),
        call=call,
        specimen=dense_specimen if is_dense else quantized_specimen,
        describe=describe_dense if is_dense else describe_quantized,
        leaner=False,
        handles_generation=True,
    )


def is_concerned(cls: type, gains: Callable[[], bool], layer: Module) -> bool:
    return isinstance(layer, cls) and gains()


def objection(known: str, method: str, layer: Module) -> str | None:
    return foreign_call(layer, known, method) or missing_blas(layer)


def describe_dense(layer: Module) -> str:
    return "matmuls by the BLAS, with float32 sums"


def has_adapters(layer: Module) -> bool:
    return on_cpu() and lora.concerns(layer)


def attends(layer: Module) -> bool:
    return on_cpu() and with_our_attention(type(layer).__call__) is not None


def attention_specimen(layer: Module) -> Specimen:
    return Specimen(Attention(), noise(1, 2, 4, 8, 16))  # type: ignore[no-untyped-call]


def describe_attention(layer: Module) -> str:
    return "attention's matmuls by the BLAS"


LINEAR = (
    of_class(Linear, "__call__", dense, True),
    of_class(Embedding, "as_linear", dense_head, True),
    of_class(QuantizedLinear, "__call__", quantized, False),
    of_class(QuantizedEmbedding, "as_linear", quantized_head, False),
    Swap(
        kind="linear",
        concerns=has_adapters,
        objection=partial(objection, lora.KNOWN, "__call__"),
        call=adapted,
        specimen=lora.specimen,
        describe=describe_dense,
        leaner=False,
    ),
    Swap(
        kind="linear",
        concerns=attends,
        objection=missing_blas,
        call=attend,
        specimen=attention_specimen,
        describe=describe_attention,
        leaner=False,
    ),
)
