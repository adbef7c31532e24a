"""What Metal allows a GPU: to take a float32 operand or result below the normal range for 0.

That covers bfloat16, which has the same range. float16's subnormals are normal in float32.
"""

import numpy as np

SMALLEST_NORMAL = 2.0**-126
#: A result below this may be lost with a subnormal that it is made from.
SMALLEST_KEPT = 2.0**-125
#: Beyond this, a slope such as log10's is subnormal, whatever cotangent it then multiplies.
LARGEST_DIVISOR = 2.0**124

#: Whether the back end under test may do so. The fixture `backend` sets it.
may_flush = False


def is_subnormal(values, bound=SMALLEST_NORMAL):
    """For a complex number, whether either part is."""
    values = np.asarray(values)
    if values.dtype.kind == "c":
        return is_subnormal(values.real, bound) | is_subnormal(values.imag, bound)
    return (np.abs(values) < bound) & (values != 0)


def flushed(values):
    """With a zero of the same sign for each subnormal."""
    values = np.array(values)
    for part in {"f": [values], "c": [values.real, values.imag]}.get(values.dtype.kind, []):
        part[is_subnormal(part)] *= 0
    return values


def allowing_for_flushed_inputs(got, function, *values):
    """`function(*values)`, or for each element where that is nearer, that of the flushed values."""
    expected = function(*values)
    if not (may_flush and got.dtype.kind in "fc" and any(is_subnormal(x).any() for x in values)):
        return expected
    with np.errstate(all="ignore"):
        other = function(*map(flushed, values))
        exact = (got == other) | (np.isnan(got) & np.isnan(other))
        return np.where(exact | (np.abs(got - other) < np.abs(got - expected)), other, expected)


def allowing_for_a_flushed_result(got, expected):
    """`expected`, but 0 where the result is 0 and may be."""
    if not may_flush:
        return expected
    if np.iscomplexobj(got):
        allowed = np.array(expected, complex)
        allowed.real = allowing_for_a_flushed_result(got.real, allowed.real)
        allowed.imag = allowing_for_a_flushed_result(got.imag, allowed.imag)
        return allowed
    return np.where((got == 0) & (np.abs(expected) < SMALLEST_KEPT), 0, expected)


def out_of_reach(*arrays):
    """Of each element, whether flushing leaves it alone in all of these arrays."""
    huge = [np.isfinite(x) & (np.abs(x) > LARGEST_DIVISOR) for x in arrays]
    return ~np.any([*huge, *(is_subnormal(x, SMALLEST_KEPT) for x in arrays)], axis=0)
