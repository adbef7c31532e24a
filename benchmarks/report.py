"""Reads the JSON of `bench` or peers.py."""

import json
from collections.abc import Iterable
from pathlib import Path

from mlx_axpby._commands.bench import Row


def read(paths: Iterable[Path]) -> tuple[str, list[Row]]:
    """The device, and the rows that MLX could run."""
    reports = [json.loads(path.read_text()) for path in paths]
    rows = [Row(**row) for report in reports for row in report["rows"]]
    return reports[0]["device"], [row for row in rows if "mlx" in row.seconds]


def beside_mlx(row: Row) -> float:
    return row.seconds["mlx"] / row.seconds["ax"]


#: What our speed is measured against.
BASELINES = {"eager MLX": beside_mlx, "the fastest baseline": Row.speedup}

#: The least speed that we aim for at every size, beside eager MLX.
FLOOR = 0.85
