"""MLX's attention, the masks that mlx-lm makes for it, and Gemma 2's own."""

from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlx_axpby import _ext, _joined
from mlx_axpby._attention import as_causal, scaled_dot_product_attention
from mlx_axpby._patch.swap import Function, Sample, Swap, dtype_of, noise, specimen

NOTE = "both passes in memory linear in the length"


def attention(theirs: Function) -> Function:
    def call(q: mx.array, k: mx.array, v: mx.array, **options: Any) -> Any:
        """A single query is a token of generation, whose scores are few."""
        is_usual = all(
            mx.issubdtype(a.dtype, mx.floating) and _ext._has_fixed_shape(a) for a in (q, k, v)
        )
        is_ours = is_usual and q.shape[2:3] != (1,) and "force_fused" not in options
        return (_joined.attend if is_ours else theirs)(q, k, v, **options)

    return call


def causal_mask(theirs: Function) -> Function:
    def call(
        N: int, offset: int = 0, window_size: int | None = None, *args: Any, **keywords: Any
    ) -> Any:
        mask = theirs(N, offset, window_size, *args, **keywords)
        has_padding = any(each is not None for each in (*args, *keywords.values()))
        is_plain = not has_padding and (window_size is None or window_size > 0) and mask.size
        return as_causal(mask, window_size) if is_plain else mask

    return call


def gemma2(theirs: Function) -> Function:
    """Its own code builds the scores, for their soft cap."""

    def call(self: Module, x: mx.array, mask: mx.array | None = None, cache: Any = None) -> Any:
        if cache is not None or not _ext._has_fixed_shape(x):
            return theirs(self, x, mask, cache)
        q, k, v = (
            mx.unflatten(project(x), -1, (-1, self.head_dim)).swapaxes(1, 2)  # [B, heads, L, D]
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        options = {"scale": self.scale, "mask": mask, "softcap": self.attn_logit_softcapping}
        mixed = _joined.attend(self.rope(q), self.rope(k), v, **options)
        return self.o_proj(mixed.swapaxes(1, 2).flatten(2))

    return call


def attention_sample(layer: Module) -> Sample:
    """With a window as an array and without, which may take different ways."""
    window = mx.tri(16, 16, 0) > mx.tri(16, 16, -5)

    def call(f: Function, x: mx.array) -> Any:
        q, k, v = x, x[:, :2], x[:, 2:]
        return mx.stack([f(q, k, v, scale=0.125, mask=mask) for mask in ("causal", window)])

    return call, [noise(1, 2, 4, 16, 64, dtype=dtype_of(layer))]  # [B, H, L, D]


def mask_sample(layer: Module) -> Sample:
    def call(f: Function, x: mx.array) -> mx.array:
        is_ours = _ext._label_of(mask := f(14, 2, 5)) is not None
        attend = scaled_dot_product_attention if is_ours else mx.fast.scaled_dot_product_attention
        return attend(x[:, :, 2:], x, x, scale=0.125, mask=mask)

    return call, [noise(1, 1, 2, 16, 64, dtype=dtype_of(layer))]


def gemma2_sample(layer: Module) -> Sample:
    small = specimen(n_heads=4, n_kv_heads=2, repeats=2, head_dim=16, scale=0.125)
    small.attn_logit_softcapping = 3.0
    small.q_proj = small.o_proj = small.rope = lambda x: x
    small.k_proj, small.v_proj = lambda x: x[..., :32], lambda x: x[..., 32:]
    mask = mx.tri(8, 8, 0, mx.bool_)
    return lambda f, x: f(small, x, mask), [noise(1, 2, 8, 64, dtype=dtype_of(layer))]


SWAPS = tuple(
    Swap("attention", (name,), note, make, sample, saves_memory=True)
    for name, note, make, sample in [
        ("mlx.core.fast.scaled_dot_product_attention", NOTE, attention, attention_sample),
        (
            "mlx_lm.models.base.create_causal_mask",
            "its causal masks and windows are known as such, and are never built",
            causal_mask,
            mask_sample,
        ),
        (
            "mlx_lm.models.gemma2.Attention.__call__",
            f"{NOTE}, with the soft cap",
            gemma2,
            gemma2_sample,
        ),
    ]
)
