"""Plot the JSON of `bench` or peers.py: our speedup by size and family."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from report import BASELINES, read

MARKERS = {"float32": "o", "bfloat16": "^", "float16": "s"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    device, rows = read(args.reports)
    families = sorted({row.family for row in rows})
    sizes = sorted({row.size for row in rows})
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    figure.suptitle(f"{device}: each point is one op and layout, forward or backward")
    figure.supxlabel("elements")
    grid = figure.subplots(len(BASELINES), len(families), sharex=True, sharey="row", squeeze=False)
    for panels, (baseline, speedup) in zip(grid, BASELINES.items(), strict=True):
        panels[0].set_ylabel(f"speedup over {baseline}")
        for family, panel in zip(families, panels, strict=True):
            for shift, (dtype, marker) in enumerate(MARKERS.items()):
                chosen = [row for row in rows if (row.family, row.dtype) == (family, dtype)]
                places = [sizes.index(row.size) + 0.25 * shift - 0.125 for row in chosen]
                if chosen:
                    speedups = [speedup(row) for row in chosen]
                    panel.scatter(places, speedups, 12, marker=marker, alpha=0.5, label=dtype)
            panel.axhline(1, color="black", linewidth=0.8)
            panel.set(title=family, yscale="log")
            panel.yaxis.set_major_formatter(FormatStrFormatter("%g"))
            panel.set_xticks(range(len(sizes)), [f"$2^{{{size}}}$" for size in sizes])
    grid[0][0].legend(fontsize="small")
    figure.savefig(args.output, dpi=90)


if __name__ == "__main__":
    main()
