from collections.abc import Callable
from functools import partial

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import (
    EACH_DTYPE,
    EACH_LAYOUT,
    WIDE,
    Case,
    Shape,
    Source,
    Trial,
    reshaped,
    uniform,
    whole,
)

#: The shape of the indices, from the table's.
Picks = Callable[[Shape], Shape]

#: Tiles and strips of a few elements.
SMALL = {"table_cache_bytes": 2048, "table_stage_bytes": 512, "table_strip_bytes": 4096}

TABLE = uniform(-4, 4)


def _indices(axis: int, picks: Picks = lambda shape: shape, margin: int = 0) -> Source:
    """They reach `margin` past the table's end."""
    return lambda shape, _, key: mx.random.randint(0, shape[axis] + margin, picks(shape), key=key)


def _traffic(inputs: list[mx.array], result: mx.array) -> int:
    """The backward pass reads the cotangent, which comes last, in place of the table."""
    return sum(a.nbytes for a in inputs[-2:]) + result.nbytes


def _in_both_widths(shape: Shape, dtype: mx.Dtype, limits: dict[str, int]) -> tuple[Trial, ...]:
    return Trial(shape, dtype, limits=limits), Trial(shape, dtype, limits=limits | WIDE)


def _take(name: str, axis: int, indices: Source, *trials: Trial) -> Case:
    return Case(
        name,
        partial(ax.take_along_axis, axis=axis),
        partial(mx.take_along_axis, axis=axis),
        (TABLE, indices),
        ulps=0,
        gradient_ulps=4,
        trials=(*EACH_DTYPE, *trials),
        gradient_timed=True,
        traffic=_traffic,
    )


def _plain_scatter(a: mx.array, indices: mx.array, values: mx.array, axis: int) -> mx.array:
    rows, columns = mx.arange(a.shape[0])[:, None], mx.arange(a.shape[1])
    return a.at[(indices, columns) if axis == 0 else (rows, indices)].add(values)


def _scatter(plan: str, axis: int, picks: Picks, *trials: Trial) -> Case:
    """One index serves a whole row if `picks` gives one column."""

    def of_values(shape: Shape) -> Shape:
        return (picks(shape)[0], shape[1]) if axis == 0 else picks(shape)

    return Case(
        f"scatter_add/{plan}",
        partial(ax.scatter_add_along_axis, axis=axis),
        partial(_plain_scatter, axis=axis),
        (whole(-9, 10), _indices(axis, picks), reshaped(whole(-9, 10), of_values)),
        ulps=0,
        gradient_ulps=0,
        trials=trials,
        timed=False,
    )


def _plain_outside(a: mx.array, indices: mx.array) -> tuple[mx.array, mx.array]:
    clipped = mx.take_along_axis(a, mx.minimum(indices, a.shape[-1] - 1), -1)
    return clipped, mx.where(indices < a.shape[-1], clipped, 7)


CASES = [
    _take(
        "take_along_axis",
        -1,
        _indices(-1),
        *EACH_LAYOUT,
        Trial(limits=WIDE),
        Trial(dtype=mx.int8),
        *_in_both_widths((5, 301), mx.float32, SMALL),
    ),
    _take("take_columns", 0, _indices(0), Trial((20, 148), limits=SMALL)),
    _take("take_rows", 0, _indices(0, lambda shape: (shape[0], 1)), Trial((300, 72))),
    Case(
        "embedding",
        ax.embedding,
        lambda table, tokens: table[tokens],
        (TABLE, _indices(0, lambda shape: (4, shape[0]))),
        ulps=0,
        gradient_ulps=4,
        timed=False,
    ),
    Case(
        "take_along_axis/outside",
        lambda a, indices: (
            ax.take_along_axis(a, indices, mode="clip"),
            ax.take_along_axis(a, indices, fill_value=7),
        ),
        _plain_outside,
        (TABLE, _indices(-1, margin=3)),
        ulps=0,
        gradient_ulps=4,
        trials=(Trial(), Trial(limits=SMALL)),
        timed=False,
    ),
    Case(
        "take_along_axis/flat",
        partial(ax.take_along_axis, axis=None),
        partial(mx.take_along_axis, axis=None),
        (TABLE, _indices(-1, lambda shape: (200,))),
        ulps=0,
        gradient_ulps=4,
        trials=(Trial(layout="transposed"),),
        timed=False,
    ),
    Case(
        "scatter_add_along_axis",
        ax.scatter_add_along_axis,
        partial(_plain_scatter, axis=1),
        (uniform(0.5, 2), _indices(-1), uniform(0.5, 2)),
        ulps=4,
        gradient_ulps=0,
        trials=(*EACH_DTYPE, Trial(dtype=mx.int32)),
    ),
    _scatter(
        "long_lanes",
        1,
        lambda shape: (shape[0], 1100),
        *_in_both_widths((3, 300), mx.bfloat16, SMALL),
        Trial((3, 300), limits=SMALL),
        Trial((3, 300), mx.int16, limits=SMALL),
    ),
    _scatter("histogram", 1, lambda shape: (1, 33000), Trial((1, 70)), Trial((1, 70), mx.int32)),
    _scatter(
        "rows",
        0,
        lambda shape: (2500, 1),
        *_in_both_widths((300, 32), mx.float32, {"table_stage_bytes": 1 << 14}),
        Trial((300, 35), mx.bfloat16, limits=SMALL),
    ),
    _scatter("columns", 0, lambda shape: (24, shape[1]), Trial((20, 148), limits=SMALL)),
]
