"""Runs a function's own code with a view of its globals in which known ops are ours.

Each global is looked up when the code reads it, and is replaced only if it is that very op. So it
does not matter what the code computes, nor by what name or alias it reaches the op.
"""

from collections.abc import Collection, Iterator, Mapping
from opcode import opmap
from types import CodeType, FunctionType, ModuleType
from typing import Any

import mlx.core as mx

from mlx_axpby._patch.swap import Function, Swap, known_as

#: Plain functions, MLX's ops, and what `mx.compile` returns.
FUNCTIONS = (FunctionType, type(mx.fast.rope), type(mx.compile(abs)))


def is_mlx_module(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("mlx")


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def names_in(function: Function) -> set[str]:
    """The globals and attributes that its code names. Empty if it cannot run with a view."""
    codes = list(_codes(function.__code__)) if isinstance(function, FunctionType) else []
    names = {name for code in codes for name in code.co_names}
    # The interpreter would assign a global in the view, behind the module's back.
    stores = {opmap["STORE_GLOBAL"], opmap["DELETE_GLOBAL"]}
    assigns = "globals" in names or any(stores.intersection(code.co_code[::2]) for code in codes)
    return set() if assigns else names


def reached_by(
    function: Function, ends: Collection[str], children: Collection[str] = ()
) -> list[Function]:
    """It, and the functions that it may call through globals. Those in `ends` are not entered.

    A name among `children` is taken for the layer's own: `self.rope` is not `mx.fast.rope`.
    """
    found = [function]
    for caller in found:
        names = set() if known_as(caller) in ends else names_in(caller)
        values = [caller.__globals__.get(name) for name in sorted(names)]
        attributes = sorted(names.difference(children) if caller is function else names)
        entered = set()
        for value in values:
            if isinstance(value, FUNCTIONS) and value not in found:
                found.append(value)
            elif is_mlx_module(value) and value not in entered:
                entered.add(value)
                values += map(vars(value).get, attributes)
    return found


class View:
    """Gives what rebound code sees in place of a value."""

    def __init__(self, swaps: Mapping[str, Swap]) -> None:
        self.swaps = swaps
        self.stand_ins: dict[object, Any] = {}

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, (ModuleType, *FUNCTIONS)):
            return value
        if value not in self.stand_ins:
            self.stand_ins[value] = self._stand_in(value)
        return self.stand_ins[value]

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return _ModuleView(value, self) if is_mlx_module(value) else value
        if (swap := self.swaps.get(known_as(value) or "")) and swap.make:
            return swap.make(value)
        if self.swaps.keys().isdisjoint(map(known_as, reached_by(value, self.swaps))):
            return value
        names = _Globals(value.__globals__, self)
        same = FunctionType(value.__code__, names, None, value.__defaults__, value.__closure__)
        for name in ("__dict__", "__kwdefaults__", "__qualname__", "__annotations__"):
            setattr(same, name, getattr(value, name))
        return same


class _Globals(dict[str, Any]):
    def __init__(self, module: dict[str, Any], view: View) -> None:
        # The interpreter reads these without asking `__missing__`.
        direct = ("__builtins__", "__name__", "__package__", "__spec__")
        super().__init__({name: module[name] for name in direct if name in module})
        self.module, self.view = module, view

    def __missing__(self, name: str) -> Any:
        return self.view(self.module[name])


class _ModuleView:
    def __init__(self, module: ModuleType, view: View) -> None:
        object.__setattr__(self, "_viewed", (module, view))

    def __getattribute__(self, name: str) -> Any:
        module, view = object.__getattribute__(self, "_viewed")
        return view(getattr(module, name))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(object.__getattribute__(self, "_viewed")[0], name, value)
