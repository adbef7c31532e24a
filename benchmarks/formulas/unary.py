import importlib

import numpy as np
from scipy import special

from formulas import Formula
from mlx_axpby._families.map.unary import CASES


def formulas(library: str) -> dict[str, Formula]:
    module = importlib.import_module("jax.numpy" if library == "jax" else library)
    known = {case.name: getattr(module, case.name, None) for case in CASES}
    known["powf"] = lambda x: x**1.375
    if library == "torch":
        return known | {"elu": module.nn.functional.elu}
    if library == "jax":
        from jax import lax, nn

        own = {"erf": lax.erf, "erfinv": lax.erf_inv, "rsqrt": lax.rsqrt}
        return known | own | {"sigmoid": nn.sigmoid, "elu": nn.elu}
    return known | {
        "erf": special.erf,
        "erfinv": special.erfinv,
        "sigmoid": special.expit,
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    }
