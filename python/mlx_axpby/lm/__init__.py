"""For training language models with mlx-lm.

``train`` is the ``lora`` command as a function. ``loss`` is its loss, for a trainer of your own.
Importing this does not import mlx-lm.
"""

from mlx_axpby.lm._api import Result, train
from mlx_axpby.lm._errors import Interrupted, TrainingError
from mlx_axpby.lm._loss import chunking_blocker, loss

__all__ = ["Interrupted", "Result", "TrainingError", "chunking_blocker", "loss", "train"]
