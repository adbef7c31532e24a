"""Fused functions, forward and backward together, beside mx.compile and PyTorch; and their cost to
trace, beside calling MLX's ops.
"""

import timeit
from collections.abc import Callable
from functools import partial

import mlx.core as mx

import both_passes
import mlx_axpby as ax

TARGETS = {"swiglu": 2.4, "geglu": 2.2, "fuse/chain": 2.0, "fuse/mean": 2.0}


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
    both_passes.report(__doc__, "fuse", TARGETS)
    time_tracing()


if __name__ == "__main__":
    main()
