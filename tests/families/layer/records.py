import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from arrays import FLOATS
from families.layer import formulas
from mlx_axpby._families.layer import ULPS
from record import Input, Op, between

#: Large, so that the shortest rows are well conditioned too.
EPS = 0.5
ANY = between(-4, 4)
WEIGHT = Input(lambda rng, shape: rng.uniform(0.5, 2, shape[-1:]))
#: Rope needs three axes, and a pair of features.
HEADS = Input(
    lambda rng, shape: ANY.draw(rng, (*(1, 1, *shape)[-max(len(shape), 3) : -1], shape[-1] + 4))
)
HEAD_WEIGHT = Input(lambda rng, shape: WEIGHT.draw(rng, (shape[-1] + 4,)))
OFFSETS = Input(lambda rng, shape: rng.integers(-9, 10**6, len(HEADS.draw(rng, shape))), mx.int32)

HALVES = {"traditional": False, "base": 50.0, "scale": 1.0, "offset": 3}
NEIGHBOURS = {"traditional": True, "base": None, "scale": 0.5}
FREQS = np.array([1.0, 7.5], np.float32)

OPS = [
    Op(
        "rms_norm",
        lambda x, w: ax.rms_norm(x, w, EPS, offset=1),
        lambda x, w: formulas.rms_norm(x, 1 + w, EPS),
        (ANY, WEIGHT),
        ulps=ULPS["rms_norm"],
        min_ndim=1,
        portable_bits=False,
    ),
    Op(
        "layer_norm",
        lambda x, w, b: ax.layer_norm(x, w, b, EPS),
        lambda x, w, b: formulas.layer_norm(x, w, b, EPS),
        (ANY, WEIGHT, WEIGHT),
        ulps=ULPS["layer_norm"],
        magnitude=lambda x, w, b: np.abs(formulas.layer_norm(x, w, 0, EPS)) + b,
        min_ndim=1,
        portable_bits=False,
    ),
    Op(
        "rope",
        lambda a, offset: ax.rope(a, 4, **NEIGHBOURS, offset=offset, freqs=FREQS),
        lambda a, offset: formulas.rope(a, 4, **NEIGHBOURS, offset=offset, freqs=FREQS),
        (HEADS, OFFSETS),
        FLOATS,
        ulps=ULPS["rope"],
        magnitude=lambda a, offset: formulas.pair_sizes(a, 4, True),
        min_ndim=1,
        smallest_kept=2.0**-100,  # one of its two products may be subnormal
    ),
    Op(
        "rope-rms_norm",
        lambda x, w: ax.rope(ax.rms_norm(x, w, EPS), 4, **HALVES),
        lambda x, w: formulas.rope(formulas.rms_norm(x, w, EPS), 4, **HALVES),
        (HEADS, HEAD_WEIGHT),
        FLOATS,
        ulps=ULPS["rope"] + ULPS["rms_norm"],
        magnitude=lambda x, w: formulas.pair_sizes(formulas.rms_norm(x, w, EPS), 4, False),
        min_ndim=1,
        checks_arguments=False,
        portable_bits=False,
    ),
]
