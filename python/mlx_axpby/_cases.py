"""The calls that the command line checks and times, each beside the same call in plain MLX."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import mlx.core as mx

import mlx_axpby as ax

Function = Callable[..., mx.array]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    name: str
    ours: Function
    plain: Function
    #: One range for each input, which is drawn uniformly from it.
    ranges: tuple[tuple[float, float], ...]
    #: The error allowed in float32. A half type is allowed 0.51.
    ulps: float

    def inputs(self, shape: Shape, dtype: mx.Dtype, transposed: bool = False) -> list[mx.array]:
        """Seeded inputs. With ``transposed``, the first is a transposed view."""
        arrays = []
        for i, (low, high) in enumerate(self.ranges):
            flip = transposed and i == 0
            values = mx.random.uniform(
                low, high, shape[::-1] if flip else shape, key=mx.random.key(i)
            ).astype(dtype)
            arrays.append(values.T if flip else values)
        mx.eval(arrays)
        return arrays

    def reference(self, inputs: list[mx.array]) -> mx.array:
        """The result in float64, on the CPU."""
        with mx.stream(mx.cpu):
            return self.plain(*(a.astype(mx.float64) for a in inputs))


def cases() -> Iterator[Case]:
    yield Case(
        "axpby",
        lambda x, y: ax.axpby(x, y, 0.75, -1.5),
        lambda x, y: 0.75 * x - 1.5 * y,
        ((0, 4), (-4, 0)),
        ulps=1,
    )


def devices() -> dict[str, mx.Device]:
    """Every device present, by the name of its back end."""
    found = {"cpu": mx.Device(mx.cpu)}
    if mx.is_available(mx.Device(mx.gpu)):
        found[str(ax.info()["gpu"])] = mx.Device(mx.gpu)
    return found


def dtype_name(dtype: mx.Dtype) -> str:
    return str(dtype).rpartition(".")[2]


def worst_ulps(result: mx.array, reference: mx.array) -> float:
    """The largest error, in units in the last place of the result's type."""
    limits = mx.finfo(result.dtype)
    with mx.stream(mx.cpu):
        wide = result.astype(mx.float64)
        size = mx.maximum(mx.abs(reference), float(limits.smallest_normal))
        binade = (size.view(mx.int64) >> 52 << 52).view(mx.float64)
        error = mx.abs(wide - reference) / binade / float(limits.eps)
        agree = (result == reference.astype(result.dtype)) & mx.isinf(result)
        agree |= mx.isnan(wide) & mx.isnan(reference)
        error = mx.where(agree, 0, mx.where(mx.isnan(error), math.inf, error))
        return float(error.max()) if error.size else 0.0


def allowed_ulps(case: Case, dtype: mx.Dtype) -> float:
    return case.ulps if dtype == mx.float32 else 0.51
