"""The cost of one evaluated call on 16 elements, beside mx.add's."""

import statistics
import time
from collections.abc import Callable

import mlx.core as mx

import mlx_axpby as ax

CALLS = 500
ROUNDS = 41


def microseconds(call: Callable[[], mx.array]) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        mx.eval(call())
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    x, y = mx.random.normal((16,)), mx.random.normal((16,))
    calls = {"mx.add": lambda: mx.add(x, y), "ax.axpby": lambda: ax.axpby(x, y, 0.9, 0.1)}
    rounds = [{name: microseconds(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    for name in calls:
        time_taken = statistics.median(each[name] for each in rounds)
        ratio = statistics.median(each[name] / each["mx.add"] for each in rounds)
        print(f"{name:<10}{time_taken:6.1f} us  {ratio:.2f}x mx.add")


if __name__ == "__main__":
    main()
