"""The calls that the command line checks and times. Every public module here adds its `CASES`."""

import importlib
import pkgutil

from mlx_axpby._families._case import Case

_MODULES = {
    name: module.name
    for module in pkgutil.walk_packages(__path__, f"{__name__}.")
    if not module.ispkg and not (name := module.name.rpartition(".")[2]).startswith("_")
}


def families() -> list[str]:
    return sorted(_MODULES)


def cases(family: str) -> list[Case]:
    found: list[Case] = importlib.import_module(_MODULES[family]).CASES
    return found
