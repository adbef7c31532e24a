"""The optimizer that a run's settings name, and ours in its place."""

import copy
from typing import Any

import mlx.core as mx
from mlx.optimizers import optimizers as theirs
from mlx_lm.tuner.utils import build_schedule

from mlx_axpby import optimizers as ours
from mlx_axpby._patch.swap import noise
from mlx_axpby._patch.trial import disagreement
from mlx_axpby._stochastic import HALVES
from mlx_axpby.lm._errors import failing_as
from mlx_axpby.lm._guarded import Guarded
from mlx_axpby.lm._settings import Settings
from mlx_axpby.optimizers._options import Options

CLASSES = {name.lower(): name for name in ("Adam", "AdamW", "Muon", "SGD", "Adafactor")}
TWINS = {getattr(theirs, cls.__name__): cls for cls in (ours.Adam, ours.AdamW, ours.SGD)}


def from_settings(settings: Settings) -> theirs.Optimizer:
    """MLX's, as mlx-lm makes it."""
    with failing_as("lr_schedule needs the name of one of MLX's schedules, and its arguments"):
        rate = build_schedule(settings.lr_schedule) if settings.lr_schedule else None
    with failing_as(f"optimizer_config.{settings.optimizer} is wrong"):
        options = settings.optimizer_config.get(settings.optimizer) or {}
        optimizer: theirs.Optimizer = getattr(theirs, CLASSES[settings.optimizer])(
            learning_rate=rate or float(settings.learning_rate), **options
        )
        # Some options are first read in an update.
        unused_copy(optimizer).apply_gradients(*[{"weight": mx.zeros((2, 2))}] * 2)
    return optimizer


def twin_of(optimizer: theirs.Optimizer, **options: Any) -> Any:
    """With its settings, its schedules and its state. Its class must be among `TWINS`."""
    twin = TWINS[type(optimizer)](0.0, **options)
    settings = vars(optimizer).copy()
    twin.state = settings.pop("_state")
    for name, value in settings.items():
        setattr(twin, name, value)
    return twin


def unused_copy(optimizer: theirs.Optimizer) -> theirs.Optimizer:
    """With its settings, but with no state and a large constant rate."""
    fresh = copy.copy(optimizer)
    fresh.state = {"step": mx.array(0, mx.uint64), "learning_rate": mx.array(0.25)}
    fresh._schedulers, fresh._initialized = {}, False
    return fresh


def try_optimizer(
    optimizer: theirs.Optimizer, options: Options, dtypes: list[mx.Dtype]
) -> str | None:
    """How ours differs from it on the default device, with these options and parameters' dtypes.

    The gradients' norm is twice the most that is allowed, and the second step's is not finite.
    """
    start = {str(i): noise(i, 8, 32, dtype=dtype) for i, dtype in enumerate(dtypes)}
    size = (options.max_norm or 8) / 8
    factors = [size, mx.nan, size]

    def run(fresh: Any, widens: bool) -> dict[str, mx.array]:
        parameters = {name: a.astype(mx.float32) if widens else a for name, a in start.items()}
        for seed, factor in enumerate(factors, len(dtypes)):
            gradients = {
                name: (factor * noise(seed, 8, 32)).astype(start[name].dtype).astype(a.dtype)
                for name, a in parameters.items()
            }
            parameters = fresh.apply_gradients(gradients, parameters)
        return {name: a.astype(start[name].dtype) for name, a in parameters.items()}

    return disagreement(
        lambda: run(Guarded(unused_copy(optimizer), options.max_norm), widens=True),
        lambda: run(twin_of(unused_copy(optimizer), **vars(options)), widens=False),
    )


def describe(twin: Any, dtypes: list[mx.Dtype]) -> str:
    rounds = ["it rounds half parameters stochastically"] if set(dtypes) & {*HALVES} else []
    notes = [f"ax.optimizers.{type(twin).__name__}, in one pass", *rounds, *clipping(twin.options)]
    return "; ".join(notes)


def clipping(options: Options) -> list[str]:
    return [f"it clips the gradients to a norm of {options.max_norm}"] * (
        options.max_norm is not None
    )
