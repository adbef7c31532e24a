"""Our matmul on the CPU, in GFLOP/s, beside the float32 speed of the library that it calls.

The library runs with its own threads, as many as ours. It is a copy of its file, because this
process keeps ours to one thread.
"""

import argparse
import ctypes
import shutil
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from mlx_axpby._commands.timing import Runner, mlx_runner, race

#: Rows, depth and columns.
SIZES = ["256x576x1536", "512x1536x576", "256x576x49152", "1024x2560x9728", "2048x2048x2048"]
#: Our share of the library's speed, in every dtype.
TARGET = 0.8
DTYPES = {"float32": mx.float32, "bfloat16": mx.bfloat16, "float16": mx.float16}
FORMATS = {"4 bits": {"bits": 4}, "6 bits": {"bits": 6}, "mxfp4": {"mode": "mxfp4"}}
ROW_MAJOR, AS_IT_IS, TRANSPOSED = 101, 111, 112
ROUNDS = 5


def load_library(folder: str) -> ctypes.CDLL:
    path = Path(find_spec("scipy_openblas32").origin).parent / "lib/libscipy_openblas.so"
    library = ctypes.CDLL(shutil.copy(path, folder))
    library.scipy_openblas_set_num_threads(ax.get_num_threads())
    return library


def library_runner(library: ctypes.CDLL, x: np.ndarray, weight: np.ndarray) -> Runner:
    (rows, depth), columns = x.shape, len(weight)
    out = np.empty((rows, columns), np.float32)
    one, zero = ctypes.c_float(1), ctypes.c_float(0)

    def run(calls: int) -> None:
        for _ in range(calls):
            library.scipy_cblas_sgemm(
                *(ROW_MAJOR, AS_IT_IS, TRANSPOSED, rows, columns, depth),
                *(one, x.ctypes, depth, weight.ctypes, depth, zero, out.ctypes, columns),
            )

    return run


def speeds(library: ctypes.CDLL, rows: int, depth: int, columns: int) -> dict[str, float]:
    x, weight = mx.random.normal((rows, depth)), mx.random.normal((columns, depth))
    calls = {
        name: (ax.matmul, [x.astype(dtype), weight.astype(dtype).T])
        for name, dtype in DTYPES.items()
    }
    for name, options in FORMATS.items():
        tables = mx.quantize(weight.astype(mx.bfloat16), **options)
        calls[name] = partial(ax.quantized_matmul, **options), [x.astype(mx.bfloat16), *tables]
    mx.eval([inputs for _, inputs in calls.values()])
    ours = {name: mlx_runner(*call) for name, call in calls.items()}
    theirs = library_runner(library, np.array(x), np.array(weight))
    rounds = []
    for _ in range(ROUNDS):
        rounds.append(race({"library": theirs}))
        # Its threads spin for a tenth of a second after a call, which would slow whoever is next.
        time.sleep(0.2)
        rounds[-1] |= race(ours)
    work = 2 * rows * depth * columns / 1e9
    return {name: work / min(seconds[name] for seconds in rounds) for name in rounds[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES, metavar="ROWSxDEPTHxCOLUMNS")
    sizes = parser.parse_args().sizes
    mx.set_default_device(mx.cpu)
    print(mx.device_info().get("device_name"), ax.info())
    names = ["library", *DTYPES, *FORMATS]
    print(f"| size | {' | '.join(names)} | least share (target {TARGET:.0%}) |")
    print(f"|---|{'--:|' * (len(names) + 1)}")
    with tempfile.TemporaryDirectory() as folder:
        library = load_library(folder)
        for size in sizes:
            found = speeds(library, *map(int, size.split("x")))
            cells = " | ".join(f"{found[name]:.0f}" for name in names)
            share = min(found[name] for name in names[1:]) / found["library"]
            print(f"| {size} | {cells} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
