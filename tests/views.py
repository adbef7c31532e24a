"""Every kind of view. Each takes a row-major array and lays the same values out another way."""

import mlx.core as mx
import numpy as np
from hypothesis import strategies as st

from mlx_axpby import _ext


def lay_out(a, order=None, steps=None, margin=0):
    """The values of `a`, with its axes in `order` in memory, `steps` apart, inside a margin.

    What lies between the values is garbage, so a kernel that strays gives a wrong answer.
    """
    order = list(range(a.ndim) if order is None else order)
    steps = steps or [1] * a.ndim
    if a.size == 0 or a.ndim == 0:
        return a
    raw = np.array(a.view(mx.uint16) if a.dtype == mx.bfloat16 else a)
    lengths = [n * abs(step) + margin for n, step in zip(a.shape, steps, strict=True)]
    memory = np.full([lengths[axis] for axis in order], 77).astype(raw.dtype)
    window = tuple(slice(margin, None, abs(step)) for step in steps)
    direction = tuple(slice(None, None, 1 if step > 0 else -1) for step in steps)
    back = [int(axis) for axis in np.argsort(order)]
    memory.transpose(back)[window][direction] = raw
    whole = mx.array(memory).view(a.dtype) if a.dtype == mx.bfloat16 else mx.array(memory, a.dtype)
    view = whole.transpose(back)[window][direction]
    mx.eval(view)
    return view


def unaligned(a):
    return lay_out(a.reshape(-1), margin=1).reshape(a.shape)


def foreign(a):
    """In a buffer that itself starts off a vector's boundary, as NumPy's memory may.

    MLX wraps that without a copy only on a Mac. Where it has no GPU, we make such a buffer.
    """
    if a.size == 0:
        return a
    if not mx.is_available(mx.gpu):
        return _ext._as_foreign(unaligned(a))
    octets = np.array(a.reshape(-1).view(mx.uint8, stream=mx.cpu))
    longer = np.concatenate([np.zeros(a.itemsize, np.uint8), octets])
    return mx.asarray(longer[a.itemsize :]).view(a.dtype).reshape(a.shape)


def broadcast_along(axis):
    """Unlike the others, this changes the values: it repeats the first slice."""

    def broadcast(a):
        if a.size == 0 or a.ndim == 0:
            return a
        return mx.broadcast_to(mx.take(a, mx.array([0]), axis), a.shape)

    return broadcast


VIEWS = {
    "contiguous": lambda a: a,
    "unaligned": unaligned,
    "foreign": foreign,
    "transposed": lambda a: lay_out(a, order=range(a.ndim)[::-1]),
    "transposed_slice": lambda a: lay_out(a, order=range(a.ndim)[::-1], margin=1),
    "aligned_slice": lambda a: lay_out(a, margin=8),
    "slice": lambda a: lay_out(a, margin=3),
    "stepped": lambda a: lay_out(a, steps=[2] * a.ndim),
    "reversed": lambda a: lay_out(a, steps=[-1] * a.ndim),
    "rows_repeated": broadcast_along(0),
    "columns_repeated": broadcast_along(-1),
}


@st.composite
def any_view(draw, a):
    """A hypothesis strategy for a layout of `a`, which may repeat one of its slices."""
    order = draw(st.permutations(range(a.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2, -3])) for _ in range(a.ndim)]
    view = lay_out(a, order, steps, draw(st.sampled_from([0, 0, 1, 4])))
    if a.ndim and a.size and draw(st.integers(0, 4)) == 0:
        first = (slice(None),) * draw(st.integers(0, a.ndim - 1)) + (slice(0, 1),)
        view = mx.broadcast_to(view[first], a.shape)
    return view
