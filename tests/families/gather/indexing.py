"""The gather and the scatter in NumPy, with every mode."""

import numpy as np


def default_fill(dtype):
    if dtype.kind in "iu":
        return np.iinfo(dtype).min or np.iinfo(dtype).max
    return True if dtype.kind == "b" else np.nan


def places(indices, length, mode):
    """Where each index leads. Those that are dropped lead to `length`, just past the end."""
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, np.uint64(length))
    indices = np.clip(indices.astype(np.int64), -length - 1, length)
    place = np.where(indices < 0, indices + length, indices)
    return np.clip(place, 0, length - 1) if mode == "clip" else np.where(place < 0, length, place)


def with_spare(a, axis, value):
    """With one more slice at the end of the axis."""
    shape = list(a.shape)
    shape[axis] = 1
    return np.concatenate([a, np.full(shape, value, a.dtype)], axis)


def take(a, indices, axis=-1, mode="fill", fill_value=None):
    if axis is None:
        return take(a.ravel(), indices, 0, mode, fill_value)
    padded = with_spare(a, axis, default_fill(a.dtype) if fill_value is None else fill_value)
    return np.take_along_axis(padded, places(indices, a.shape[axis], mode), axis)


def scatter_add(a, indices, values, axis=-1, mode="fill"):
    if axis is None:
        return scatter_add(a.ravel(), indices, values, 0, mode).reshape(a.shape)
    where = list(np.indices(a.shape, sparse=True))
    where[axis] = places(indices, a.shape[axis], mode)
    padded = with_spare(a, axis, 0)
    np.add.at(padded, tuple(where), np.asarray(values).astype(a.dtype))
    return np.delete(padded, -1, axis)
