"""MLX's optimizers, in one pass, and right in bfloat16 and float16.

Each subclasses MLX's of the same name, and takes its arguments and the keywords of ``Options``.
"""

from mlx_axpby.optimizers._options import Options
from mlx_axpby.optimizers._rules import SGD, Adam, AdamW, Lion

__all__ = ["SGD", "Adam", "AdamW", "Lion", "Options"]
