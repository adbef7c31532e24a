from collections import defaultdict
from collections.abc import Callable

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families._case import Case, Function, uniform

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


def _case(name: str, kind: str, axis: int | None, columns: int | None) -> Case:
    ours, plain = FORMULAS[name]
    return Case(
        f"{name}/{kind}{'1M' if columns == 1 << 20 else columns or ''}",
        _along(ours, axis),
        _along(plain, axis),
        (uniform(0.5, 4),),
        ulps=ULPS[name],
        gradient_ulps=8 if columns == GRADIENT_COLUMNS else None,
        cancels=name == "var",
        columns=columns,
    )


CASES = [
    *(_case(name, "cols", 0, columns) for name in FORMULAS for columns in COLUMNS),
    *(_case(name, "rows", 1, length) for name in FORMULAS for length in ROW_LENGTHS),
    *(_case(name, "whole", None, None) for name in FORMULAS),
    Case(
        "prod",
        lambda x: ax.prod(x, 0),
        lambda x: mx.prod(x, 0),
        (uniform(0.98, 1.02),),
        ulps=ULPS["prod"],
        gradient_ulps=4,
    ),
    Case("min", lambda x: ax.min(x, 0), lambda x: mx.min(x, 0), (uniform(-4, 4),), ULPS["min"], 1),
    Case(
        "std",
        lambda x: ax.std(x, 0),
        lambda x: mx.std(x, 0),
        (uniform(-4, 4),),
        ulps=ULPS["std"],
        gradient_ulps=8,
        cancels=True,
    ),
    Case("vecdot", ax.vecdot, mx.vecdot, (uniform(0.5, 4), uniform(0.5, 4)), ULPS["vecdot"], 1),
    Case(
        "any",
        lambda x: ax.any(x, 0, map=ax.floor),
        lambda x: mx.any(mx.floor(x), 0),
        (uniform(0, 1.01),),
        ulps=ULPS["any"],
    ),
    Case(
        "all",
        lambda x: ax.all(x, 0, map=ax.floor),
        lambda x: mx.all(mx.floor(x), 0),
        (uniform(0.96, 4),),
        ulps=ULPS["all"],
    ),
    Case(
        "moments",
        lambda x: mx.stack(list(ax.moments(x, 0))),
        lambda x: mx.stack([mx.mean(x, 0), mx.var(x, 0)]),
        (uniform(0.5, 4),),
        ulps=ULPS["moments"],
    ),
]
