"""Imports the compiled module, or says why it cannot be and what would mend that."""

import json
import os
import shlex
import sys
import warnings

from mlx_axpby._built import MLX_VERSION
from mlx_axpby._releases import OLDEST, TESTED


def _install_mlx() -> str:
    if sys.platform == "darwin":
        return f'pip install "mlx=={MLX_VERSION}"'
    return (
        f'pip install "mlx[cpu]=={MLX_VERSION}", '
        f'or for an NVIDIA GPU: pip install "mlx[cuda13]=={MLX_VERSION}"'
    )


def _rebuild(release: str) -> str:
    """From the folder, repository or sdist that pip has noted, if it has."""
    from importlib import metadata  # it is slow to import, and only a failure needs it

    noted = (each.read_text("direct_url.json") for each in metadata.distributions(name="mlx-axpby"))
    origin = json.loads(next(filter(None, noted), "{}"))
    url, where = origin.get("url", ".whl"), ""
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif url.endswith(".whl"):
        url, where = ".", " in a clone"
    source = ["--editable"] * origin.get("dir_info", {}).get("editable", False) + [url]
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--force-reinstall",
        "--no-deps",
        "--no-cache-dir",
    ]
    return f"run this{where}: AXPBY_MLX={release} {shlex.join(pip + source)}"


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".")[:3] if part.isdigit()]


try:
    import mlx.core as mx
except ImportError as error:
    raise ImportError(
        f"mlx-axpby needs MLX {MLX_VERSION} with one of its back ends, but importing mlx.core "
        f"failed: {error}. Run: {_install_mlx()}"
    ) from error

_found = getattr(mx, "__version__", "of an unknown version")
if _found.split(".dev")[0] != MLX_VERSION:
    _can_build = _numbers(_found) >= _numbers(OLDEST)
    raise ImportError(
        f"mlx-axpby was built for MLX {MLX_VERSION}, but MLX {_found} is installed. To go back, "
        f"run: {_install_mlx()}" + f". To build it for {_found}, {_rebuild(_found)}" * _can_build
    )

try:
    from mlx_axpby import _ext as ext
except ImportError as error:
    raise ImportError(
        f"mlx-axpby cannot load: {error.__cause__ or error}. To rebuild it, {_rebuild(_found)}"
    ) from error


def start() -> None:
    """Report now what would otherwise surface in the middle of an evaluation."""
    chosen = os.environ.get("AXPBY_SHORTCUTS") or str(int(_found in TESTED))
    if chosen not in ("0", "1"):
        raise ValueError(f"[mlx_axpby] AXPBY_SHORTCUTS must be 0 or 1, got {chosen!r}.")
    ext._set_limit("shortcuts", int(chosen))
    ext._cpu_isa()
    ext.get_num_threads()
    if ext._gpu() == "metal" and (problem := ext._load_gpu()):
        warnings.warn(problem, RuntimeWarning, stacklevel=2)
