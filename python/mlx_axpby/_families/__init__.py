"""The calls that the command line checks and times. Every module here adds its `CASES`."""

import importlib
import pkgutil

from mlx_axpby._case import Case


def families() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def cases(family: str) -> list[Case]:
    """Each call, followed by its backward pass if it has one."""
    forward: list[Case] = importlib.import_module(f"{__name__}.{family}").CASES
    return [each for case in forward for each in [case, *case.backward()]]
