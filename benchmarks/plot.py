"""Plot the JSON of `bench` or peers.py: our speedup over the fastest rival, by size and family."""

import argparse
import json
import math
from pathlib import Path

from matplotlib.figure import Figure

from mlx_axpby._cases import cases, families

MARKERS = {"float32": "o", "bfloat16": "^", "float16": "s"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    reports = [json.loads(path.read_text()) for path in args.reports]
    rows = [row for report in reports for row in report["rows"]]
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    figure.suptitle(f"{reports[0]['device']}: each point is one op, forward or backward")
    panels = figure.subplots(1, len(families()), sharex=True, sharey=True)
    for family, panel in zip(families(), panels, strict=True):
        names = {case.name for case in cases(family)}
        for shift, (dtype, marker) in enumerate(MARKERS.items()):
            chosen = [row for row in rows if row["op"] in names and row["dtype"] == dtype]
            sizes = [math.log2(math.prod(row["shape"])) + 0.6 * shift for row in chosen]
            speedups = [
                min(t for name, t in row["seconds"].items() if name != "ax") / row["seconds"]["ax"]
                for row in chosen
            ]
            if chosen:
                panel.scatter(sizes, speedups, 14, marker=marker, alpha=0.6, label=dtype)
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set(title=family, yscale="log", xlabel="log2 of elements")
    panels[0].set_ylabel("speedup over the fastest rival")
    next(panel for panel in panels if panel.collections).legend(fontsize="small")
    figure.savefig(args.output, dpi=90)


if __name__ == "__main__":
    main()
