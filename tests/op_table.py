"""The table of ops. Every module here adds its `OPS`, and every generic suite runs over them."""

import importlib
import pkgutil

import mlx.core as mx
import pytest

from arrays import name_of

FAMILIES = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").OPS
    for module in pkgutil.iter_modules(__path__)
    if module.name != "record"
}
OPS = [op for family in FAMILIES.values() for op in family]


def each_op(condition=lambda op: True):
    return pytest.mark.parametrize("op", [op for op in OPS if condition(op)], ids=name_of)


def dtypes_on(backend, op, among=None):
    """The op's dtypes that a back end has. Only the CPU has float64."""
    dtypes = [dtype for dtype in op.dtypes if backend == "cpu" or dtype != mx.float64]
    return [dtype for dtype in dtypes if among is None or dtype in among] or dtypes[:1]
