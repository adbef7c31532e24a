"""Compares the kernels that the host can ask for with those that exist, or that have run.

usage: python -m tools.metal.names LOG

LOG is the file that AXPBY_EMULATOR_LOG named while the tests ran. Fails if they missed a kernel.
"""

import sys
from pathlib import Path

from tools.families import FAMILIES, SOURCE, entry_points
from tools.metal.compiler import preprocess
from tools.metal.translate import translate


def asked_for(source: Path = SOURCE) -> set[str]:
    return {name for family in FAMILIES for name in entry_points(family, source)}


def defined(kernels: Path | str) -> set[str]:
    return set(translate(preprocess(kernels)).kernels)


if __name__ == "__main__":
    names = asked_for()
    if missed := names - set(Path(sys.argv[1]).read_text().split()):
        sys.exit(f"No test ran these kernels on the emulator: {', '.join(sorted(missed))}")
    print(f"The tests ran all {len(names)} kernels.")
