"""The commands of ``python -m mlx_axpby``."""
