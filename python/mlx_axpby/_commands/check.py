"""``python -m mlx_axpby check``: runs every op on every device against float64."""

import platform

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families import cases, families
from mlx_axpby._families._case import Case, dtype_name

DTYPES = (mx.float32, mx.float16, mx.bfloat16)

#: Odd sizes, longer than a tile, so that every kernel meets both its full and its ragged path.
SHAPE = (75, 134)


def _devices() -> dict[str, mx.Device]:
    """Every device present, by the name of its back end."""
    found = {"cpu": mx.Device(mx.cpu)}
    if mx.is_available(mx.Device(mx.gpu)):
        found[str(ax.info()["gpu"])] = mx.Device(mx.gpu)
    return found


def _worst_over_layouts(case: Case, dtype: mx.Dtype) -> tuple[float, float]:
    """The largest error, and the largest allowed."""
    contiguous = case.inputs(SHAPE, dtype)
    reversed_rows = [a[::-1] if a.ndim == 2 else a for a in contiguous]
    return max(map(case.error, [contiguous, case.inputs(SHAPE, dtype, True), reversed_rows]))


def _check(case: Case) -> tuple[bool, str]:
    """Whether the case passes on the default device, and its line of the report."""
    try:
        outcomes = [_worst_over_layouts(case, dtype) for dtype in DTYPES]
    except Exception as error:  # the report should cover the other ops too
        return False, f"FAILED: {type(error).__name__}: {error}"
    passed = all(error <= allowed for error, allowed in outcomes)
    errors = "".join(f"{error:10.3g}" for error, _ in outcomes)
    return passed, f"{errors}  {'ok' if passed else 'FAILED'}"


def run() -> int:
    print(f"mlx-axpby {ax.info()}")
    print(f"Python {platform.python_version()}, {platform.platform()}")
    if ax.info()["gpu"] and (problem := ax._ext._load_gpu()):
        print(problem)
    verdicts = []
    for backend, device in _devices().items():
        print(f"\n{backend} ({mx.device_info(device).get('device_name')}), worst error in ULPs")
        print(" " * 24 + "".join(f"{dtype_name(dtype):>10}" for dtype in DTYPES))
        with mx.stream(device):
            for case in (case for family in families() for case in cases(family)):
                passed, line = _check(case)
                verdicts.append(passed)
                print(f"{case.name:<24}{line}", flush=True)
    print(f"\n{sum(verdicts)} of {len(verdicts)} checks passed")
    return 0 if all(verdicts) else 1
