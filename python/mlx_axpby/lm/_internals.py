"""What the `lora` command relies on inside mlx-lm, checked before anything runs.

`mlx_lm.lora` has no hook for a loss or for changing the model. It does look up a few functions
among its module's globals, so the command puts its own there for as long as it runs.
"""

import dis
import importlib
import importlib.util
import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import mlx.core as mx

from mlx_axpby._patch.swap import noise
from mlx_axpby._patch.trial import disagreement
from mlx_axpby.lm._loss import loss_in_chunks

KNOWN_VERSIONS = ("0.32.2",)
IN_SMALL_CHUNKS = partial(loss_in_chunks, chunked=16)

#: Functions of `mlx_lm.lora`, and the globals through which each must go on.
CALLS = {
    "main": ["build_parser", "run"],
    "run": ["train_model", "evaluate_model"],
    "train_model": ["train"],
    "evaluate_model": ["evaluate"],
}


class UnusableError(Exception):
    """mlx-lm is missing or is not what the command knows."""


def moved(what: str) -> UnusableError:
    version = getattr(importlib.import_module("mlx_lm"), "__version__", "of an unknown version")
    return UnusableError(
        f"mlx-lm {version} is not what this command knows: {what}. It is known to work with "
        f'mlx-lm {", ".join(KNOWN_VERSIONS)}. Run: pip install "mlx-lm=={KNOWN_VERSIONS[-1]}"'
    )


def import_lora() -> ModuleType:
    """`mlx_lm.lora`, if replacing its globals is sure to take effect."""
    if importlib.util.find_spec("mlx_lm") is None:
        raise UnusableError(
            "This command needs mlx-lm, and Python 3.11 or later. "
            'In the source folder of mlx-axpby, run: pip install ".[lm]"'
        )
    if importlib.util.find_spec("mlx_lm.lora") is None:
        raise moved("there is no mlx_lm.lora")
    lora = importlib.import_module("mlx_lm.lora")
    for caller, callees in CALLS.items():
        read = _globals_read(getattr(lora, caller, None))
        for callee in callees:
            if callee not in read or not hasattr(lora, callee):
                raise moved(f"mlx_lm.lora.{caller} does not call {callee}")
    for name in ["train", "evaluate"]:
        parameters = inspect.signature(getattr(lora, name)).parameters
        if not ({"model", "loss"} <= parameters.keys() and callable(parameters["loss"].default)):
            raise moved(f"{name} does not take a model and a loss with a default")
    if "optimizer" not in inspect.signature(lora.train).parameters:
        raise moved("train does not take an optimizer")
    return lora


def _globals_read(function: object) -> set[str]:
    if not inspect.isfunction(function):
        return set()
    return {step.argval for step in dis.get_instructions(function) if step.opname == "LOAD_GLOBAL"}


def check_objective(theirs: Callable[..., Any]) -> None:
    """Holds their loss to the formula that ours computes. No kernel of ours has a part in that."""

    def formula(model: Any, batch: mx.array, lengths: mx.array) -> tuple[mx.array, mx.array]:
        logits, positions = model(batch[:, :-1]), mx.arange(1, batch.shape[1])
        counted = (positions >= lengths[:, :1]) & (positions <= lengths[:, 1:])
        picked = mx.take_along_axis(logits, batch[:, 1:, None], -1)[..., 0]
        return ((mx.logsumexp(logits, -1) - picked) * counted).sum() / counted.sum(), counted.sum()

    with mx.stream(mx.cpu):
        if difference := try_loss(theirs, ours=formula):
            raise moved(f"its loss is not the one that ax.lm.loss computes ({difference})")


def try_loss(
    theirs: Callable[..., Any],
    classes: int = 50,
    dtype: mx.Dtype = mx.float32,
    ours: Callable[..., Any] = IN_SMALL_CHUNKS,
) -> str | None:
    """How ours differs from this loss on the default device, for prompts, padding and chunks."""
    batch = mx.random.randint(0, min(classes, 50), (3, 9), key=mx.random.key(0))
    lengths = mx.array([[0, 9], [3, 6], [2, 2]])
    table, head = noise(1, 50, 16, dtype=dtype), noise(2, 16, classes, dtype=dtype) / 4

    def run(function: Callable[..., Any], of_logits: mx.Dtype) -> dict[str, mx.array]:
        def mean_and_count(table: mx.array) -> Any:
            return function(lambda tokens: (table[tokens] @ head).astype(of_logits), batch, lengths)

        (mean, count), gradient = mx.value_and_grad(mean_and_count)(table)
        return {"the mean": mean, "the count": count, "the gradient": gradient}

    return disagreement(lambda: run(theirs, mx.float32), lambda: run(ours, dtype))
