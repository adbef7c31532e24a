"""The memory-bound half of an MLX training step, fast and right to the last bits."""

from mlx_axpby import _built, _load
from mlx_axpby._ext import *  # noqa: F403
from mlx_axpby._info import info as info

__version__ = _built.VERSION

_load.start()
