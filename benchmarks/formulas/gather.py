import importlib
from typing import Any

from formulas import Formula


def formulas(library: str) -> dict[str, Formula]:
    if library == "torch":
        return {
            "take_along_axis": lambda a, i: a.gather(-1, i),
            "take_columns": lambda a, i: a.gather(0, i),
            "take_rows": lambda a, i: a.index_select(0, i[:, 0]),
            "scatter_add_along_axis": lambda a, i, values: a.scatter_add(-1, i, values),
        }
    xp = importlib.import_module("jax.numpy" if library == "jax" else "numpy")

    def scatter_add(a: Any, i: Any, values: Any) -> Any:
        where = (xp.arange(len(a))[:, None], i)
        if library == "jax":
            return a.at[where].add(values)
        sums = a.copy()
        xp.add.at(sums, where, values)
        return sums

    return {
        "scatter_add_along_axis": scatter_add,
        "take_along_axis": lambda a, i: xp.take_along_axis(a, i, -1),
        "take_columns": lambda a, i: xp.take_along_axis(a, i, 0),
        "take_rows": lambda a, i: a[i[:, 0]],
    }
