"""Measure the error of the elementwise functions and their derivatives, beside MLX's.

A run over all inputs rewrites the function's rows in docs/accuracy.md and its entry in
tests/families/map/worst_inputs.json. The exit status is 1 if an error is above its limit.
"""

import argparse
import sys

import mlx.core as mx
from tqdm import tqdm

from tools.accuracy import report
from tools.accuracy.functions import DTYPES, FUNCTIONS, Function
from tools.accuracy.sweep import input_count, sweep

#: MLX's functions are too slow on a CPU for all of float32. A prime, so the low bits vary.
MLX_STRIDE = 251


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tools.accuracy", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="function", help="default: all")
    parser.add_argument("--stride", type=int, default=1, help="take every STRIDEth float32")
    parser.add_argument("--gpu", action="store_true", help="measure on the GPU, and write nothing")
    arguments = parser.parse_args()
    known = sorted({name for f in FUNCTIONS for name in (f.name, f.key)})
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"unknown function {unknown[0]}; choose from {', '.join(known)}")
    if not 0 < arguments.stride < 2**32:
        parser.error(f"--stride must be from 1 to 2^32 - 1, not {arguments.stride}")
    if arguments.gpu and not mx.is_available(mx.gpu):
        parser.error("--gpu needs a GPU, and MLX finds none")
    return arguments


def measure(function: Function, kind: str, stride: int, record: bool, bar: tqdm) -> bool:
    """Prints one row, and says whether it is within the limits."""
    bar.set_description(f"{function.label} {kind}")
    ours = [sweep(function, kind, dtype, stride, False, bar.update) for dtype in DTYPES]
    cells, summary, passed = [], [], True
    for dtype, (worst, *_) in zip(DTYPES, ours, strict=True):
        plain = sweep(function, kind, dtype, max(stride, MLX_STRIDE), True)[0]
        cells += [report.figure(worst.ulps), report.figure(plain.ulps, dtype == mx.float32)]
        within = worst.ulps <= function.allowed(kind, dtype)
        verdict = "" if within else f" TOO LARGE at {worst.bits:#010x}"
        summary.append(f"{str(dtype).rpartition('.')[2]} {cells[-2]}{verdict} (MLX {cells[-1]})")
        passed &= within
    bar.write(f"{function.label:16}{kind:10}{', '.join(summary)}")
    if record:
        report.write_row(function, kind, cells)
        report.write_worst_inputs(function, kind, ours[0])
    return passed


def main() -> int:
    arguments = parse_arguments()
    mx.set_default_device(mx.gpu if arguments.gpu else mx.cpu)
    chosen = [f for f in FUNCTIONS if {f.name, f.key} & {*arguments.names} or not arguments.names]
    rows = [(function, kind) for function in chosen for kind in function.kinds]
    total = len(rows) * sum(input_count(dtype, arguments.stride) for dtype in DTYPES)
    record = arguments.stride == 1 and not arguments.gpu
    with tqdm(total=total, unit=" inputs", unit_scale=True, disable=None) as bar:
        passed = [measure(*row, arguments.stride, record, bar) for row in rows]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
