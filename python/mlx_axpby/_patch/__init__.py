"""`patch` and `unpatch`. A new kind of layer is a module here, with its record in `SWAPS`."""

import warnings
from collections.abc import Iterable

from mlx.nn.layers.base import Module

from mlx_axpby import _ext
from mlx_axpby._arguments import wrong_type
from mlx_axpby._info import on_gpu
from mlx_axpby._patch.classes import set_classes, swapped_class, swaps_of
from mlx_axpby._patch.embedding import EMBEDDING
from mlx_axpby._patch.linear import LINEAR
from mlx_axpby._patch.lora import LORA
from mlx_axpby._patch.mlp import MLP
from mlx_axpby._patch.norm import NORM
from mlx_axpby._patch.report import Entry, Report
from mlx_axpby._patch.rope import ROPE
from mlx_axpby._patch.swap import Swap, original_class
from mlx_axpby._patch.trial import try_swap

KINDS = ("lora", "norm", "rope", "mlp", "embedding", "linear")
#: Each method of a layer goes to the first that concerns the layer and does not leave it.
SWAPS = (LORA, EMBEDDING, MLP, NORM, ROPE, *LINEAR)

SKIPPED = "skipped"
UNMEASURED = "not timed on Metal, and not sure to move fewer bytes there"


def patch(model: Module, *, skip: Iterable[str] = (), unmeasured: bool = False) -> Report:
    """Make a model use our ops, in place, and report what was swapped and what was left.

    Call it after LoRA layers are added and the rest is frozen, and before the step is compiled.
    Calling it again is harmless. Parameters keep their names, shapes, dtypes and values, and no
    class is changed. A bfloat16 model's LoRA products become bfloat16: see ``lora``.

    ``skip`` names kinds to leave: ``"lora"``, ``"norm"``, ``"rope"``, ``"mlp"``, ``"embedding"``
    or ``"linear"``. On Metal, only what is sure to move fewer bytes is swapped, unless
    ``unmeasured`` is true. Each swap is first tried on the default device. If it disagrees with
    the code that it replaces, that code stays, with a ``RuntimeWarning``.

    The report prints as a line for each outcome. Its ``swapped`` maps a kind to the paths of its
    layers, and its ``left`` maps a path to the reason.

    >>> import mlx.nn as nn
    >>> ax.patch(nn.Sequential(nn.Embedding(10, 4)).freeze(), skip=["linear"])
    mlx-axpby
      embedding: left layers.0: the table is frozen
      linear: left layers.0: skipped
    """
    layers = _layers("patch", model)
    skipped = _to_kinds(skip)
    verdicts: dict[tuple[object, ...], str | None] = {}

    def reason_to_leave(swap: Swap, layer: Module) -> str | None:
        if swap.kind in skipped:
            return SKIPPED
        if reason := swap.objection(layer):
            return reason
        if on_metal() and not (swap.leaner or unmeasured):
            return UNMEASURED
        specimen = swap.specimen(layer)
        key = (swap, type(layer), swap.describe(layer), specimen.input.shape, specimen.input.dtype)
        if key not in verdicts:
            verdicts[key] = after_trial(type(layer).__name__, try_swap(swap, specimen))
        return verdicts[key]

    # Nothing changes until every decision is made.
    entries, changes = [], []
    for path, layer in layers:
        before = swaps_of(layer)
        chosen = {swap.method: swap for swap in before}
        for swap in SWAPS:
            if swap in before:
                entries.append(Entry(swap.kind, path, True, swap.describe(layer)))
            elif swap.method not in chosen and swap.concerns(layer):
                reason = reason_to_leave(swap, layer)
                entries.append(Entry(swap.kind, path, not reason, reason or swap.describe(layer)))
                chosen |= {} if reason else {swap.method: swap}
        if len(chosen) > len(before):
            swaps = tuple(chosen.values())
            changes.append((layer, swapped_class(swaps, original_class(layer), on_gpu())))
    set_classes(changes)
    return Report(tuple(entries))


def unpatch(model: Module) -> None:
    """Undo ``patch``, in place.

    With the same parameters, the model gives the same bits as before. A function that was
    compiled in the meantime keeps what it traced.
    """
    layers = _layers("unpatch", model)
    set_classes([(layer, original_class(layer)) for _, layer in layers if swaps_of(layer)])


def on_metal() -> bool:
    return _ext._gpu() == "metal" and on_gpu()


def as_reason(failure: str) -> str:
    return (
        f"ours fails on this device ({failure}). Please report that, with the output of "
        "`python -m mlx_axpby check --json`"
    )


def after_trial(name: str, disagreement: str | None) -> str | None:
    """The reason to keep what was tried, if there is one. That is also a warning."""
    if disagreement is None:
        return None
    reason = as_reason(disagreement)
    warnings.warn(f"[patch] {name} is left as it is: {reason}.", RuntimeWarning, stacklevel=4)
    return reason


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
