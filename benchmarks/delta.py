"""Both passes of the gated delta rule for a layer of 16 heads of 128, beside mlx-lm's loop.

Memory is the peak beyond the inputs. The loop keeps megabytes for each token, so it runs only at
the first length. On CUDA, flash-linear-attention's kernels are timed too, if they are installed.
On an H100, their backward pass needs Triton 3.7.1.
"""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import mlx.core as mx
from mlx_lm.models.gated_delta import gated_delta_ops

import mlx_axpby as ax
from mlx_axpby._info import on_gpu
from peaks import peak_of

HEADS, SIZE = 16, 128


def measure(update: Callable[..., Any], length: int, args: argparse.Namespace) -> tuple[float, int]:
    shape = 1, length, HEADS, SIZE
    q, k, v = (mx.random.normal(shape, mx.bfloat16) * SIZE**-0.5 for _ in range(3))
    gates = mx.random.uniform(0.9, 1, shape if args.by_channel else shape[:3])
    arrays = [q, k, v, gates, mx.random.uniform(shape=shape[:3])]
    mx.eval(arrays)
    step = mx.grad(lambda *a: ax.sum(update(*a)[0], map=ax.square), tuple(range(len(arrays))))
    step = (lambda *a: update(*a)[0]) if args.forward else step
    step = mx.compile(step) if update is ax.gated_delta_update else step
    inputs = mx.get_active_memory()
    peak = peak_of(lambda: mx.eval(step(*arrays))) - inputs
    repeats = 3 if update is ax.gated_delta_update else 1
    return min(timeit.repeat(lambda: mx.eval(step(*arrays)), number=1, repeat=repeats)), peak


def measure_triton(length: int, args: argparse.Namespace) -> tuple[float, int]:
    """They take the gates' logarithms, and multiply in bfloat16."""
    import torch
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    shape = 1, length, HEADS, SIZE
    q, k, v = torch.randn((3, *shape), dtype=torch.bfloat16, device="cuda") * SIZE**-0.5
    gates, beta = torch.rand((2, *shape[:3]), device="cuda")
    arrays = [
        a.requires_grad_(not args.forward) for a in (q, k, v, (0.9 + 0.1 * gates).log(), beta)
    ]

    def step() -> None:
        outputs, _ = chunk_gated_delta_rule(*arrays, scale=1)
        if not args.forward:
            torch.autograd.grad(outputs.square().sum(), arrays)
        torch.cuda.synchronize()

    step()
    inputs = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    seconds = min(timeit.repeat(step, number=1, repeat=3))
    return seconds, torch.cuda.max_memory_allocated() - inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[1024, 8192, 32768])
    parser.add_argument("--by-channel", action="store_true", help="gates as Kimi has them")
    parser.add_argument("--forward", action="store_true", help="that pass alone")
    parser.add_argument("--no-loop", action="store_true")
    args = parser.parse_args()
    print(mx.device_info().get("device_name"), ax.info())
    print("| tokens | by | seconds | MiB |\n|--:|---|--:|--:|")
    cases = [(length, "ours", partial(measure, ax.gated_delta_update)) for length in args.lengths]
    cases += (
        [] if args.no_loop else [(args.lengths[0], "mlx-lm", partial(measure, gated_delta_ops))]
    )
    if on_gpu() and find_spec("fla") and not args.by_channel:
        cases += [(length, "flash-linear-attention", measure_triton) for length in args.lengths]
    for length, name, function in cases:
        seconds, peak = function(length, args)
        print(f"| {length} | {name} | {seconds:.3g} | {peak >> 20} |", flush=True)


if __name__ == "__main__":
    main()
