"""What `patch` needs to know about one kind of layer, and ways to recognise one."""

import dis
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType, SimpleNamespace
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module


@dataclass(frozen=True)
class Specimen:
    """A small layer of the class to be swapped, and an input for it."""

    layer: Module
    input: mx.array
    #: Whether the gradients of its parameters are compared too.
    trains: bool = True


@dataclass(frozen=True)
class Swap:
    #: One of `KINDS`. Several swaps may share one.
    kind: str
    #: Whether the report should account for this layer, swapped or not.
    concerns: Callable[[Module], bool] = field(compare=False)
    #: Why such a layer must stay as it is, or None.
    objection: Callable[[Module], str | None] = field(compare=False)
    #: The layer's new method.
    call: Callable[..., Any]
    #: What is tried in the layer's place. It must not draw on MLX's global random state.
    specimen: Callable[[Module], Specimen]
    #: For the report: what changes in this layer, its arithmetic above all. Layers of one class
    #: with the same description share a trial.
    describe: Callable[[Module], str]
    #: Whether it moves fewer bytes or holds less memory than the original, whatever the device.
    leaner: bool
    #: The method that `call` replaces. A layer may get a swap for each of its methods.
    method: str = "__call__"
    #: Whether `call` costs a token of generation on a GPU no more than the original does.
    handles_generation: bool = False


def original_class(layer: Module) -> type:
    original: type = vars(type(layer)).get("_axpby_original", type(layer))
    return original


def foreign_call(layer: Module, known: str, method: str = "__call__") -> str | None:
    """An objection, unless the layer's method is the one written in the class of this name.

    Classes go by their names, so that recognising mlx-lm's does not import it.
    """
    module, _, name = known.rpartition(".")
    owner = next((cls for cls in original_class(layer).__mro__ if method in vars(cls)), None)
    if owner is None or (owner.__module__, owner.__qualname__) != (module, name):
        return f"{type(layer).__name__} does not have the {method} of {name}"
    # A wrapper may copy a function's names, but it has globals of its own.
    if getattr(vars(owner)[method], "__globals__", {}).get("__name__") != module:
        return f"the {method} of {name} has been replaced"
    return None


def names_in(function: object) -> tuple[str, ...]:
    """The globals and attributes that its code names."""
    return function.__code__.co_names if inspect.isfunction(function) else ()


def plain_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The same, but empty unless it is a method of one input, with no branch and no store."""
    if not names_in(function) or len(inspect.signature(function).parameters) != 2:
        return ()
    steps = list(dis.get_instructions(function))
    stores = (step.opname.startswith("STORE") and "FAST" not in step.opname for step in steps)
    if any(step.is_jump_target for step in steps) or any(stores) or function.__closure__:
        return ()
    return names_in(function)


def calls_fast(layer: Module, *ops: str) -> bool:
    """Whether it has no layers within it, and its `__call__` names one of these ops of mx.fast."""
    names = names_in(type(layer).__call__)
    return "fast" in names and any(op in names for op in ops) and len(layer.modules()) == 1


class _Globals(dict[str, Any]):
    """A module's globals as they are at each look-up, but for some that are replaced."""

    def __init__(self, module: dict[str, Any], replaced: dict[str, Any]) -> None:
        # The interpreter reads these two without asking `__missing__`.
        super().__init__({k: module[k] for k in ("__builtins__", "__name__") if k in module})
        self.update(replaced)
        self.module = module

    def __missing__(self, name: str) -> Any:
        return self.module[name]


def with_globals(function: FunctionType, replaced: dict[str, Any]) -> Callable[..., Any]:
    """The same code, which sees other values for these of its globals."""
    names = _Globals(function.__globals__, replaced)
    same = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    same.__kwdefaults__ = function.__kwdefaults__
    return same


def mx_with_fast(name: str, op: Callable[..., Any]) -> SimpleNamespace:
    """A stand-in for the module `mx`, in which this op of `mx.fast` is replaced."""
    return SimpleNamespace(**{**vars(mx), "fast": SimpleNamespace(**{**vars(mx.fast), name: op})})


def noise(seed: int, *shape: int, dtype: mx.Dtype = mx.float32) -> mx.array:
    """Normal values for a specimen."""
    return mx.random.normal(shape, key=mx.random.key(seed)).astype(dtype)
