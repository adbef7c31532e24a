"""Our optimizer in place of the one that `mlx_lm.lora` has made."""

import copy
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.optimizers import optimizers as theirs
from mlx.utils import tree_flatten

from mlx_axpby import optimizers as ours
from mlx_axpby._patch.swap import noise
from mlx_axpby._patch.trial import disagreement
from mlx_axpby._stochastic import HALVES

TWINS = {getattr(theirs, cls.__name__): cls for cls in (ours.Adam, ours.AdamW, ours.SGD, ours.Lion)}


def twin_of(optimizer: theirs.Optimizer, **options: Any) -> Any:
    """With its settings, its schedules and its state. Its class must be among `TWINS`."""
    twin = TWINS[type(optimizer)](0.0, **options)
    settings = vars(optimizer).copy()
    twin.state = settings.pop("_state")
    vars(twin).update(settings)
    return twin


def try_optimizer(optimizer: theirs.Optimizer) -> str | None:
    """How ours differs from it on the default device, in float32 and with rounding."""
    start = {"wide": noise(1, 8, 32), "half": noise(2, 8, 32, dtype=mx.bfloat16)}

    def run(fresh: Any, dtype: mx.Dtype) -> dict[str, mx.array]:
        fresh._schedulers, fresh.learning_rate = {}, 0.25
        parameters = {"wide": start["wide"], "half": start["half"].astype(dtype)}
        for seed in (3, 4):
            gradients = dict.fromkeys(start, noise(seed, 8, 32))
            parameters = fresh.apply_gradients(gradients, parameters)
        return parameters | {"half": parameters["half"].astype(mx.bfloat16)}

    def unused() -> theirs.Optimizer:
        fresh = copy.copy(optimizer)
        fresh.state = {"step": mx.array(0, mx.uint64)}
        return fresh

    return disagreement(
        lambda: run(unused(), mx.float32), lambda: run(twin_of(unused()), mx.bfloat16)
    )


def describe(twin: Any, model: Module) -> str:
    named: Any = tree_flatten(model.trainable_parameters())
    notes = [f"ax.optimizers.{type(twin).__name__}, in one pass"]
    if any(parameter.dtype in HALVES for _, parameter in named):
        notes.append("it rounds half parameters stochastically")
    if twin.options.max_norm is not None:
        notes.append(f"it clips the gradients to a norm of {twin.options.max_norm}")
    if twin.options.skip_nonfinite:
        notes.append("it skips steps whose gradients are not finite")
    return "; ".join(notes)
