"""``python -m mlx_axpby bench``: times each op beside MLX's, and beside any other baseline."""

import argparse
import functools
import itertools
import json
import math
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._commands import common
from mlx_axpby._commands.timing import Runner, copy_runner, mlx_runner, race
from mlx_axpby._commands.trial import Problem
from mlx_axpby._families._case import Case, Shape, Trial
from mlx_axpby._info import on_gpu

#: More runners for a case, its inputs, and whether the first of those is transposed.
Baselines = Callable[[Case, list[mx.array], bool], dict[str, Runner]]


@dataclass
class Row:
    family: str
    op: str
    dtype: str
    layout: str
    #: The power of two that was asked for. The shape has about as many elements.
    size: int
    shape: Shape
    #: Each input read once and each output written once.
    bytes: int
    seconds: dict[str, float]
    #: The limit: a plain copy that moves as many bytes.
    copy_seconds: float

    def speedup(self) -> float:
        """Against the fastest baseline; NaN if there is none."""
        baselines = [t for name, t in self.seconds.items() if name != "ax"]
        return min(baselines, default=math.nan) / self.seconds["ax"]

    def __str__(self) -> str:
        times = "  ".join(f"{name} {1e3 * t:.4g}" for name, t in self.seconds.items())
        return (
            f"{self.op:<26}{self.dtype:<9}{self.layout:<11}{'x'.join(map(str, self.shape)):<13}"
            f"{self.bytes / self.seconds['ax'] / 1e9:7.1f} GB/s {self.speedup():6.2f}x  {times}"
            f"  copy {1e3 * self.copy_seconds:.4g}"
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_choice_of_ops(parser, "MLX's default device")
    parser.add_argument(
        "--sizes",
        type=int,
        nargs="+",
        choices=range(31),
        metavar="LOG2",
        help="elements, as powers of two (default: 24, or 27 on CUDA)",
    )
    dtypes = ["float32", "bfloat16", "float16"]
    parser.add_argument("--dtypes", nargs="+", choices=dtypes, default=dtypes[:2])
    layouts = ["contiguous", "transposed"]
    parser.add_argument("--layouts", nargs="+", choices=layouts, default=layouts)
    parser.add_argument("--rows", type=int, help="the rows of the inputs (default: from --sizes)")
    parser.add_argument("--no-compile", action="store_true", help="leave out mx.compile")
    parser.add_argument("--rounds", type=int, default=7, help="the best of so many counts")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here too")


@functools.cache
def check(case: Case, dtype: str, layout: str) -> None:
    trial = Trial((96, 160), getattr(mx, dtype), layout)
    if Problem(case, trial).run(mx.default_device()).failures:
        raise SystemExit(f"{case.name} is wrong in {dtype}. Run: python -m mlx_axpby check")


def measure(
    family: str,
    case: Case,
    size: int,
    dtype: str,
    layout: str,
    baselines: Baselines | None,
    args: argparse.Namespace,
) -> Row:
    check(case.forward or case, dtype, layout)
    rows, columns = case.shape(1 << size)
    shape = (args.rows or rows, columns)
    inputs = case.inputs(shape, getattr(mx, dtype), layout == "transposed")
    runners = {"ax": mlx_runner(case.ours, inputs)}
    theirs = {"mlx": case.plain} | (
        {} if args.no_compile else {"mx.compile": mx.compile(case.plain)}
    )
    for name, function in theirs.items():
        try:
            runners[name] = mlx_runner(function, inputs)
        except RuntimeError as error:  # some of MLX's CUDA kernels refuse very tall arrays
            common.say(f"{name} cannot run {case.name} on {shape}: {error}")
    runners |= baselines(case, inputs, layout == "transposed") if baselines else {}
    moved = case.bytes_moved(inputs)
    seconds = race({**runners, "copy": copy_runner(moved // 2)}, args.rounds)
    copy_seconds = seconds.pop("copy")
    return Row(family, case.name, dtype, layout, size, shape, moved, seconds, copy_seconds)


def run(args: argparse.Namespace, baselines: Baselines | None = None) -> int:
    chosen = common.chosen_cases(args, Case.timed_passes)
    if args.device:
        mx.set_default_device(getattr(mx, args.device))
    on_cuda = ax.info()["gpu"] == "cuda" and on_gpu()
    device = mx.device_info().get("device_name", "cpu")
    print(f"{device}, {common.machine()}")
    print("Our speed, our speedup over the fastest baseline, and milliseconds a call:")
    rows = []
    sizes = args.sizes or [27 if on_cuda else 24]
    runs = list(itertools.product(chosen, sizes, args.dtypes, args.layouts))
    for (family, case), size, dtype, layout in common.with_progress(runs, len(runs), "Timing"):
        rows.append(measure(family, case, size, dtype, layout, baselines, args))
        common.say(str(rows[-1]))
        mx.clear_cache()
    if speedups := [row.speedup() for row in rows if len(row.seconds) > 1]:
        print(f"speedup: geometric mean {statistics.geometric_mean(speedups):.2f}x", end=", ")
        print(f"least {min(speedups):.2f}x")
    if args.json:
        report = {"device": device, **common.machine(), "rows": [asdict(row) for row in rows]}
        args.json.write_text(json.dumps(report, indent=1))
    return 0
