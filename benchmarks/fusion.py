"""Fused functions, forward and backward together, beside mx.compile and PyTorch; and their cost to
trace, beside calling MLX's ops.
"""

import argparse
import importlib.util
import statistics
import timeit
from collections.abc import Callable
from functools import partial

import mlx.core as mx

import mlx_axpby as ax
from formulas import formula
from mlx_axpby._commands.timing import Runner, mlx_runner, on_gpu, race
from mlx_axpby._families import cases
from mlx_axpby._families._case import Case, Function, cotangent
from peers import repeat, to_torch

#: TB/s on an H100, for 2^27 bfloat16 elements.
TARGETS = {"swiglu": 2.4, "geglu": 2.2, "fuse/chain": 2.0, "fuse/mean": 2.0}


def both_passes(function: Function) -> Function:
    """The passes are apart, as in a model, where other layers come between them."""
    forward = mx.compile(function)
    backward = mx.compile(lambda a, b, g: mx.vjp(function, [a, b], [g])[1])
    return lambda a, b, g: (forward(a, b), backward(a, b, g))


def torch_runner(case: Case, inputs: list[mx.array]) -> Runner:
    import torch

    function = formula(case, "torch")
    a, b, g = (to_torch(x, transposed=False) for x in inputs)
    leaves = [a.requires_grad_(), b.requires_grad_()]
    wait = getattr(torch, "cuda" if on_gpu() else "cpu").synchronize
    return repeat(lambda: torch.autograd.grad(function(a, b), leaves, g), wait)


def time_passes(case: Case, size: int, dtype: mx.Dtype) -> float:
    """Prints a row, and gives the speedup."""
    a, b = case.inputs(case.shape(1 << size), dtype)
    inputs = [a, b, cotangent(case.ours(a, b), 2)]
    mx.eval(inputs)
    runners = {
        "ax": mlx_runner(both_passes(case.ours), inputs),
        "apart": mlx_runner(both_passes(case.plain), inputs),
        "joint": mlx_runner(mx.compile(lambda a, b, g: mx.vjp(case.plain, [a, b], [g])), inputs),
    }
    if importlib.util.find_spec("torch"):
        runners["torch"] = torch_runner(case, inputs)
    seconds = race(runners)
    ours, compiled = seconds.pop("ax"), min(seconds["apart"], seconds["joint"])
    moved = 3 * (a.nbytes + b.nbytes) + 2 * inputs[2].nbytes
    speedup = min(seconds.values()) / ours
    print(
        f"| {case.name} | {dtype} | {1e3 * ours:.3g} | {moved / ours / 1e9:.0f} | "
        f"{1e3 * TARGETS[case.name]:.0f} | {1e3 * compiled:.3g} | "
        f"{1e3 * seconds.get('torch', float('nan')):.3g} | {speedup:.2f}x |",
        flush=True,
    )
    return speedup


def ten_steps(x: mx.array, y: mx.array | float) -> mx.array:
    for _ in range(5):
        x = mx.tanh(x) * y
    return x


def microseconds(call: Callable[[], object]) -> float:
    return 1e6 * min(timeit.repeat(call, number=200, repeat=25)) / 200


def time_tracing() -> None:
    print("\n| building the graph of ten steps | us | beside MLX's ops | compiled, beside one op |")
    print("|---|--:|--:|--:|")
    x, fused = mx.ones(16, mx.bfloat16), ax.fuse(ten_steps)
    for name, y in {"of arrays": x, "with a number": 0.1}.items():
        functions = [fused, ten_steps, mx.compile(fused), mx.compile(lambda x, _: ax.tanh(x))]
        ours, plain, compiled, one = (microseconds(partial(f, x, y)) for f in functions)
        print(f"| {name} | {ours:.1f} | {ours / plain:.2f}x | {compiled / one:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=27 if on_gpu() else 23, metavar="LOG2")
    size = parser.parse_args().size
    print(mx.device_info().get("device_name"), ax.info())
    print("| function | dtype | ms | GB/s | H100's target | mx.compile | PyTorch | speedup |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    speedups = [
        time_passes(case, size, dtype)
        for dtype in (mx.bfloat16, mx.float32)
        for case in cases("fuse")
        if case.name in TARGETS
    ]
    print(f"geometric mean: {statistics.geometric_mean(speedups):.2f}x")
    time_tracing()


if __name__ == "__main__":
    main()
