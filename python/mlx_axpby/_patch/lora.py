"""The LoRA layers of mlx-lm, which mlx-lm-lora uses too, and of mlx-vlm."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.linear import Linear

from mlx_axpby import _ext
from mlx_axpby._info import on_gpu
from mlx_axpby._lora import factors, in_one_kernel, lora
from mlx_axpby._patch.linear import BY_THE_BLAS, dense, missing_blas, on_cpu
from mlx_axpby._patch.swap import Function, Sample, Swap, call_of, dtype_of, noise, specimen

#: For the attributes that hold the base layer, A and B: the classes that call them so.
CLASSES = {
    ("linear", "lora_a", "lora_b"): (
        "mlx_lm.tuner.lora.LoRALinear",
        "mlx_vlm.trainer.peft.lora_layers.LoRALinear",
    ),
    ("original_layer", "A", "B"): ("mlx_vlm.trainer.peft.lora.LoRaLayer",),
}
LINEAR = f"{Linear.__module__}.Linear.__call__"


def in_bfloat16(parts: Function, theirs: Function) -> Function:
    """`ax.lora`. If that takes two matmuls, the sum is made inside the second.

    Short steps on a GPU are bound by the number of primitives. MLX would reshape around each
    matmul, and ours does not.
    """

    def call(self: Module, x: mx.array) -> Any:
        linear, a, b = parts(self)  # a: [in, r], b: [r, out]
        base = dense(linear, x) if on_gpu() and call_of(linear) == LINEAR else linear(x)
        dropped, dtype = self.dropout(x), mx.result_type(base, x)
        if not _ext._has_fixed_shape(x):  # a reshape would keep the first shape that it saw
            return lora(dropped, base, a, b, self.scale)
        if (result := in_one_kernel(dropped, base, a, b, self.scale)) is None:
            down, up = factors(_rows_of(dropped), a, b, self.scale, base.dtype)
            result = _ext.addmm(_rows_of(base), down, up).reshape(base.shape)
        return result.astype(dtype)

    return call


def _rows_of(a: mx.array) -> mx.array:
    return a.reshape(-1, a.shape[-1])


def in_float32(parts: Function, theirs: Function) -> Function:
    """Their arithmetic with our matmuls, for a layer that the "lora" kind has left."""

    def call(self: Module, x: mx.array) -> Any:
        linear, a, b = parts(self)
        base = linear(x)
        update = _ext.matmul(_ext.matmul(self.dropout(x), a), b)
        return base + (self.scale * update).astype(x.dtype)

    return call


def note_for(dtype: mx.Dtype) -> str:
    if dtype == mx.bfloat16:
        return 'bfloat16 matmuls with float32 sums, not float32 matmuls (skip "lora" for those)'
    return "the same matmuls, in fewer passes"


def objection_to(dtype: mx.Dtype) -> str | None:
    is_half = dtype == mx.float16
    return "float16 keeps float32 matmuls, which leaves nothing to save" if is_half else None


def swaps_for(names: tuple[str, str, str], classes: tuple[str, ...]) -> Iterator[Swap]:
    parts = attrgetter(*names)

    def base_dtype(layer: Module) -> mx.Dtype:
        base = layer.get(names[0])
        return dtype_of(base if isinstance(base, Module) else layer)

    def sample(layer: Module) -> Sample:
        """With a dropout that is the same at each call, and a B that is not zero."""
        dtype, adapters = base_dtype(layer), parts(layer)[1].dtype
        weight, kept = noise(1, 32, 16, dtype=dtype), noise(2, 32) > 0

        def call(f: Function, x: mx.array, *factors: mx.array) -> Any:
            held = dict(zip(names, [lambda x: x @ weight, *factors], strict=True))
            return f(specimen(dropout=lambda x: x * kept, scale=0.25, **held), x)

        x = noise(3, 2, 8, 32, dtype=dtype)
        return call, [x, noise(4, 32, 8, dtype=adapters), noise(5, 8, 16, dtype=adapters)]

    swap = partial(Swap, replaces=tuple(f"{name}.__call__" for name in classes), sample=sample)
    yield swap(
        kind="lora",
        note=lambda layer: note_for(base_dtype(layer)),
        make=partial(in_bfloat16, parts),
        saves_memory=True,
        objection=lambda layer: objection_to(base_dtype(layer)),
        resembles=lambda layer: {*names[1:]} <= layer.keys() and hasattr(layer, "scale"),
    )
    yield swap(
        kind="linear",
        note=BY_THE_BLAS,
        make=partial(in_float32, parts),
        is_wanted=on_cpu,
        objection=missing_blas,
    )


SWAPS = tuple(swap for entry in CLASSES.items() for swap in swaps_for(*entry))
