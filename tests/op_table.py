"""The table of ops: the `OPS` of every records*.py below here. Each generic suite runs over it."""

import importlib
from pathlib import Path

import mlx.core as mx
import pytest

from arrays import name_of

_HERE = Path(__file__).parent
#: By folder, or for records_<part>.py by part.
FAMILIES = {
    path.stem.partition("_")[2] or path.parent.name: importlib.import_module(
        ".".join(path.relative_to(_HERE).with_suffix("").parts)
    ).OPS
    for path in _HERE.rglob("records*.py")
}
FAMILIES = dict(sorted(FAMILIES.items()))
OPS = [op for family in FAMILIES.values() for op in family]
EXACT_OPS = [op for op in OPS if not op.is_noisy]


def each_op(condition=lambda op: True):
    return pytest.mark.parametrize("op", [op for op in OPS if condition(op)], ids=name_of)


def dtypes_on(backend, op, among=None):
    """The op's dtypes that a back end has. Only the CPU has float64."""
    dtypes = [dtype for dtype in op.dtypes if backend == "cpu" or dtype != mx.float64]
    return [dtype for dtype in dtypes if among is None or dtype in among] or dtypes[:1]
