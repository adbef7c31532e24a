import math

import mlx.core as mx

import mlx_axpby as ax
from arrays import FLOATS
from families.gather import indexing
from record import Input, Op

#: Sums of sixteenths are exact in float32, in any order.
ANY = Input(lambda rng, shape: rng.integers(-64, 64, shape) / 16)
INEXACT = (*FLOATS, mx.float64, mx.complex64)
EVERY_WIDTH = (*INEXACT, mx.bool_, mx.int8, mx.uint16, mx.int32, mx.int64)


def indices(axis, shape_of=lambda shape: shape, dtype=mx.int32):
    """Some are negative, and a few are out of range."""

    def draw(rng, shape):
        length = math.prod(shape) if axis is None else shape[axis]
        return rng.integers(-length - 1, length + 1, shape_of(shape))

    return Input(draw, dtype)


ROWS = indices(0, lambda shape: shape[:1] + (1,) * (len(shape) - 1), mx.int64)
FLAT = indices(None, lambda shape: (math.prod(shape),))


def take(variant, picks, axis, dtypes=(mx.float32, mx.bfloat16), mode="fill"):
    return Op(
        f"take_along_axis-{variant}",
        lambda a, i: ax.take_along_axis(a, i, axis, mode=mode, fill_value=1),
        lambda a, i: indexing.take(a, i, axis, mode, 1),
        (ANY, picks),
        dtypes,
        ulps=0,
        plain=lambda a, i: mx.take_along_axis(a, i, axis),
        min_ndim=0 if axis is None else 1,
        portable_bits=False,  # a GPU adds up the gradient in any order
    )


def scatter(variant, picks, values, axis, dtypes=(mx.float32, mx.bfloat16), mode="fill"):
    return Op(
        f"scatter_add_along_axis-{variant}",
        lambda a, i, v: ax.scatter_add_along_axis(a, i, v, axis, mode=mode),
        lambda a, i, v: indexing.scatter_add(a, i, v, axis, mode),
        (ANY, picks, values),
        dtypes,
        ulps=0,
        min_ndim=0 if axis is None else 1,
        portable_bits=False,
        repeatable_on_gpu=False,
    )


OPS = [
    take("last", indices(-1), -1, EVERY_WIDTH),
    take("first", indices(0), 0, mode="clip"),
    take("rows", ROWS, 0),
    take("flat", FLAT, None),
    Op(
        "embedding",
        ax.embedding,
        lambda a, i: a[i.astype(int)],
        (ANY, Input(lambda rng, shape: rng.integers(-shape[0], shape[0], (2, 3)), mx.int32)),
        ulps=0,
        plain=lambda a, i: a[i],
        min_ndim=1,
        takes_empty=False,
        portable_bits=False,
    ),
    scatter("last", indices(-1), ANY, -1, EVERY_WIDTH),
    scatter("rows", ROWS, Input(ANY.draw, mx.float32), 0, INEXACT, mode="clip"),
    scatter("flat", FLAT, Input(lambda rng, _: ANY.draw(rng, ())), None),
]
