"""Times rival implementations of one call, taking turns so that each sees the same machine."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx

#: Runs the call this many times, and returns when all have finished.
Runner = Callable[[int], None]

#: Calls queued at once on a GPU, which hides the cost of waiting for it.
QUEUED = 10
#: A queue is cut short if its results and temporaries would take more than this.
QUEUE_BYTES = 16 << 30
#: A turn repeats a short call until it has taken about this many seconds.
MIN_TURN = 0.01
#: A rival gets no more turns once it has used this many seconds.
PATIENCE = 1.0
#: Idle seconds before a turn, for the threads of the previous rival to stop spinning.
PAUSE = 0.01


def on_gpu() -> bool:
    return mx.default_device() == mx.Device(mx.gpu)


def make_queue(inputs: list[mx.array]) -> list[list[mx.array]]:
    """The inputs of the calls that are evaluated together: one call on the CPU, several on a GPU.

    Each has copies of its own. Calls may run at once, and would then share reads of one input.
    """
    queue = [[a * 1 for a in inputs] for _ in range(QUEUED)] if on_gpu() else [inputs]
    mx.eval(queue)
    return queue


def mlx_runner(function: Callable[..., Any], queue: list[list[mx.array]]) -> Runner:
    if len(queue) > 1:
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        mx.eval(function(*queue[0]))
        queue = queue[: max(1, QUEUE_BYTES // max(1, mx.get_peak_memory() - before))]

    def run(calls: int) -> None:
        for done in range(0, calls, len(queue)):
            mx.eval([function(*own) for own in queue[: calls - done]])

    return run


def copy_runner(size: int) -> Runner:
    """Copies so many bytes. On the CPU it is one thread's memcpy, into memory that exists."""
    if on_gpu():
        return mlx_runner(mx.negative, make_queue([mx.arange(max(size // 4, 1))]))
    first, second = bytearray(b"\1") * size, bytearray(b"\2") * size

    def run(calls: int) -> None:
        for _ in range(calls):
            second[:] = first

    return run


def _seconds(runner: Runner, calls: int) -> float:
    time.sleep(PAUSE)
    start = time.perf_counter()
    runner(calls)
    return time.perf_counter() - start


def race(runners: Mapping[str, Runner], turns: int = 7) -> dict[str, float]:
    """The seconds that one call takes in each rival's best turn."""
    fewest = QUEUED if on_gpu() else 1
    calls = {}
    for name, runner in runners.items():
        runner(fewest)
        calls[name] = fewest * max(1, int(MIN_TURN / _seconds(runner, fewest)))
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(turns):
        for name, runner in runners.items():
            if sum(times[name]) < PATIENCE:
                times[name].append(_seconds(runner, calls[name]))
    return {name: min(times[name]) / calls[name] for name in runners}
