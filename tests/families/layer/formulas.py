"""The layers in NumPy's float64."""

import numpy as np


def rms_norm(x, weight=1.0, eps=0.0):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + eps) * weight


def layer_norm(x, weight=1.0, bias=0.0, eps=0.0):
    return rms_norm(x - x.sum(-1, keepdims=True) / x.shape[-1], weight, eps) + bias


def norm_gradients(x, weight, cotangent, eps, centres):
    """Of x, the weight and the bias."""

    def centred(a):
        return a - a.mean(-1, keepdims=True) if centres else a

    rstd = 1 / np.sqrt((centred(x) ** 2).mean(-1, keepdims=True) + eps)
    unit, dnorm = centred(x) * rstd, cotangent * weight
    rows = tuple(range(x.ndim - 1))
    dx = rstd * (centred(dnorm) - unit * (dnorm * unit).mean(-1, keepdims=True))
    return dx, (cotangent * unit).sum(rows), cotangent.sum(rows)


def pairs(dims, traditional):
    if traditional:
        return slice(0, dims, 2), slice(1, dims, 2)
    return slice(dims // 2), slice(dims // 2, dims)


def rope(a, dims, *, traditional, base, scale, offset, freqs=None):
    freqs = base ** (np.arange(0, dims, 2) / dims) if freqs is None else freqs
    starts = np.reshape(offset, (-1,) + (1,) * (a.ndim - 1))
    angles = scale * (starts + np.arange(a.shape[-2])[:, None]) / freqs
    first, second = pairs(dims, traditional)
    turned = (a[..., first] + 1j * a[..., second]) * np.exp(1j * angles)
    result = a.copy()
    result[..., first], result[..., second] = turned.real, turned.imag
    return result


def pair_sizes(a, dims, traditional):
    """What a rotation's errors are measured against."""
    first, second = pairs(dims, traditional)
    sizes = np.abs(a)
    sizes[..., first] = sizes[..., second] = np.hypot(a[..., first], a[..., second])
    return sizes
