"""The memory-bound half of an MLX training step, at the speed of memory."""

# First, so that a missing or mismatched MLX is explained.
from mlx_axpby import _built, _load  # isort: split

from mlx_axpby import lm as lm
from mlx_axpby import optimizers as optimizers
from mlx_axpby._attention import scaled_dot_product_attention as scaled_dot_product_attention
from mlx_axpby._delta import gated_delta_update as gated_delta_update
from mlx_axpby._experts import gather_mm as gather_mm
from mlx_axpby._experts import gather_qmm as gather_qmm
from mlx_axpby._ext import *  # noqa: F403
from mlx_axpby._fuse import fuse as fuse
from mlx_axpby._gated import geglu as geglu
from mlx_axpby._gated import swiglu as swiglu
from mlx_axpby._info import info as info
from mlx_axpby._lora import lora as lora
from mlx_axpby._patch import patch as patch
from mlx_axpby._patch import unpatch as unpatch
from mlx_axpby._stochastic import stochastic_round as stochastic_round

__version__ = _built.VERSION

_load.start()
