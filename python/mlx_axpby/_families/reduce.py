from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import (
    EACH_DTYPE,
    EACH_LAYOUT,
    SUBNORMALS,
    VOCABULARY,
    WIDE,
    Case,
    Function,
    Source,
    Trial,
    among,
    mostly,
    uniform,
    whole,
)

#: Narrow, a few vectors, ragged, wide, and wider than a cache.
COLUMNS = (4, 64, 1000, 8192, 1 << 20)
GRADIENT_COLUMNS = 8192
ROW_LENGTHS = (4, 64, 1000, 50257)

#: The error allowed in float32, by op. The tests hold the ops to it too.
ULPS: dict[str, float] = defaultdict(lambda: 4.0, prod=1, min=0, max=0, any=0, all=0)

#: Takes the input and the axis.
Formula = Callable[..., mx.array]

#: Ours, then MLX's, by name.
FORMULAS: dict[str, tuple[Formula, Formula]] = {
    "sum": (ax.sum, mx.sum),
    "max": (ax.max, mx.max),
    "mean_abs": (
        lambda x, axis: ax.mean(x, axis, map=ax.abs),
        lambda x, axis: mx.mean(mx.abs(x), axis),
    ),
    "sum_square": (
        lambda x, axis: ax.sum(x, axis, map=ax.square),
        lambda x, axis: mx.sum(mx.square(x), axis),
    ),
    "var": (ax.var, mx.var),
    "logsumexp": (ax.logsumexp, mx.logsumexp),
}


def _along(formula: Formula, axis: int | None) -> Function:
    return lambda x: formula(x, axis)


#: Limits that cut small arrays into parts, and that make them seem enough to fill the GPU.
PARTS = {"min_thread_terms": 1, "min_lane_terms": 8, "reduce_grain": 16, "thread_grain": 64}
BUSY = {"reduce_groups": 2, **WIDE}

#: For every reducer: its states are merged within a subgroup, and by a second launch.
MERGES = (*EACH_DTYPE, Trial((700, 12), limits=PARTS))

#: Each shape of subgroup and each way to load, by axis.
PLANS = {
    0: (
        Trial((700, 3), limits=PARTS),
        Trial((261, 136), mx.bfloat16, limits=PARTS),
        Trial((9, 4200)),
        Trial((20, 1031), limits=BUSY),
    ),
    1: (
        Trial((1100, 4)),
        Trial((70, 64), limits=BUSY),
        Trial((3, 4099), mx.bfloat16, limits=PARTS),
        Trial((2, VOCABULARY)),
    ),
    None: (Trial((3, 4099), limits=PARTS),),
}

TERMS = uniform(0.5, 4)


def _trials(name: str, axis: int | None) -> tuple[Trial, ...]:
    """Subgroups differ between states that are cheap and costly to merge, and not otherwise."""
    return (
        *(MERGES if axis == 0 else EACH_DTYPE),
        *(PLANS[axis] if name in ("sum", "var", "logsumexp") else ()),
        *(EACH_LAYOUT if name == "sum" and axis is not None else ()),
    )


def _exact_logsumexp(x: mx.array, axis: int | None) -> mx.array:
    return mx.log(mx.exp(x).sum(axis))


def _case(name: str, kind: str, axis: int | None, columns: int | None) -> Case:
    """Those of one kind differ only in the shape that is timed, so one of them is checked."""
    ours, plain = FORMULAS[name]
    return Case(
        f"{name}/{kind}{'1M' if columns == 1 << 20 else columns or ''}",
        _along(ours, axis),
        _along(plain, axis),
        (TERMS,),
        ULPS[name],
        gradient_ulps=8,
        exact=_along(_exact_logsumexp, axis) if name == "logsumexp" else None,
        gradient_cancels=name == "var",
        trials=_trials(name, axis) if columns in (None, 1000) else (),
        gradient_timed=columns == GRADIENT_COLUMNS,
        columns=columns,
    )


def _of_columns(name: str, source: Source, gradient_ulps: float | None, **changes: Any) -> Case:
    op = name.partition("/")[0]
    ours, plain = (_along(getattr(library, op), 0) for library in (ax, mx))
    usual = Case(name, ours, plain, (source,), ULPS[op], gradient_ulps, trials=MERGES)
    return replace(usual, **changes)


def _of_floors(name: str, source: Source) -> Case:
    return _of_columns(
        name,
        source,
        None,
        ours=lambda x: getattr(ax, name)(x, 0, map=ax.floor),
        plain=lambda x: getattr(mx, name)(mx.floor(x), 0),
    )


#: Parts of 32-bit results are combined with atomics.
INTEGERS = tuple(Trial((700, 12), dtype, limits=PARTS) for dtype in (mx.int32, mx.int64))

CASES = [
    *(_case(name, "cols", 0, columns) for name in FORMULAS for columns in COLUMNS),
    *(_case(name, "rows", 1, length) for name in FORMULAS for length in ROW_LENGTHS),
    *(_case(name, "whole", None, None) for name in FORMULAS),
    _of_columns("prod", uniform(0.98, 1.02), 4, gradient_timed=True),
    _of_columns("min", uniform(-4, 4), 1, gradient_timed=True),
    _of_columns("std", uniform(-4, 4), 8, gradient_cancels=True, gradient_timed=True),
    Case("vecdot", ax.vecdot, mx.vecdot, (TERMS, TERMS), ULPS["vecdot"], 1, gradient_timed=True),
    _of_floors("any", uniform(0, 1.002)),
    _of_floors("all", uniform(0.99, 4)),
    Case(
        "moments",
        lambda x: ax.moments(x, 0),
        lambda x: (mx.mean(x, 0), mx.var(x, 0)),
        (TERMS,),
        ULPS["moments"],
        gradient_ulps=8,
        gradient_cancels=True,
        trials=MERGES,
    ),
    *(
        _of_columns(f"{op}/integers", whole(-999, 999), None, trials=INTEGERS, timed=False)
        for op in ("sum", "min", "max")
    ),
    _of_columns("mean", TERMS, 1, timed=False),
    _of_columns("max/nan", mostly(TERMS, among(mx.nan), 0.002), None, timed=False),
    _of_columns("any/subnormal", mostly(among(0), SUBNORMALS, 0.002), None, timed=False),
    _of_columns("all/subnormal", mostly(SUBNORMALS, among(0), 0.002), None, timed=False),
]
