"""Times cases forward and backward together, beside mx.compile and PyTorch."""

import argparse
import importlib.util
import statistics

import mlx.core as mx

import mlx_axpby as ax
from formulas import formula
from mlx_axpby._commands.timing import Runner, mlx_runner, race
from mlx_axpby._families import cases
from mlx_axpby._families._case import Case, Function, cotangent, dtype_name
from mlx_axpby._info import on_gpu
from peers import repeat, to_torch

#: Their backward passes read the cotangent alone.
LINEAR = {"rope"}


def jointly(function: Function) -> Function:
    return lambda g, *inputs: mx.vjp(function, list(inputs), [g])


def apart(function: Function) -> Function:
    """As in a model, where other layers come between the passes."""
    forward = mx.compile(function)
    backward = mx.compile(lambda *arrays: jointly(function)(*arrays)[1])
    return lambda g, *inputs: (forward(*inputs), backward(g, *inputs))


def torch_runner(case: Case, arrays: list[mx.array]) -> Runner:
    import torch

    function = formula(case, "torch")
    g, *inputs = (to_torch(x, transposed=False) for x in arrays)
    leaves = [a.requires_grad_() for a in inputs]
    wait = getattr(torch, "cuda" if on_gpu() else "cpu").synchronize
    return repeat(lambda: torch.autograd.grad(function(*leaves), leaves, g), wait)


def arrays_for(case: Case, size: int, dtype: mx.Dtype) -> list[mx.array]:
    """A cotangent that is laid out as our result is, and the inputs."""
    inputs = case.inputs(case.shape(1 << size), dtype)
    result = case.ours(*inputs)
    g = cotangent(result, len(inputs))
    if result.ndim == 4:  # heads, which attention hands back as it got them
        g = mx.contiguous(g.swapaxes(1, 2)).swapaxes(1, 2)
    mx.eval(g)
    return [g, *inputs]


def bytes_moved(case: Case, arrays: list[mx.array]) -> int:
    g, *inputs = arrays
    return (2 if case.name in LINEAR else 3) * sum(a.nbytes for a in inputs) + 2 * g.nbytes


def time_passes(case: Case, size: int, dtype: mx.Dtype, target: float) -> float:
    """Prints a row, and gives the speedup."""
    arrays = arrays_for(case, size, dtype)
    runners = {
        "ax": mlx_runner(apart(case.ours), arrays),
        "apart": mlx_runner(apart(case.plain), arrays),
        "joint": mlx_runner(mx.compile(jointly(case.plain)), arrays),
    }
    if importlib.util.find_spec("torch"):
        runners["torch"] = torch_runner(case, arrays)
    seconds = race(runners)
    ours, compiled = seconds.pop("ax"), min(seconds["apart"], seconds["joint"])
    speedup = min(seconds.values()) / ours
    speed = bytes_moved(case, arrays) / ours / 1e9
    print(
        f"| {case.name} | {dtype_name(dtype)} | {1e3 * ours:.3g} | "
        f"{speed:.0f} | {1e3 * target:.0f} | {1e3 * compiled:.3g} | "
        f"{1e3 * seconds.get('torch', float('nan')):.3g} | {speedup:.2f}x |",
        flush=True,
    )
    return speedup


def report(description: str | None, family: str, targets: dict[str, float]) -> None:
    """`targets` has the cases to time, with their TB/s for 2^27 bfloat16 elements on an H100."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=27 if on_gpu() else 23, metavar="LOG2")
    parser.add_argument("--dtypes", nargs="+", default=["bfloat16", "float32"])
    parser.add_argument("--cases", nargs="+", choices=targets, default=list(targets))
    args = parser.parse_args()
    print(mx.device_info().get("device_name"), ax.info())
    print("| function | dtype | ms | GB/s | H100's target | mx.compile | PyTorch | speedup |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    speedups = [
        time_passes(case, args.size, getattr(mx, dtype), targets[case.name])
        for dtype in args.dtypes
        for case in cases(family)
        if case.name in args.cases
    ]
    print(f"geometric mean: {statistics.geometric_mean(speedups):.2f}x")
