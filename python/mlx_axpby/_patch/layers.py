"""The norms and rope of `mx.fast`, and the layers around them whose extra step our pass takes."""

from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlx_axpby._ext import _rope, layer_norm, rms_norm, rope
from mlx_axpby._patch.swap import Function, Sample, Swap, dtype_of, noise, specimen, width_of

GEMMAS = ("gemma", "gemma2", "gemma3_text", "recurrent_gemma")
NORM = "in one pass each way, rounded once"
ROPE = "our rope, with accurate angles, in one pass with an RMS norm that comes before it"


def gemma_norm(self: Module, x: mx.array) -> mx.array:
    return rms_norm(x, self.weight, self.eps, offset=1)


def query_and_key_norms(q: mx.array, k: mx.array, *, inv_scale: float, eps: float) -> Any:
    """Of a delta net: to a length of 1, and q to one of `inv_scale`."""
    return tuple(
        rms_norm(a, mx.zeros(a.shape[-1], a.dtype), eps * inv_scale**2, offset=scale)
        for a, scale in [(q, inv_scale**2), (k, inv_scale)]
    )


def su_rope(self: Module, x: mx.array, offset: int | mx.array = 0) -> mx.array:
    return _rope(x, self.dim, False, None, 1.0, offset, self._freqs, self._scale)


def yarn_rope(
    self: Module, x: mx.array, offset: int | mx.array = 0, scale: float = 1.0, inverse: bool = False
) -> mx.array:
    scale, gain = (-scale, 1 / self.mscale) if inverse else (scale, self.mscale)
    return _rope(x, self.dims, self.traditional, None, scale, offset, self._freqs, gain)


def norm_swap(replaces: tuple[str, ...], ours: Function, note: str, call: Function) -> Swap:
    def sample(layer: Module) -> Sample:
        width, dtype = width_of(layer), dtype_of(layer)
        return call, [noise(1, 2, 8, width, dtype=dtype), noise(2, width, dtype=dtype)]

    # MLX's backward pass writes each row's share of the weight's gradient, and reads it back.
    return Swap("norm", replaces, note, lambda _: ours, sample, saves_memory=True)


def rope_sample(layer: Module) -> Sample:
    options = {"traditional": False, "base": 1e4, "scale": 1.0, "offset": 3}
    return lambda f, x: f(x, 64, **options), [noise(1, 2, 2, 8, 64)]  # [B, H, T, D]


def scaled_rope_swap(name: str, ours: Function) -> Swap:
    """These first multiply the features by a scatter. Our pass does that on its way."""

    def sample(layer: Module) -> Sample:
        return lambda f, x: f(layer, x), [noise(1, 2, 2, 8, 2 * layer._freqs.size)]

    return Swap(
        "rope", (f"mlx_lm.models.rope_utils.{name}.__call__",), ROPE, lambda _: ours, sample
    )


SWAPS = (
    norm_swap(
        ("mlx.core.fast.rms_norm",), rms_norm, f"rms_norm {NORM}", lambda f, x, w: f(x, w, 0.1)
    ),
    norm_swap(
        ("mlx.core.fast.layer_norm",),
        layer_norm,
        f"layer_norm {NORM}",
        lambda f, x, w: f(x, w, w, 0.1),
    ),
    norm_swap(
        tuple(f"mlx_lm.models.{name}.RMSNorm.__call__" for name in GEMMAS),
        gemma_norm,
        f"rms_norm {NORM}, with 1 + weight in float32",
        lambda f, x, w: f(specimen(weight=w, eps=0.1), x),
    ),
    norm_swap(
        ("mlx_lm.models.gated_delta.normalize_qk",),
        query_and_key_norms,
        f"the norms of q and k with their scales, {NORM}",
        lambda f, x, w: mx.add(*f(x, x * w, inv_scale=0.25, eps=0.1)),
    ),
    Swap("rope", ("mlx.core.fast.rope",), ROPE, lambda _: rope, rope_sample),
    scaled_rope_swap("SuScaledRoPE", su_rope),
    scaled_rope_swap("YarnRoPE", yarn_rope),
)
