"""What the tests of reductions share."""

import numpy as np

NAMES = ["sum", "mean", "prod", "min", "max", "all", "any", "var", "std", "logsumexp"]


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)
