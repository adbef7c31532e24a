"""Checks of `ax.patch` and the `lora` command against mlx-lm itself."""
