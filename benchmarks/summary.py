"""Sum up the JSON of `bench` or peers.py as Markdown: by family and size, and the worst rows."""

import argparse
import statistics
from pathlib import Path

from report import BASELINES, FLOOR, beside_mlx, read

WORST = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    _, rows = read(parser.parse_args().reports)
    sizes = sorted({row.size for row in rows})
    for baseline, speedup in BASELINES.items():
        print(f"| beside {baseline} |", *(f"2^{size} |" for size in sizes))
        print("|---|" + "--:|" * len(sizes))
        for family in sorted({row.family for row in rows}):
            cells = [[speedup(r) for r in rows if (r.family, r.size) == (family, s)] for s in sizes]
            texts = [
                f"{statistics.geometric_mean(c):.2f} ({min(c):.2f})" if c else "" for c in cells
            ]
            print(f"| {family} |", *(f"{text} |" for text in texts))
        print()
    slow = sum(beside_mlx(row) < FLOOR for row in rows)
    print(f"{slow} of {len(rows)} rows run below {FLOOR}x eager MLX. The slowest beside it:")
    print(*sorted(rows, key=beside_mlx)[:WORST], sep="\n")


if __name__ == "__main__":
    main()
