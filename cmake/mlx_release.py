"""Tells scikit-build-core which MLX to build for, and makes the wheel require that one.

It is the one that the build can import. An isolated build has none at first, and asks for that of
`AXPBY_MLX`, or else for the newest that has been tested.
"""

import os
import runpy
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.version import Version

RELEASES = runpy.run_path(str(Path(__file__).parents[1] / "python/mlx_axpby/_releases.py"))
Table = Mapping[str, Any]


def release() -> str:
    wanted = os.environ.get("AXPBY_MLX")
    installed = next((each.version for each in metadata.distributions(name="mlx")), None)
    if wanted and installed and Version(wanted) != Version(installed):
        raise SystemExit(f"AXPBY_MLX is {wanted}, but this build would use MLX {installed}.")
    chosen: str = installed or wanted or [*RELEASES["TESTED"]][-1]
    if Version(chosen) < Version(RELEASES["OLDEST"]):
        raise SystemExit(f"mlx-axpby needs MLX {RELEASES['OLDEST']} or later, not {chosen}.")
    return chosen


def get_requires_for_dynamic_metadata(settings: Table) -> list[str]:
    """A new MLX is likely to have the newest nanobind."""
    nanobind = os.environ.get("AXPBY_NANOBIND") or RELEASES["TESTED"].get(release())
    return [f"mlx[cpu]=={release()}", f"nanobind=={nanobind}" if nanobind else "nanobind>=3.1"]


def dynamic_metadata(settings: Table, project: Table) -> dict[str, Any]:
    def pinned(requirements: list[str]) -> list[str]:
        return [each.format(release=release()) for each in requirements]

    extras = {name: pinned(each) for name, each in settings["extras"].items()}
    return {"dependencies": pinned(settings["dependencies"]), "optional-dependencies": extras}


def dynamic_wheel(settings: Table) -> dict[str, bool]:
    """An sdist is for any release."""
    return {"dependencies": True, "optional-dependencies": True}
