"""A head and its cross entropy, forward and backward and compiled: in chunks beside whole.

The memory is the peak above the inputs and the gradients, as a share of the whole logits.
"""

import argparse
from collections.abc import Callable
from functools import partial

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._commands.timing import mlx_runner, race
from mlx_axpby._info import on_gpu
from peaks import peak_of

#: By head: the arguments that get gradients, and the most time on an H100, beside the whole's.
HEADS = {"frozen": ((0,), 1.1), "trained": ((0, 1), 1.4)}
#: Rows, width and classes. MLX's half matmuls are very slow on a CPU.
GPU_PROBLEM = ((8192, 1024, 151936), mx.bfloat16)
CPU_PROBLEM = ((8192, 64, 16384), mx.float32)


def make_step(argnums: tuple[int, ...], chunked: int) -> Callable[..., tuple[mx.array, ...]]:
    def loss(hidden: mx.array, weight: mx.array, targets: mx.array) -> mx.array:
        return ax.cross_entropy(hidden @ weight.T, targets, reduction="mean", chunked=chunked)

    return mx.compile(mx.value_and_grad(loss, argnums))


def main() -> None:
    shape, dtype = GPU_PROBLEM if on_gpu() else CPU_PROBLEM
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=shape, help="rows, width, classes")
    rows, width, classes = parser.parse_args().shape
    inputs = [
        mx.random.normal((rows, width), dtype),
        mx.random.normal((classes, width), dtype, scale=width**-0.5),
        mx.random.randint(0, classes, (rows,)),
    ]
    mx.eval(inputs)
    print(mx.device_info().get("device_name"), f"{rows} x {width} x {classes}", dtype)
    print("| head | chunked | ms | beside whole | H100's target | memory |")
    print("|---|---|--:|--:|--:|--:|")
    for head, (argnums, target) in HEADS.items():
        chunks = {"False": False, "True": True, "32 chunks": -(-rows // 32)}
        runners = {name: mlx_runner(make_step(argnums, n), inputs) for name, n in chunks.items()}
        seconds = race(runners)
        for name, runner in runners.items():
            held = mx.get_active_memory() + sum(inputs[i].nbytes for i in argnums)
            share = (peak_of(partial(runner, 1)) - held) / (rows * classes * dtype.size)
            print(
                f"| {head} | {name} | {1e3 * seconds[name]:.1f} | "
                f"{seconds[name] / seconds['False']:.2f}x | {target}x | {share:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
