"""Which way each back end takes for a call, and why. tests/attention holds this against MLX."""

from collections.abc import Callable
from typing import NamedTuple

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._attention.call import Call

#: cuDNN's backward pass takes lengths that are a multiple of this.
CUDNN_TILE = 128
#: The sizes of heads that have a fused kernel. Others are padded with zeros.
HEAD_SIZES = {"cuda": tuple(range(8, 129, 8)), "metal": (64, 72, 80, 96, 128, 192, 256)}
HAS_WINDOW = "window_size" in str(mx.fast.scaled_dot_product_attention.__doc__)


class Rule(NamedTuple):
    is_fused: bool
    reason: str
    applies: Callable[[Call], bool] = lambda call: True


def _blocks(reason: str, applies: Callable[[Call], bool]) -> Rule:
    return Rule(False, reason, applies)


ON_ANY_GPU = (
    _blocks("MLX has no soft cap", lambda c: c.scoring.softcap is not None),
    _blocks(
        "the fused kernels align queries with keys only if there are no more queries",
        lambda c: c.queries > c.keys and (c.scoring.causal or c.scoring.window is not None),
    ),
    _blocks("the kernels for a few queries have no backward pass", lambda c: c.queries <= 8),
)

#: The first rule that applies decides.
RULES: dict[str, tuple[Rule, ...]] = {
    "cpu": (Rule(False, "MLX has no fused kernel"),),
    "cuda": (
        *ON_ANY_GPU,
        _blocks("cuDNN takes only half types", lambda c: c.q.dtype.size != 2),
        _blocks("cuDNN takes heads of up to 128", lambda c: c.head_size > HEAD_SIZES["cuda"][-1]),
        _blocks(
            "padding would move a window that is not causal",
            lambda c: c.scoring.window is not None and not c.scoring.causal,
        ),
        _blocks(
            "MLX 0.32.4 has no window", lambda c: c.scoring.window is not None and not HAS_WINDOW
        ),
        _blocks(
            "only a mask could hide padded keys",
            lambda c: not c.scoring.causal and c.mask is None and c.keys % CUDNN_TILE != 0,
        ),
        Rule(True, "cuDNN's kernel, with the lengths padded"),
    ),
    "metal": (
        *ON_ANY_GPU,
        _blocks("the backward kernel takes no array mask", lambda c: c.mask is not None),
        _blocks("the backward kernel takes no window", lambda c: c.scoring.window is not None),
        _blocks("the backward kernel takes no sinks", lambda c: c.sinks is not None),
        _blocks("MLX takes heads of up to 256", lambda c: c.head_size > HEAD_SIZES["metal"][-1]),
        Rule(True, "MLX's kernel, with the heads padded"),
    ),
}


def backend_of(device: mx.Device) -> str:
    return "cpu" if device.type == mx.cpu else str(_ext._gpu())


def rule_for(call: Call, backend: str) -> Rule:
    return next(rule for rule in RULES[backend] if rule.applies(call))
