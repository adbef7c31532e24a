"""Imports the compiled module, or says why it cannot be and what would mend that."""

import sys
import warnings

from mlx_axpby._built import MLX_VERSION

_REBUILD = "Rebuild it from its source folder: pip install --force-reinstall --no-deps ."


def _install_mlx() -> str:
    if sys.platform == "darwin":
        return f'Run: pip install "mlx=={MLX_VERSION}"'
    return (
        f'Run: pip install "mlx[cpu]=={MLX_VERSION}", '
        f'or for an NVIDIA GPU: pip install "mlx[cuda13]=={MLX_VERSION}"'
    )


try:
    import mlx.core as mx
except ImportError as error:
    raise ImportError(
        f"mlx-axpby needs MLX {MLX_VERSION} with one of its back ends, but importing mlx.core "
        f"failed: {error}. {_install_mlx()}"
    ) from error

_found = getattr(mx, "__version__", "of an unknown version")
if _found.split(".dev")[0] != MLX_VERSION:
    raise ImportError(
        f"mlx-axpby was built for MLX {MLX_VERSION}, but MLX {_found} is installed. "
        f"{_install_mlx()}"
    )

try:
    from mlx_axpby import _ext as ext
except ImportError as error:
    raise ImportError(f"mlx-axpby cannot load: {error.__cause__ or error}. {_REBUILD}") from error


def start() -> None:
    """Report now what would otherwise surface in the middle of an evaluation."""
    ext._cpu_isa()
    ext.get_num_threads()
    if ext._gpu() == "metal" and (problem := ext._load_gpu()):
        warnings.warn(problem, RuntimeWarning, stacklevel=2)
