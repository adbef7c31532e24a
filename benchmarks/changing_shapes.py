"""A loop whose shapes change at every step must neither slow down nor grow in memory.

Prints the time and memory of each fifth of the loop, for our ops and for MLX's, each in a process
of its own. "cached" is MLX's store of freed buffers, which `mx.set_cache_limit` bounds.
"""

import random
import resource
import subprocess
import sys
import time
from collections.abc import Callable

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._info import on_gpu

ON_GPU = on_gpu()
STEPS = 1000 if ON_GPU else 100
MOST_ROWS = 8192 if ON_GPU else 512
COLUMNS = 2048


def loop(axpby: Callable[..., mx.array]) -> None:
    draw = random.Random(0)
    data = mx.random.normal((MOST_ROWS, COLUMNS))
    mx.eval(data)
    for fifth in range(5):
        mx.reset_peak_memory()
        start = time.perf_counter()
        for _ in range(STEPS):
            x = data[: draw.randint(1, MOST_ROWS)]
            mx.eval(axpby(mx.abs(axpby(x, x, 0.5, 0.25)), x[::-1], 0.9, 0.1))
        milliseconds = (time.perf_counter() - start) / STEPS * 1e3
        print(
            f"  {fifth + 1}/5: {milliseconds:.3f} ms a step, "
            f"peak {mx.get_peak_memory() >> 20} MiB, "
            f"cached {mx.get_cache_memory() >> 20} MiB, "
            f"host {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB"
        )


VERSIONS = {"ax.axpby": ax.axpby, "MLX": lambda x, y, alpha, beta: alpha * x + beta * y}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        loop(VERSIONS[sys.argv[1]])
    else:
        for version in VERSIONS:
            print(version, flush=True)
            subprocess.run([sys.executable, __file__, version], check=True)
