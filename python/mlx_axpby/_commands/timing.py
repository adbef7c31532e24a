"""Times several implementations of one call, alternately, so that each sees the same machine."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx

from mlx_axpby._info import on_gpu

#: Runs the call this many times, and returns when all have finished.
Runner = Callable[[int], None]

#: Calls queued on a GPU before waiting for it, which hides the cost of the wait.
QUEUED = 10
#: A queue is cut short if its results and temporaries would take more than this.
QUEUE_BYTES = 16 << 30
#: A round repeats a short call until it has taken about this many seconds.
MIN_ROUND = 0.004
#: An implementation gets no more rounds once it has used this many seconds.
PATIENCE = 0.4
#: Idle seconds before a round on the CPU, for the threads of the previous one to stop spinning.
PAUSE = 0.005


def mlx_runner(function: Callable[..., Any], inputs: list[mx.array]) -> Runner:
    """On a GPU each call is sent off as soon as it is built, as PyTorch's are."""

    def run_on_cpu(calls: int) -> None:
        for _ in range(calls):
            mx.eval(function(*inputs))

    if not on_gpu():
        return run_on_cpu
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    mx.eval(function(*inputs))
    depth = max(1, QUEUE_BYTES // max(1, mx.get_peak_memory() - before))

    def run(calls: int) -> None:
        for done in range(0, calls, depth):
            for _ in range(min(depth, calls - done)):
                result = function(*inputs)
                mx.async_eval(result)
            mx.eval(result)

    return run


def copy_runner(size: int) -> Runner:
    """Copies so many bytes. On the CPU it is one thread's memcpy, into memory that exists."""
    if on_gpu():
        return mlx_runner(mx.negative, [mx.arange(max(size // 4, 1))])
    first, second = bytearray(b"\1") * size, bytearray(b"\2") * size

    def run(calls: int) -> None:
        for _ in range(calls):
            second[:] = first

    return run


def _seconds(runner: Runner, calls: int) -> float:
    start = time.perf_counter()
    runner(calls)
    return time.perf_counter() - start


def _round(runner: Runner, calls: int) -> float:
    if not on_gpu():
        time.sleep(PAUSE)
        if calls > 1:
            runner(1)  # wakes its threads, and brings its code back into the caches
    return _seconds(runner, calls)


def race(runners: Mapping[str, Runner], rounds: int = 7) -> dict[str, float]:
    """The seconds that one call takes in each one's best round."""
    fewest = QUEUED if on_gpu() else 1
    calls, times = {}, {}
    for name, runner in runners.items():
        runner(1)
        first = _seconds(runner, fewest)
        calls[name] = fewest * max(1, int(MIN_ROUND / first))
        times[name] = [first] if calls[name] == fewest else []
    order = list(runners)
    for _ in range(rounds):
        for name in order:
            if sum(times[name]) < PATIENCE:
                times[name].append(_round(runners[name], calls[name]))
        order.reverse()  # so that none always follows the same one
    return {name: min(times[name]) / calls[name] for name in runners}
