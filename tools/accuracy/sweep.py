"""Runs a function over bit patterns and has reference.cpp judge the results."""

import ctypes
import functools
import heapq
import os
import platform
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from tools.accuracy.functions import Function

#: Inputs at a time: few enough to stay in the cache between the op and its judge.
CHUNK = 2**19
WORST_KEPT = 8
THREADS = os.cpu_count() or 1


class Rules(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_double) for name in ("epsilon", "smallest_normal", "overflow")),
        *((name, ctypes.c_bool) for name in ("normal_only", "signed_zeros")),
    )


_LIMITS = {
    mx.float32: (2.0**-23, 2.0**-126, 2.0**128),
    mx.float16: (2.0**-10, 2.0**-14, 2.0**16),
    mx.bfloat16: (2.0**-7, 2.0**-126, 2.0**128),
}


class Miss(NamedTuple):
    ulps: float
    #: The input, as a float32.
    bits: int


@functools.cache
def _judge() -> Callable[..., float]:
    flags = ["-std=c++20", "-O3", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC"]
    # glibc has had vector forms of all the functions since 2.35; scalar ones are slower.
    libc, version = platform.libc_ver()
    fast = libc == "glibc" and [int(part) for part in version.split(".")] >= [2, 35]
    if fast and platform.machine() == "x86_64":
        flags += ["-march=native", "-DAX_LIBMVEC", "-lmvec"]
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/reference.so"
        source = Path(__file__).with_name("reference.cpp")
        subprocess.run([os.environ.get("CXX", "c++"), source, "-o", library, *flags], check=True)
        judge = ctypes.CDLL(library).worst_error
    floats = np.ctypeslib.ndpointer(np.float32, flags="C")
    judge.argtypes = (
        *(ctypes.c_char_p, ctypes.c_bool, ctypes.c_double, Rules),
        *(floats, floats, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64)),
    )
    judge.restype = ctypes.c_double
    return judge


def input_count(dtype: mx.Dtype, stride: int) -> int:
    return len(range(0, 2**32, stride)) if dtype == mx.float32 else 2**16


def _chunks(dtype: mx.Dtype, stride: int) -> Iterator[mx.array]:
    if dtype != mx.float32:
        yield mx.array(np.arange(2**16, dtype=np.uint16)).view(dtype)
        return
    count = input_count(dtype, stride)
    steps = np.arange(min(CHUNK, count), dtype=np.uint32) * np.uint32(stride)
    patterns = np.empty_like(steps)
    for done in range(0, count, CHUNK):
        np.add(steps, np.uint32(done * stride), out=patterns)
        yield mx.array(patterns[: count - done].view(np.float32))


def _as_float32(a: mx.array) -> np.ndarray:
    return np.ascontiguousarray(a.astype(mx.float32, stream=mx.cpu))


def sweep(
    function: Function,
    kind: str,
    dtype: mx.Dtype,
    stride: int,
    plain: bool,
    progress: Callable[[int], object] = lambda _: None,
) -> list[Miss]:
    """The largest errors, worst first, on every `stride`th float32 or on every half value."""
    derivative = kind == "gradient"
    rules = Rules(*_LIMITS[dtype], normal_only=derivative, signed_zeros=not plain)
    parameter = float(np.float32(function.parameter or 0))
    judge = functools.partial(_judge(), function.name.encode(), derivative, parameter, rules)

    def worst(inputs: np.ndarray, results: np.ndarray) -> Miss:
        place = ctypes.c_int64()
        ulps = judge(inputs, results, len(inputs), place)
        if ulps < 0:
            raise LookupError(f"reference.cpp has no row for {function.name}")
        return Miss(ulps, int(inputs.view(np.uint32)[place.value]))

    # Earlier chunks are judged while the next is computed.
    judged = []
    with ThreadPoolExecutor(THREADS) as pool:
        for x in _chunks(dtype, stride):
            y = function.evaluate(x, kind, plain)
            judged.append(pool.submit(worst, _as_float32(x), _as_float32(y)))
            if len(judged) > THREADS:
                judged[-1 - THREADS].result()
            progress(x.size)
    return heapq.nlargest(WORST_KEPT, (future.result() for future in judged))
