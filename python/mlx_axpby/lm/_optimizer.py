"""Our optimizer in place of the one that `mlx_lm.lora` has made."""

import copy
from typing import Any

import mlx.core as mx
from mlx.optimizers import optimizers as theirs

from mlx_axpby import optimizers as ours
from mlx_axpby._patch.swap import noise
from mlx_axpby._patch.trial import disagreement
from mlx_axpby._stochastic import HALVES
from mlx_axpby.lm._guarded import Guarded
from mlx_axpby.optimizers._options import Options

TWINS = {getattr(theirs, cls.__name__): cls for cls in (ours.Adam, ours.AdamW, ours.SGD, ours.Lion)}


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
    fresh._schedulers = {}
    return fresh


def try_optimizer(
    optimizer: theirs.Optimizer, options: Options, dtypes: list[mx.Dtype]
) -> str | None:
    """How ours differs from it on the default device, with these options and parameters' dtypes.

    The gradients' norm is twice the most that is allowed, and the second step's is not finite if
    such steps are skipped.
    """
    start = {str(i): noise(i, 8, 32, dtype=dtype) for i, dtype in enumerate(dtypes)}
    size = (options.max_norm or 8) / 8
    factors = [size, mx.nan, size] if options.skip_nonfinite else [size, size]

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
        lambda: run(Guarded(unused_copy(optimizer), options), widens=True),
        lambda: run(twin_of(unused_copy(optimizer), **vars(options)), widens=False),
    )


def describe(twin: Any, dtypes: list[mx.Dtype]) -> str:
    rounds = ["it rounds half parameters stochastically"] if set(dtypes) & {*HALVES} else []
    notes = [f"ax.optimizers.{type(twin).__name__}, in one pass", *rounds, *guards(twin.options)]
    return "; ".join(notes)


def guards(options: Options) -> list[str]:
    clips = [f"it clips the gradients to a norm of {options.max_norm}"]
    skips = ["it skips steps whose gradients are not finite"]
    return clips * (options.max_norm is not None) + skips * options.skip_nonfinite
