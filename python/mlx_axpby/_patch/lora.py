"""mlx-lm's `LoRALinear`, on dense or quantized weights."""

import copy
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlx_axpby import _ext
from mlx_axpby._info import on_gpu
from mlx_axpby._lora import factors, lora
from mlx_axpby._patch.swap import Specimen, Swap, foreign_call, noise

KNOWN = "mlx_lm.tuner.lora.LoRALinear"
#: Base layers that are known to treat each row alone.
ROW_WISE = ["mlx.nn.layers.linear.Linear", "mlx.nn.layers.quantized.QuantizedLinear"]


def call(layer: Module, x: mx.array) -> mx.array:
    """`ax.lora`, with the sum made inside the second product.

    MLX would reshape around each product, and short steps are bound by the number of primitives.
    Each branch has its own reshape of `x`. Then the gradients of all that read it meet in one chain
    of sums, which `mx.compile` makes one pass.
    """
    if not _ext._has_fixed_shape(x):  # a reshape would keep the first shape that it saw
        return lora(layer.dropout(x), layer.linear(x), layer.lora_a, layer.lora_b, layer.scale)
    # On a GPU ours run MLX's kernels too, so MLX's calls spare the host a step.
    ops: Any = mx if on_gpu() else _ext
    base = layer.linear(x.reshape(-1, x.shape[-1]))
    rows = layer.dropout(x.reshape(-1, x.shape[-1]))
    down, up = factors(rows, layer.lora_a, layer.lora_b, layer.scale, base.dtype, ops.matmul)
    result: mx.array = ops.addmm(base, down, up)
    return result.astype(base.dtype).reshape(*x.shape[:-1], base.shape[-1])


def dtype_of(linear: Module) -> mx.Dtype:
    """That of a linear layer, which its input is likely to have.

    The block-scaled formats have no float array. Their models are bfloat16 as a rule.
    """
    dtypes = (linear[key].dtype for key in ("weight", "scales") if key in linear)
    return next((dtype for dtype in dtypes if mx.issubdtype(dtype, mx.floating)), mx.bfloat16)


def concerns(layer: Module) -> bool:
    return "lora_a" in layer


def objection(layer: Module) -> str | None:
    if reason := foreign_call(layer, KNOWN):
        return reason
    if all(foreign_call(layer.linear, known) for known in ROW_WISE):
        return f"its base layer, {type(layer.linear).__name__}, has a __call__ of its own"
    if dtype_of(layer.linear) == mx.float16:
        return "float16 keeps float32 products, which leaves nothing to save"
    return None


def describe(layer: Module) -> str:
    if dtype_of(layer.linear) == mx.bfloat16:
        return 'bfloat16 products with float32 sums, not float32 products (skip "lora" for those)'
    return "the same products, in fewer passes"


def specimen(layer: Module) -> Specimen:
    """With a dropout that is the same at each call, and a `lora_b` that is not zero."""
    dtype = dtype_of(layer.linear)
    weight, mask = noise(1, 32, 16, dtype=dtype), noise(2, 32) > 0
    small = copy.copy(layer)
    small.linear = lambda x: x @ weight
    small.dropout = lambda x: x * mask
    small.lora_a = noise(3, 32, 8, dtype=layer.lora_a.dtype)
    small.lora_b = noise(4, 8, 16, dtype=layer.lora_b.dtype) / 64
    return Specimen(small, noise(5, 2, 8, 32, dtype=dtype))


LORA = Swap(
    kind="lora",
    concerns=concerns,
    objection=objection,
    call=call,
    specimen=specimen,
    describe=describe,
    leaner=True,
)
