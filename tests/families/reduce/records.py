import mlx.core as mx
import mpmath
import numpy as np

import mlx_axpby as ax
from arrays import FLOATS
from mlx_axpby._families.reduce import ULPS
from record import Input, Op, between

REALS = (*FLOATS, mx.float64)
SOME_INTEGERS = (mx.bool_, mx.int8, mx.uint16, mx.int32, mx.uint64)
#: Small, since the generic suites take the sine of a result, which magnifies its last bit.
ANY = between(-0.6, 0.6)
POSITIVE = between(0.1, 0.4)
WHOLE = between(0.4, 9)
#: Long products of these stay in range.
FACTORS = Input(lambda rng, shape: rng.choice([-1, 1], shape) * 2 ** rng.uniform(-0.2, 0.2, shape))
#: Far enough apart for finite differences.
DISTINCT = Input(lambda rng, shape: rng.permutation(np.prod(shape)).reshape(shape) / 64 - 0.13)
MOSTLY_ZERO = Input(lambda rng, shape: 1.0 * (rng.random(shape) < 0.05))
ROW = Input(lambda rng, shape: rng.uniform(0.5, 1, shape[-1:]))


def prod(x, axis, keepdims):
    """Rounded once, so that float64 can be judged. `long double` is no wider on Apple silicon."""
    with mpmath.workprec(100):
        exact = np.frompyfunc(mpmath.mpf, 1, 1)(x).prod(axis, keepdims=keepdims)
    return np.asarray(exact, float)


def mean(x, axis=None, keepdims=False):
    """NumPy's warns about an empty array."""
    return x.sum(axis, keepdims=keepdims) / np.ones(x.shape).sum(axis, keepdims=keepdims)


def var(x, axis=None, keepdims=False):
    return mean((x - mean(x, axis, True)) ** 2, axis, keepdims)


def reduction(name, reference, source=POSITIVE, axis=0, keepdims=False, map=None, **record):
    """`map` is a unary function's name in this package, MLX and NumPy alike."""
    op = name.partition("-")[0]
    options = {"map": getattr(ax, map)} if map else {}

    def mapped(library, x):
        return getattr(library, map)(x) if map else x

    defaults = {
        "dtypes": REALS,
        "ulps": ULPS[op],
        "plain": lambda x: getattr(mx, op)(mapped(mx, x), axis, keepdims),
        "min_ndim": 0 if axis is None else np.size(axis),
        "portable_bits": False,
    }
    return Op(
        name,
        lambda x: getattr(ax, op)(x, axis, keepdims, **options),
        lambda x: reference(mapped(np, x), axis=axis, keepdims=keepdims),
        (source,),
        **(defaults | record),
    )


def vecdot(name, inputs, axis, dtypes):
    return Op(
        name,
        lambda a, b: ax.vecdot(a, b, axis),
        lambda a, b: (np.conj(a) * b).sum(axis),
        inputs,
        dtypes,
        ulps=ULPS["vecdot"],
        magnitude=lambda a, b: np.abs(a * b).sum(axis),
        plain=lambda a, b: mx.sum(mx.conj(a) * b, axis),
        min_ndim=1,
        portable_bits=False,
    )


def logsumexp(x, axis, keepdims):
    return np.log(np.exp(x.astype(float)).sum(axis, keepdims=keepdims))


OPS = [
    reduction("sum", np.sum, dtypes=(*REALS, mx.complex64)),
    reduction("sum-integers", np.sum, WHOLE, dtypes=SOME_INTEGERS[::-1], differentiable=False),
    reduction("sum-square", np.sum, ANY, (0, -1), True, "square"),
    reduction("mean", mean, WHOLE, None, dtypes=(*REALS, mx.complex64, *SOME_INTEGERS)),
    reduction("mean-abs", mean, FACTORS, map="abs", dtypes=(*REALS, mx.complex64)),
    reduction("prod", prod, FACTORS),
    reduction("min", np.min, DISTINCT, -1, dtypes=(*REALS, *SOME_INTEGERS), takes_empty=False),
    reduction("max-abs", np.max, DISTINCT, map="abs", takes_empty=False),
    reduction("all", np.all, WHOLE, dtypes=(*REALS, *SOME_INTEGERS), differentiable=False),
    reduction(
        "any", np.any, MOSTLY_ZERO, -1, dtypes=(*REALS, *SOME_INTEGERS), differentiable=False
    ),
    reduction("var", var, ANY),
    reduction("std", lambda x, **k: np.sqrt(var(x, **k)), ANY, -1, True),
    reduction("logsumexp", logsumexp, dtypes=(*REALS, mx.int8)),
    Op(
        "moments",
        lambda x: ax.axpby(*ax.moments(x, 0), 1, 1),
        lambda x: mean(x, 0) + var(x, 0),
        (POSITIVE,),
        (mx.float32, mx.float64),
        ulps=ULPS["moments"],
        min_ndim=1,
        portable_bits=False,
    ),
    vecdot("vecdot", (ANY, ANY), -1, (*REALS, mx.complex64, mx.int8)),
    vecdot("vecdot-broadcast", (ROW, ANY), 0, (mx.float32, mx.bfloat16, mx.complex64)),
]
