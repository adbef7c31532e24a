"""mlx-lm's layers of experts, and the gathered matmuls of any other."""

import math
from collections.abc import Callable
from copy import copy
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.dropout import Dropout

from mlx_axpby import _ext
from mlx_axpby._experts import gather_mm, gather_qmm
from mlx_axpby._experts.layer import Experts, Projection
from mlx_axpby._info import on_metal
from mlx_axpby._lora import factors
from mlx_axpby._patch import lora
from mlx_axpby._patch.deferred import Deferred, is_float
from mlx_axpby._patch.linear import missing_blas
from mlx_axpby._patch.swap import (
    Function,
    Sample,
    Swap,
    call_of,
    dtype_of,
    known_as,
    noise,
    original_class,
    specimen,
    swaps_of,
)

DENSE, QUANTIZED, GLU, MLP = (
    f"mlx_lm.models.switch_layers.{name}.__call__"
    for name in ("SwitchLinear", "QuantizedSwitchLinear", "SwitchGLU", "SwitchMLP")
)
ADAPTED = "mlx_lm.tuner.lora.LoRASwitchLinear.__call__"
#: A layer's projections: those that its activation takes, and then the last.
PARTS = {GLU: ("up_proj", "gate_proj", "down_proj"), MLP: ("fc1", "fc2")}
#: That MLX's grouped matmul takes on CUDA.
MOST_EXPERTS = 1024
#: Of a sample. It has enough rows to be sorted and dequantized.
EXPERTS, WIDTH, TOKENS = 4, 128, 40


def projection_of(layer: Any) -> Projection | None:
    """None unless every part of it is known."""
    is_adapted = call_of(layer) == ADAPTED
    base = layer.linear if is_adapted else layer
    kind = call_of(base)
    if kind not in (DENSE, QUANTIZED) or getattr(base, "global_scale", None) is not None:
        return None
    arrays = {name: base[name] for name in ("weight", "scales", "biases", "bias") if name in base}
    form = (True, base.group_size, base.bits, base.mode) if kind == QUANTIZED else None
    if not is_adapted:
        return Projection(arrays, form)
    if original_class(layer.dropout) is not Dropout:
        return None
    drops = layer.dropout.training and layer.dropout._p_1 < 1
    arrays |= {"lora_a": layer.lora_a, "lora_b": layer.lora_b}
    return Projection(
        arrays, form, layer.scale, layer.dropout if drops else None, LORA in swaps_of(layer)
    )


class Routed(Deferred):
    """[..., k, D]. Nearly every model goes on with `(y * weights[..., None]).sum(axis=-2)`."""

    def __init__(self, experts: Experts, shape: tuple[int, ...]) -> None:
        self._experts = experts
        super().__init__(experts.each().reshape(*shape, -1))

    def __mul__(self, other: Any) -> Any:
        product = super().__mul__(other)
        is_weight = is_float(other) and other.shape == (*self.shape[:-1], 1) and self.is_unchanged()
        return Weighted(product, self._experts, copy(other)) if is_weight else product

    __rmul__ = __mul__


class Weighted(Deferred):
    def __init__(self, value: mx.array, experts: Experts, weights: mx.array) -> None:
        self._experts, self._weights = experts, weights
        super().__init__(value)

    def sum(self, axis: Any = None, keepdims: bool = False, **options: Any) -> mx.array:
        if axis not in (-2, self.ndim - 2) or keepdims or options or not self.is_unchanged():
            return super().sum(axis, keepdims, **options)
        y = self._experts.mixed(self._weights.reshape(-1, self.shape[-2]))
        return y.astype(self.dtype).reshape(*self.shape[:-2], -1)


def layer_of_experts(theirs: Function) -> Function:
    names = PARTS[known_as(theirs) or ""]

    def call(self: Module, x: mx.array, indices: mx.array) -> Any:
        parts = [part for name in names if (part := projection_of(self[name]))]
        is_usual = is_float(x) and x.size and indices.size and x.shape[:-1] == indices.shape[:-1]
        is_known = len(parts) == len(names) and parts[0].experts <= MOST_EXPERTS
        if not (is_usual and is_known and indices.ndim and _ext._has_fixed_shape(x)):
            return theirs(self, x, indices)
        tokens, choices = x.reshape(-1, x.shape[-1]), indices.reshape(-1, indices.shape[-1])
        experts = Experts(tokens, choices, parts[:-1], self.activation, parts[-1])
        return Routed(experts, indices.shape)

    return call


def parts_of(layer: Module) -> dict[str, Module]:
    return {name: layer[name] for name in PARTS.get(call_of(layer) or "", ()) if name in layer}


def objection(layer: Module) -> str | None:
    for name, part in parts_of(layer).items():
        if projection_of(part) is None:
            return f"its {name} runs code that we do not know, or has a global scale"
    return missing_blas(layer)


def weights_of(layer: Module) -> str:
    bases = [each for each in layer.modules() if "weight" in each]
    kinds = (f"{b.bits}-bit {b.mode}" if hasattr(b, "bits") else "dense" for b in bases)
    return " and ".join(sorted(set(kinds))) or "its"


def small_copy(layer: Any, seed: int, dtype: mx.Dtype) -> Module:
    """Of a known projection, without its adapter."""
    base = layer.linear if call_of(layer) == ADAPTED else layer
    small: Any = dict.__new__(original_class(base))
    Module.__init__(small)
    small.weight = noise(seed, EXPERTS, WIDTH, WIDTH, dtype=dtype) / math.sqrt(WIDTH)
    if call_of(base) == QUANTIZED:
        small.group_size, small.bits, small.mode = base.group_size, base.bits, base.mode
        small._quantize(small.weight)
    return small  # type: ignore[no-any-return]


def sample_indices() -> mx.array:
    return mx.argsort(noise(9, TOKENS, EXPERTS), axis=1)[:, :2]


def layer_sample(layer: Module) -> Sample:
    dtype = dtype_of(layer)
    parts = {k: small_copy(a, i, dtype) for i, (k, a) in enumerate(parts_of(layer).items())}
    small = specimen(**parts, activation=lambda *hidden: sum(hidden))

    def call(f: Function, x: mx.array, weights: mx.array) -> Any:
        return (f(small, x, sample_indices()) * weights).sum(axis=-2)

    return call, [noise(4, TOKENS, WIDTH, dtype=dtype), noise(5, TOKENS, 2, 1, dtype=dtype)]


def adapted(theirs: Function) -> Function:
    """By itself. In a layer of ours, it is a `Projection`."""

    def call(self: Module, x: mx.array, indices: mx.array, sorted_indices: bool = False) -> Any:
        if not _ext._has_fixed_shape(x) or len(self.lora_a) > MOST_EXPERTS:
            return theirs(self, x, indices, sorted_indices)

        def matmul(rows: mx.array, weights: mx.array) -> mx.array:
            return gather_mm(rows, weights, None, indices, sorted_indices=sorted_indices)

        y = self.linear(x, indices, sorted_indices=sorted_indices)
        a, b = self.lora_a.swapaxes(1, 2), self.lora_b.swapaxes(1, 2)
        update = matmul(*factors(self.dropout(x), a, b, self.scale, y.dtype, matmul))
        return y + update.astype(x.dtype)

    return call


def adapted_sample(layer: Module) -> Sample:
    def call(f: Function, x: mx.array, a: mx.array, b: mx.array) -> Any:
        parts = {"linear": lambda x, *_, **__: x, "dropout": copy, "scale": 0.25}
        return f(specimen(**parts, lora_a=a, lora_b=b), x, sorted_indices(), True)

    x = noise(1, TOKENS, 1, WIDTH, dtype=dtype_of(layer))
    return call, [x, noise(2, EXPERTS, 8, WIDTH), noise(3, EXPERTS, WIDTH, 8)]


def sorted_indices() -> mx.array:
    return mx.sort(sample_indices()[:, 0])


def gathered(ours: Function) -> Callable[[Function], Function]:
    def make(theirs: Function) -> Function:
        def call(x: Any, w: Any, /, *args: Any, **keywords: Any) -> Any:
            is_usual = (
                is_float(x) and (is_float(w) or ours is gather_qmm) and min(x.ndim, w.ndim) > 1
            )
            fits = is_usual and math.prod(w.shape[:-2]) <= MOST_EXPERTS and _ext._has_fixed_shape(x)
            return (ours if fits else theirs)(x, w, *args, **keywords)

        return call

    return make


def dense_sample(layer: Module) -> Sample:
    dtype = dtype_of(layer)
    inputs = [noise(1, TOKENS, 1, WIDTH, dtype=dtype), noise(2, EXPERTS, WIDTH, 32, dtype=dtype)]
    return lambda f, x, w: f(x, w, rhs_indices=sorted_indices(), sorted_indices=True), inputs


def quantized_sample(layer: Module) -> Sample:
    dtype = dtype_of(layer)
    tables = mx.quantize(noise(2, EXPERTS, WIDTH, WIDTH, dtype=dtype))
    x = noise(1, TOKENS, 1, WIDTH, dtype=dtype)
    return lambda f, x: f(x, *tables, rhs_indices=sorted_indices(), sorted_indices=True), [x]


def op_swap(ours: Function, sample: Callable[[Module], Sample]) -> Swap:
    return Swap(
        "experts",
        (f"mlx.core.{ours.__name__}",),
        "one dense matmul for each expert's rows",
        gathered(ours),
        sample,
        is_wanted=lambda: not on_metal(),
        objection=missing_blas,
    )


LORA = Swap(
    "lora",
    (ADAPTED,),
    lambda layer: lora.note_for(dtype_of(layer)),
    adapted,
    adapted_sample,
    saves_memory=True,
    objection=lambda layer: lora.objection_to(dtype_of(layer)),
)

SWAPS = (
    Swap(
        "experts",
        (GLU, MLP),
        lambda layer: f"{weights_of(layer)} experts, with a token's input kept once",
        layer_of_experts,
        layer_sample,
        saves_memory=True,
        objection=objection,
    ),
    op_swap(gather_mm, dense_sample),
    op_swap(gather_qmm, quantized_sample),
)
