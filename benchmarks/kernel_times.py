"""Where a CUDA device spends a call, by PyTorch's profiler, which sees MLX's kernels too."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise

#: A kernel goes to the first whose pattern is in its name.
GROUPS = {
    "attention": "sdpa|fmha|flash|cudnn",
    "matmuls": "gemm|gemv|nvjet|cutlass|splitK|qmm|qmv",
    "low-rank updates": "low_rank",
    "scans and inverses": "matmul_scan|invert_lower",
    "dequantizing": "dequantize",
    "norms and rope": "^layer_|norm|rope",
    "loss": "^loss_|logsumexp",
    "optimizer": "^tree_",
    "our maps and sums": "^map_|^reduce_|^take|^scatter",
    "copies and casts": "copy|Memcpy|Memset",
    "MLX's other kernels": "",
}
IDLE = "idle, waiting for the host"
CALLS = 3

#: A kernel's name, start and end.
Span = tuple[str, float, float]


def spans_of(call: Callable[[], object]) -> list[Span]:
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        call()
    return [
        (event.name().removeprefix("void "), event.start_ns(), event.end_ns())
        for event in profile.profiler.kineto_results.events()
        if event.device_type().name == "CUDA"
    ]


def kernel_times(call: Callable[[], object]) -> Counter[str]:
    """The seconds of each kernel in one call. Kernels that run at once share that time equally."""
    spans = spans_of(lambda: [call() for _ in range(CALLS)])
    edges = sorted((time, i) for i, (_, *times) in enumerate(spans) for time in times)
    seconds: Counter[str] = Counter()
    running: set[int] = set()
    for (time, i), (later, _) in pairwise(edges):
        running ^= {i}
        names = [spans[k][0] for k in running] or [IDLE]
        for name in names:
            seconds[name] += (later - time) / len(names) / CALLS / 1e9
    return seconds


def by_group(times: Counter[str]) -> Counter[str]:
    seconds = Counter({IDLE: times[IDLE]})
    for name in times.keys() - {IDLE}:
        seconds[next(group for group in GROUPS if re.search(GROUPS[group], name))] += times[name]
    return seconds
