"""Both passes of the gated delta rule for a layer of 16 heads of 128, beside mlx-lm's loop.

Memory is the peak beyond the inputs. The loop keeps megabytes for each token, so it runs only at
the first length.
"""

import argparse
import timeit
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx_lm.models.gated_delta import gated_delta_ops

import mlx_axpby as ax
from peaks import peak_of

HEADS, SIZE = 16, 128


def measure(update: Callable[..., Any], length: int, by_channel: bool) -> tuple[float, int]:
    shape = 1, length, HEADS, SIZE
    q, k, v = (mx.random.normal(shape, mx.bfloat16) * SIZE**-0.5 for _ in range(3))
    gates = mx.random.uniform(0.9, 1, shape if by_channel else shape[:3])
    arrays = [q, k, v, gates, mx.random.uniform(shape=shape[:3])]
    mx.eval(arrays)
    step = mx.grad(lambda *a: ax.sum(update(*a)[0], map=ax.square), tuple(range(len(arrays))))
    step = mx.compile(step) if update is ax.gated_delta_update else step
    inputs = mx.get_active_memory()
    peak = peak_of(lambda: mx.eval(step(*arrays))) - inputs
    repeats = 3 if update is ax.gated_delta_update else 1
    return min(timeit.repeat(lambda: mx.eval(step(*arrays)), number=1, repeat=repeats)), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[1024, 8192, 32768])
    parser.add_argument("--by-channel", action="store_true", help="gates as Kimi has them")
    parser.add_argument("--no-loop", action="store_true")
    args = parser.parse_args()
    print(mx.device_info().get("device_name"), ax.info())
    print("| tokens | by | seconds | MiB |\n|--:|---|--:|--:|")
    cases = [(length, "ours", ax.gated_delta_update) for length in args.lengths]
    cases += [] if args.no_loop else [(args.lengths[0], "mlx-lm", gated_delta_ops)]
    for length, name, update in cases:
        seconds, peak = measure(update, length, args.by_channel)
        print(f"| {length} | {name} | {seconds:.3g} | {peak >> 20} |", flush=True)


if __name__ == "__main__":
    main()
