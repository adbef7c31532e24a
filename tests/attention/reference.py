"""Attention with whole scores in float64, and the calls that it is held against."""

import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from arrays import to_numpy


def exact(q, k, v, *, scale, mask=None, window_size=-1, sinks=None, softcap=None):
    (_, heads, queries, _), keys = q.shape, k.shape[2]
    k, v = (mx.repeat(a, heads // a.shape[1], 1) for a in (k, v))
    scores = (q[..., None, :] * k[:, :, None]).sum(-1) * scale  # MLX's matmul and exp are float32
    if softcap:
        scores = softcap * (1 - 2 / (np.e ** mx.minimum(2 * scores / softcap, 700) + 1))
    distance = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    seen = mx.array((distance >= 0) | (not isinstance(mask, str)))
    if window_size > 0:
        seen &= mx.array(abs(distance) < window_size)
    if isinstance(mask, mx.array):
        is_bool = mask.dtype == mx.bool_
        seen = seen & (mask if is_bool else mask > -mx.inf)
        scores = scores if is_bool else scores + mx.where(seen, mask, 0)
    sinks = mx.full((heads, 1, 1), -1e30, mx.float64) if sinks is None else sinks[:, None, None]
    scores = mx.where(seen, scores, -1e35)
    top = mx.stop_gradient(mx.maximum(scores.max(-1, keepdims=True), sinks))
    powers = np.e ** (scores - top)
    weights = powers / (powers.sum(-1, keepdims=True) + np.e ** (sinks - top))
    return (weights[..., None] * v[:, :, None]).sum(-2)


def make(queries=70, keys=None, dtype=mx.float32, heads=(4, 2), sizes=(8, 8), rows=2, **options):
    """The arrays that take gradients, by name, and the other options."""
    rng, keys = np.random.default_rng(0), keys or queries

    def normal(*shape):
        return mx.array(rng.normal(size=shape).astype(np.float32)).astype(dtype)

    size = options.pop("size", 1)
    arrays = {
        "q": size * normal(rows, queries, heads[0], sizes[0]).swapaxes(1, 2),  # as in a model
        "k": size * normal(rows, heads[1], keys, sizes[0]),
        "v": normal(rows, heads[1], keys, sizes[1]),
    }
    if options.pop("sinks", False):
        arrays["sinks"] = 1 + normal(heads[0])
    if isinstance(options.get("mask"), tuple):
        kind, axes = options.pop("mask")
        shape = [{"B": rows, "H": heads[0], "L": queries, "S": keys, "1": 1}[axis] for axis in axes]
        seen = rng.random(shape) < 0.7
        if "L" in axes:
            seen[..., 1 :: max(queries // 3, 1), :] = False
        if kind == "bool":
            options["mask"] = mx.array(seen)
        else:
            arrays["mask"] = mx.where(mx.array(seen), normal(*shape), -mx.inf)
    mx.eval(arrays)
    return arrays, {"scale": 0.3, **options}


def both_passes(function, arrays, options):
    """The result and each gradient, by name."""

    def project(arrays):
        result = function(**arrays, **options)
        direction = np.random.default_rng(1).integers(-8, 9, result.shape) / 8
        return (result * mx.array(direction).astype(result.dtype)).sum(), result

    (_, result), gradients = mx.value_and_grad(project)(arrays)
    return {"result": result, **gradients}


def assert_exact(arrays, options, function=ax.scaled_dot_product_attention):
    """Errors are shares of the norm. A GPU may multiply float32 with 10 bits of each mantissa."""
    found = both_passes(function, arrays, options)
    dtype = arrays["q"].dtype
    # The exponential magnifies the rounding of a score, which in a half type is the lesser error.
    epsilons = 4 if dtype.size == 2 else 16
    floor = 2e-3 if mx.default_device() == mx.gpu else 0
    mx.eval(found)
    with mx.stream(mx.cpu):
        wide = {name: a.astype(mx.float64) for name, a in arrays.items()}
        expected = {name: to_numpy(a) for name, a in both_passes(exact, wide, options).items()}
    for name, want in expected.items():
        assert (found[name].dtype, found[name].shape) == (dtype, want.shape)
        error = np.linalg.norm(to_numpy(found[name]) - want)
        size = max(np.linalg.norm(want), np.linalg.norm(expected["result"]) / 10)
        assert error <= max(epsilons * mx.finfo(dtype).eps, floor) * size, name
    return found
