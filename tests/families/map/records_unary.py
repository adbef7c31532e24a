from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
from scipy import special

import mlx_axpby as ax
from arrays import FLOATS, INTEGERS
from mlx_axpby._families.map import unary
from mlx_axpby._families.map.unary import GRADIENT_ULPS, ULPS
from record import Input, Op, between

REAL = (*FLOATS, mx.float64, mx.int16)
COMPLEX = (*REAL, mx.complex64)
WHOLE = (*FLOATS, mx.float64, *INTEGERS, mx.bool_)

POSITIVE = between(0.6, 9)
#: Away from every whole number and half, where the steps and kinks are.
OFF_STEPS = Input(lambda rng, s: rng.integers(-100, 100, s) / 2 + rng.uniform(0.1, 0.4, s))


@dataclass(frozen=True, kw_only=True)
class Smooth(Op):
    """An op whose reference and derivative hold for every float32, not only in its `inputs`."""

    slope: Callable
    slope_ulps: float


def smooth(name, reference, slope, domain, dtypes=REAL, call=None, **more):
    function = name.partition("-")[0]
    return Smooth(
        name,
        call or getattr(ax, name),
        lambda x: reference(x * 1.0),
        (domain,),
        dtypes,
        ULPS[function],
        plain=getattr(mx, name, None),
        slope=slope,
        slope_ulps=GRADIENT_ULPS[function],
        **more,
    )


def power(name, p):
    """The exponent is read as float32."""
    return smooth(
        name,
        lambda x: np.power(x, np.full_like(x, p)),
        lambda x: p * np.power(x, np.full_like(x, p - 1)),
        POSITIVE,
        call=lambda x: ax.powf(x, p),
    )


def exact(name, reference, dtypes=WHOLE, ulps=None, **more):
    ours, plain = getattr(ax, name), getattr(mx, name)
    return Op(name, ours, reference, (OFF_STEPS,), dtypes, ulps or ULPS[name], plain=plain, **more)


def unless_whole(function):
    return lambda x: x if x.dtype.kind in "biu" else function(x)


NUMPY = SimpleNamespace(
    **vars(np), erf=special.erf, erfinv=lambda x: np.copysign(special.erfinv(x), x)
)
WITH_COMPLEX_KERNELS = {"cos", "cosh", "exp", "sin", "sinh", "tan", "tanh"}

SMOOTH = [
    *(
        smooth(
            name,
            partial(row.value, NUMPY),
            partial(row.slope, NUMPY),
            between(*row.gentle),
            COMPLEX if name in WITH_COMPLEX_KERNELS else REAL,
        )
        for name, row in unary.SMOOTH.items()
    ),
    smooth(
        "elu",
        lambda x: np.where(x > 0, x, 1.5 * np.expm1(x)),
        lambda x: np.where(x > 0, 1, 1.5 * np.exp(x)),
        Input(lambda rng, shape: OFF_STEPS.draw(rng, shape) / 8),
        call=lambda x: ax.elu(x, 1.5),
    ),
    power("powf", -1.375),
    power("powf-cube", 3),
]

OPS = [
    *SMOOTH,
    exact("abs", np.abs, (*WHOLE, mx.complex64), ulps=2),  # for the complex modulus
    exact("ceil", unless_whole(np.ceil)),
    exact("floor", unless_whole(np.floor)),
    exact("round", unless_whole(np.rint), (*WHOLE, mx.complex64)),
    exact("negative", np.negative, (*WHOLE[:-1], mx.complex64)),
    exact("sign", lambda x: x if x.dtype == bool else np.sign(x)),
    exact("square", lambda x: x * x),
    exact("conj", np.conj, (mx.complex64, mx.float32, mx.int8)),
    exact("conjugate", np.conj, (mx.complex64,)),
    exact("logical_not", np.logical_not, (*WHOLE, mx.complex64), differentiable=False),
]
