from collections.abc import Callable
from functools import partial

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import Case, Shape, Source, uniform


def _indices(axis: int, shape_of: Callable[[Shape], Shape] = lambda shape: shape) -> Source:
    return lambda shape, _, key: mx.random.randint(0, shape[axis], shape_of(shape), key=key)


def _traffic(inputs: list[mx.array], result: mx.array) -> int:
    """The backward pass reads the cotangent, which comes last, in place of the table."""
    return sum(a.nbytes for a in inputs[-2:]) + result.nbytes


def _take(name: str, axis: int, indices: Source) -> Case:
    return Case(
        name,
        partial(ax.take_along_axis, axis=axis),
        partial(mx.take_along_axis, axis=axis),
        (uniform(-4, 4), indices),
        ulps=0,
        gradient_ulps=4,
        traffic=_traffic,
    )


CASES = [
    _take("take_along_axis", -1, _indices(-1)),
    _take("take_columns", 0, _indices(0)),
    _take("take_rows", 0, _indices(0, lambda shape: (shape[0], 1))),
    Case(
        "scatter_add_along_axis",
        ax.scatter_add_along_axis,
        lambda a, i, values: a.at[mx.arange(len(a))[:, None], i].add(values),
        (uniform(0.5, 2), _indices(-1), uniform(0.5, 2)),
        ulps=4,
    ),
]
