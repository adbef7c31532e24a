"""For training language models with mlx-lm.

``loss`` replaces the trainer's default loss. Importing this does not import mlx-lm.
"""

from mlx_axpby.lm._loss import chunking_blocker, loss

__all__ = ["chunking_blocker", "loss"]
