"""Keeps the tables of docs/accuracy.md and the tests' worst inputs up to date."""

import json
import math
from pathlib import Path

from tools.accuracy.functions import FUNCTIONS, Function
from tools.accuracy.sweep import Miss

ROOT = Path(__file__).resolve().parents[2]
DOCUMENT = ROOT / "docs/accuracy.md"
WORST_INPUTS = ROOT / "tests/families/map/worst_inputs.json"

HEAD = [
    "| function | float32 | MLX (sampled) | float16 | MLX | bfloat16 | MLX |",
    "|---|--:|--:|--:|--:|--:|--:|",
]


def figure(ulps: float, sampled: bool = False) -> str:
    """An upper bound to three digits, or a lower bound if it is from a sample."""
    if math.isinf(ulps):
        return "NaN"
    if ulps >= 1e4:
        return f"{ulps:.0e}".replace("e+0", "e").replace("e+", "e")
    decimals = 0 if ulps == 0 else sum(ulps < limit for limit in (1, 10, 100))
    bound = (math.floor if sampled else math.ceil)(ulps * 10**decimals) / 10**decimals
    return f"{bound:,.{decimals}f}"


def write_row(function: Function, kind: str, cells: list[str]) -> None:
    opening, closing = f"<!-- {kind} table -->\n", "<!-- end -->\n"
    before, _, rest = DOCUMENT.read_text().partition(opening)
    table, _, after = rest.partition(closing)
    rows = {line.split("`")[1]: line for line in table.splitlines() if "`" in line}
    rows[function.label] = f"| `{function.label}` | {' | '.join(cells)} |"
    lines = ["", *HEAD, *(rows[f.label] for f in FUNCTIONS if f.label in rows), "", ""]
    DOCUMENT.write_text(before + opening + "\n".join(lines) + closing + after)


def write_worst_inputs(function: Function, kind: str, misses: list[Miss]) -> None:
    """One line a function, such as "exp": {"value": ["0x42b0c0a5", ...], "gradient": [...]}."""
    known = json.loads(WORST_INPUTS.read_text())
    known.setdefault(function.key, {})[kind] = [f"{m.bits:#010x}" for m in misses if m.ulps]
    lines = [f'  "{f.key}": {json.dumps(known[f.key])}' for f in FUNCTIONS if f.key in known]
    WORST_INPUTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
