from functools import cache
from typing import Any

from formulas import Formula
from mlx_axpby._families.layer import BASE, EPS


def formulas(library: str) -> dict[str, Formula]:
    if library != "torch":
        return {}
    import torch
    from torch.nn import functional

    @cache
    def table(positions: int, dims: int, dtype: Any, device: Any) -> tuple[Any, Any]:
        freqs = BASE ** (torch.arange(0, dims, 2, device=device) / dims)
        angles = torch.arange(positions, device=device)[:, None] / freqs
        return angles.cos().to(dtype), angles.sin().to(dtype)

    def rope(x: Any) -> Any:
        heads = x.transpose(1, 2)
        cos, sin = table(*heads.shape[-2:], x.dtype, x.device)
        a, b = heads.chunk(2, -1)
        return torch.cat([(a * cos).addcmul_(b, sin, value=-1), (b * cos).addcmul_(a, sin)], -1)

    def rms_norm(x: Any, weight: Any) -> Any:
        return functional.rms_norm(x, weight.shape, weight, EPS)

    return {
        "rms_norm/128": rms_norm,
        "rms_norm/2560": rms_norm,
        "layer_norm": lambda x, w, b: functional.layer_norm(x, w.shape, w, b, EPS),
        "rope": rope,
        "rope/rms_norm": lambda x, weight: rope(rms_norm(x, weight)),
    }
