"""Layers whose time is in matmuls: dense and quantized linear layers, and tied heads.

On a GPU MLX's dense matmul is the fastest, and on Metal so is its quantized one.
"""

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.quantized import QuantizedEmbedding, QuantizedLinear

from mlx_axpby import _blas, _ext
from mlx_axpby._ext import addmm, matmul, quantized_matmul
from mlx_axpby._info import on_gpu
from mlx_axpby._patch.swap import Function, Sample, Swap, dtype_of, noise, specimen

#: With fewer rows, a GPU is left to MLX's quantized kernels.
FEW_ROWS = _ext._limit("min_rows_to_dequantize")
BY_THE_BLAS = "matmuls by the BLAS, with float32 sums"


def dense(self: Module, x: mx.array) -> mx.array:
    weight = self["weight"].T  # [in, out]
    return addmm(self["bias"], x, weight) if "bias" in self else matmul(x, weight)


def dense_head(self: Module, x: mx.array) -> mx.array:
    return matmul(x, self.weight.T)


def quantized_head(self: Module, x: mx.array) -> mx.array:
    tables = self["weight"], self["scales"], self.get("biases")
    return quantized_matmul(x, *tables, True, self.group_size, self.bits, self.mode)


def quantized(self: Module, x: mx.array) -> mx.array:
    y = quantized_head(self, x)
    return y + self["bias"] if "bias" in self else y


def on_cpu() -> bool:
    return not on_gpu()


def dequantizing_gains() -> bool:
    return on_cpu() or (_ext._gpu() == "cuda" and bool(_ext._limit("shortcuts")))


def missing_blas(layer: Module) -> str | None:
    if on_gpu():
        return None
    _blas.load_or_warn()
    return _blas.load() or None


def dense_sample(layer: Module) -> Sample:
    shapes = [(2, 8, 32), (24, 32), (24,)]
    inputs = [noise(seed, *shape, dtype=dtype_of(layer)) for seed, shape in enumerate(shapes, 1)]
    return lambda f, x, weight, bias: f(specimen(weight=weight, bias=bias), x), inputs


def quantized_sample(layer: Module) -> Sample:
    """With enough rows to dequantize."""
    dtype = dtype_of(layer)
    options = {name: getattr(layer, name) for name in ("group_size", "bits", "mode")}
    tables = mx.quantize(noise(1, 128, 256, dtype=dtype), **options)
    small = specimen(**options, **dict(zip(["weight", "scales", "biases"], tables, strict=False)))
    return lambda f, x: f(small, x), [noise(2, 1, FEW_ROWS, 256, dtype=dtype)]


def quantized_note(layer: Module) -> str:
    way = "a tile at a time for the BLAS" if on_cpu() else "one at a time for a dense matmul"
    weights = f"{layer.bits}-bit {layer.mode} weights in groups of {layer.group_size}"
    return f"{weights}, dequantized {way}"


def method_swap(cls: type, method: str, ours: Function, is_dense: bool) -> Swap:
    return Swap(
        kind="linear",
        replaces=(f"{cls.__module__}.{cls.__name__}.{method}",),
        note=BY_THE_BLAS if is_dense else quantized_note,
        make=lambda _: ours,
        sample=dense_sample if is_dense else quantized_sample,
        is_wanted=on_cpu if is_dense else dequantizing_gains,
        objection=missing_blas,
        resembles=lambda layer: isinstance(layer, cls),
    )


SWAPS = (
    method_swap(Linear, "__call__", dense, True),
    method_swap(Embedding, "as_linear", dense_head, True),
    method_swap(QuantizedLinear, "__call__", quantized, False),
    method_swap(QuantizedEmbedding, "as_linear", quantized_head, False),
)
