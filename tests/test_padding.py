"""Padding and cropping along an axis, beside NumPy's."""

import mlx.core as mx
import numpy as np
import pytest

from mlx_axpby import _padding

SMALL = np.arange(30, dtype=np.float32).reshape(2, 5, 3)


@pytest.mark.parametrize("as_on_metal", [False, True])
@pytest.mark.parametrize(("axis", "before", "after"), [(0, 0, 2), (1, 7, 0), (1, 2, 1), (2, 1, 4)])
def test_each_is_the_gradient_of_the_other(backend, monkeypatch, as_on_metal, axis, before, after):
    monkeypatch.setattr(_padding, "on_metal", lambda: as_on_metal)
    widths = [(before, after) if i == axis else (0, 0) for i in range(3)]
    filled = np.pad(SMALL, widths, constant_values=-1)
    small, large = mx.array(SMALL), mx.array(filled)

    def pad(a):
        return _padding.padded(a, axis, large.shape[axis], before, -1)

    def crop(a):
        return _padding.cropped(a, axis, small.shape[axis], before)

    found = [*mx.vjp(pad, [small], [large]), *mx.vjp(crop, [large], [small])]
    np.testing.assert_equal(
        [np.array(a) for (a,) in found], [filled, SMALL, SMALL, np.pad(SMALL, widths)]
    )
