"""`patch` and `unpatch`.

There are two moves, and neither guesses. A method that `table.py` lists is replaced whole. Any
other method runs its own code, in which the ops that the table lists are ours: see `rebind.py`.
"""

import warnings
from collections.abc import Iterable, Iterator
from functools import cache

from mlx.nn.layers.base import Module

from mlx_axpby._arguments import wrong_type
from mlx_axpby._info import on_metal
from mlx_axpby._patch import classes
from mlx_axpby._patch.rebind import reached_by
from mlx_axpby._patch.report import Entry, Report
from mlx_axpby._patch.swap import (
    Function,
    Swap,
    dtype_of,
    known_as,
    original_class,
    swaps_of,
    width_of,
)
from mlx_axpby._patch.table import KINDS as KINDS
from mlx_axpby._patch.table import SWAPS
from mlx_axpby._patch.trial import as_reason, try_swap

SKIPPED = "skipped"
UNMEASURED = "not timed on Metal, and not sure to move fewer bytes there"


def patch(model: Module, *, skip: Iterable[str] = (), unmeasured: bool = False) -> Report:
    """Make a model use our ops, in place, and report what was swapped and what was left.

    Call it after LoRA layers are added and the rest is frozen, and before the step is compiled.
    Calling it again is harmless. Parameters keep their names, shapes, dtypes and values, and no
    class is changed. A layer computes what it did before, up to rounding. A bfloat16 model's LoRA
    matmuls become bfloat16: see ``lora``.

    ``skip`` names kinds to leave: ``"lora"``, ``"norm"``, ``"rope"``, ``"mlp"``, ``"embedding"``,
    ``"linear"``, ``"attention"``, ``"recurrence"`` or ``"experts"``. On Metal, only what is sure to
    move fewer bytes is swapped, unless ``unmeasured`` is true.

    Each swap is first tried on the default device. If it disagrees
    with the code that it replaces, that code stays, with a ``RuntimeWarning``.

    The report prints as a line for each outcome. Its ``swapped`` maps a kind to the paths of its
    layers, and its ``left`` maps a path to the reason.

    >>> import mlx.nn as nn
    >>> ax.patch(nn.Sequential(nn.Embedding(10, 4)).freeze(), skip=["linear"])
    mlx-axpby
      embedding: left layers.0: the table is frozen
      linear: left layers.0: skipped
    """
    for _, layer in _layers("patch", model):
        classes.copy_default_children(layer)
    layers = _layers("patch", model)
    judge = _Judge(_to_kinds(skip), unmeasured)
    entries, chosen = [], []
    for path, layer in layers:
        swaps = list(swaps_of(layer))
        for swap, reason in judge.verdicts(layer, swaps):
            entries.append(Entry(swap.kind, path, not reason, reason or swap.note_on(layer)))
        chosen.append(tuple(sorted(swaps, key=SWAPS.index)))

    # Nothing changes until every decision is made.
    changes = []
    for (path, layer), its_swaps in zip(layers, chosen, strict=True):
        original = original_class(layer)
        is_repeated = any(map(str.isdigit, path.split(".")))
        is_entry = any(chosen) and not is_repeated and classes.takes_cache(original)
        if its_swaps != swaps_of(layer) or (is_entry and type(layer) is original):
            changes.append((layer, classes.patched_class(original, its_swaps, is_entry)))
    classes.set_classes(changes)
    return Report(tuple(entries))


def unpatch(model: Module) -> None:
    """Undo ``patch``, in place.

    With the same parameters, the model gives the same bits as before. A function that was
    compiled in the meantime keeps what it traced.
    """
    changes = [(layer, original_class(layer)) for _, layer in _layers("unpatch", model)]
    classes.set_classes([(layer, cls) for layer, cls in changes if cls is not type(layer)])


class _Judge:
    """The decisions of one call of `patch`. Layers that are alike share a trial."""

    def __init__(self, skipped: list[str], unmeasured: bool) -> None:
        self.skipped, self.unmeasured = skipped, unmeasured
        self.known_functions = cache(_known_functions)
        self.trials: dict[tuple[object, ...], str | None] = {}

    def verdicts(self, layer: Module, chosen: list[Swap]) -> Iterator[tuple[Swap, str | None]]:
        """Each swap that concerns the layer, with the reason to leave it. Adds to `chosen`."""
        known = self.known_functions(original_class(layer), tuple(layer))
        for swap in SWAPS:
            theirs = [known[name] for name in swap.replaces if name in known]
            if swap in chosen:
                yield swap, None
            elif not swap.is_wanted() or any({*swap.replaces} & {*s.replaces} for s in chosen):
                continue
            elif theirs or (swap.resembles(layer) and all(s.kind != swap.kind for s in chosen)):
                reason = self.reason_to_leave(swap, layer, theirs)
                chosen += [] if reason else [swap]
                yield swap, reason

    def reason_to_leave(self, swap: Swap, layer: Module, theirs: list[Function]) -> str | None:
        name = type(layer).__name__
        if swap.make is None:
            return swap.note_on(layer)
        if swap.kind in self.skipped:
            return SKIPPED
        if reason := swap.objection(layer):
            return reason
        if not theirs:
            return f"{type(layer).__module__}.{name} runs code that we do not know"
        if any(held is function for held in vars(layer).values() for function in theirs):
            return f"{name} holds the function in an attribute too, and may compare the two"
        if on_metal() and not (swap.saves_memory or self.unmeasured):
            return UNMEASURED
        key = (swap, *theirs, swap.note_on(layer), dtype_of(layer), width_of(layer))
        if key not in self.trials:
            failure = next(filter(None, (try_swap(swap, each, layer) for each in theirs)), None)
            self.trials[key] = failure and as_reason(failure)
            if failure:
                message = f"[patch] {name} is left as it is: {self.trials[key]}."
                warnings.warn(message, RuntimeWarning, stacklevel=4)
        return self.trials[key]


def _known_functions(cls: type, children: tuple[str, ...]) -> dict[str | None, Function]:
    """By name: the methods of a class, and the functions that they may call."""
    ends = {name for swap in SWAPS if swap.make for name in swap.replaces}
    methods = classes.methods_of(cls).values()
    return {known_as(f): f for method in methods for f in reached_by(method, ends, children)}


def _layers(op: str, model: object) -> list[tuple[str, Module]]:
    """In the order of their definition. A layer that has several paths comes once."""
    if not isinstance(model, Module):
        raise wrong_type(op, "model", "an mlx.nn.Module", model)
    unique = {id(layer): (path, layer) for path, layer in model.named_modules()}
    return list(reversed(unique.values()))


def _to_kinds(skip: object) -> list[str]:
    if not isinstance(skip, Iterable):
        raise wrong_type("patch", "skip", "a sequence of names", skip)
    names = [skip] if isinstance(skip, str) else list(skip)
    for name in names:
        if name not in KINDS:
            raise ValueError(
                f"[patch] skip has the unknown name {name!r}. The names are: {', '.join(KINDS)}."
            )
    return names
