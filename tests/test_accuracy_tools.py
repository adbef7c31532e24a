"""The scripts that fit the coefficients and measure the errors."""

import math

import mlx.core as mx
import pytest

from tools import fit
from tools.accuracy.functions import DTYPES, FUNCTIONS, Function
from tools.accuracy.sweep import sweep

STRIDE = 65521


def test_coefficients_are_what_the_script_fits():
    assert fit.HEADER.read_text() == fit.header()


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.label)
def test_a_sample_is_within_the_limits(function):
    for kind in function.kinds:
        for dtype in DTYPES:
            worst = sweep(function, kind, dtype, STRIDE, plain=False)[0]
            assert worst.ulps <= function.allowed(kind, dtype), (kind, dtype, hex(worst.bits))


@pytest.mark.parametrize(
    ("fault", "ulps"),
    [
        (lambda x: mx.where(x == 1, -1 - 3 * 2.0**-7, -x), 3),
        (lambda x: mx.where(x == 1, math.nan, -x), math.inf),
        (lambda x: mx.where(mx.isnan(x), 1, -x), math.inf),
        (lambda x: mx.where(x == 0, x, -x), math.inf),
    ],
    ids=["last bits", "made NaN", "lost NaN", "sign of zero"],
)
def test_a_planted_fault_is_found(fault, ulps):
    class Faulty(Function):
        def evaluate(self, x, kind, plain):
            return fault(x.astype(mx.float32))

    assert sweep(Faulty("negative"), "value", mx.bfloat16, 1, plain=False)[0].ulps == ulps
