"""Where a CUDA device spends a call, by PyTorch's profiler, which sees MLX's kernels too."""

import re
from collections import Counter
from collections.abc import Callable

#: A kernel goes to the first whose pattern is in its name.
GROUPS = {
    "attention": "sdpa|fmha|flash|cudnn",
    "products": "gemm|gemv|nvjet|cutlass|splitK|qmm|qmv",
    "dequantizing": "dequantize",
    "norms and rope": "^layer_|norm|rope",
    "loss": "^loss_|logsumexp",
    "optimizer": "^tree_",
    "our maps and sums": "^map_|^reduce_|^take|^scatter",
    "copies and casts": "copy|Memcpy|Memset",
    "MLX's other kernels": "",
}
CALLS = 3


def kernel_times(call: Callable[[], object]) -> dict[str, tuple[float, float]]:
    """By kernel: its launches and its seconds, in one call."""
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            call()
    return {
        event.key.removeprefix("void "): (event.count / CALLS, seconds / CALLS)
        for event in profile.key_averages()
        if (seconds := event.self_device_time_total / 1e6)
    }


def by_group(times: dict[str, tuple[float, float]]) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for name, (_, spent) in times.items():
        seconds[next(group for group in GROUPS if re.search(GROUPS[group], name))] += spent
    return seconds
