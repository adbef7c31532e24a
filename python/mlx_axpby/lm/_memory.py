"""How much memory there is, what a piece of work needs, and holding MLX to a limit."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_axpby._info import on_gpu

#: Of a computer's memory, and of what is free on an NVIDIA GPU. The rest is for Python, for
#: libraries, and for other programs.
SHARE_OF_RAM = 0.75
SHARE_OF_CARD = 0.9
#: The limit of a container.
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")

#: The first sizes that are tried. Any model that can be loaded has room for them.
FIRST_SIZES = (32, 64)
#: The size from which logits go in chunks.
FADED = 256
#: A size is tried only if it is this much larger than the last.
LEAST_GROWTH = 1.05
#: A size is given up if it seems to need this many times the room that is left.
NEAR_DOUBT, FAR_DOUBT = 1.2, 2.0


def in_gb(size: float) -> str:
    """Rounded up to three digits."""
    unit = 10 ** max(len(str(int(size))) - 3, 0)
    return f"{Decimal(math.ceil(size / unit) * unit) / 10**9:f} GB"


def available() -> int:
    """What a run may hold by default."""
    info: Any = mx.device_info()
    if recommended := info.get("max_recommended_working_set_size"):
        return int(recommended)
    if on_gpu():
        own = mx.get_active_memory() + mx.get_cache_memory()
        return int(SHARE_OF_CARD * min(info["free_memory"] + own, info["total_memory"]))
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # there is none, or it says "max"
        size = min(size, int(CGROUP_LIMIT.read_text()))
    return int(SHARE_OF_RAM * size)


@contextmanager
def limited(active: int, cache: int) -> Iterator[None]:
    """MLX allocates as it queues work. Above `active` bytes, it waits for the device first."""
    before = mx.set_memory_limit(active), mx.set_cache_limit(cache)
    mx.clear_cache()
    try:
        yield
    finally:
        mx.set_memory_limit(before[0])
        mx.set_cache_limit(before[1])


def half_way(limit: int) -> int:
    """What may be held before there is a plan. Waiting after each op costs only a GPU much."""
    resident = mx.get_active_memory()
    return max(resident + (limit - resident) // 2, 1) if on_gpu() else 1


def peaks_of(phases: Iterable[Any], held: int = 1) -> list[int]:
    """The most that MLX holds while it evaluates each. Below `held` it runs ahead of the device."""
    peaks = []
    with limited(held, held - 1):
        for arrays in phases:
            mx.synchronize()
            mx.reset_peak_memory()
            mx.eval(arrays)
            peaks.append(max(mx.get_peak_memory(), mx.get_active_memory()))
            del arrays  # or the next phase could not write into them
    return peaks


class Climb:
    """Finds what a size of some work needs, without trying one that may not fit.

    The work has phases, such as the forward and the backward pass. Each is followed by itself,
    since the one that needs most at a small size may not be the one that grows fastest.
    """

    def __init__(self, measure: Callable[[int], tuple[int, list[int]]], fading: int = 0) -> None:
        """`measure` may round a size down. It gives that size, and the peak of each phase.

        At small sizes, up to `fading` bytes of the slope belong to a part that soon stops growing.
        """
        self.measure, self.fading, self.resident = measure, fading, mx.get_active_memory()
        self.peaks: dict[int, list[int]] = {}

    def towards(self, goal: int, limit: float, least: int = 0) -> int:
        """The largest size up to `goal` that was seen to fit, or 0. It gives up below `least`."""
        for size in FIRST_SIZES:
            if max(self.peaks, default=0) < min(size, goal):
                self._try(min(size, goal))
        asked = max(self.peaks)
        while asked < goal and self.need(last := max(self.peaks)) <= limit:
            size = min(self._safe_size(last, limit), goal)
            if size < least:
                doubt = NEAR_DOUBT if least <= 2 * last else FAR_DOUBT
                fading = self.fading * (least - last) * (last < 2 * FADED)
                if self.need(least) - self.need(last) - fading > doubt * (limit - self.need(last)):
                    break
                size = least if least < LEAST_GROWTH * size else size
            if size < min(asked * LEAST_GROWTH, goal) and not asked < least <= size:
                break
            self._try(asked := size)
        return self.largest_within(limit)

    def largest_within(self, limit: float) -> int:
        return max((size for size in self.peaks if self.need(size) <= limit), default=0)

    def need(self, size: int) -> float:
        """Measured, or else along the lines through the two largest sizes."""
        if size in self.peaks:
            return max(self.peaks[size])
        *_, before, last = 0, *sorted(self.peaks)
        return float(np.max(self.peaks[last] + self._slope(before, last) * (size - last)))

    def _slope(self, small: int, large: int) -> Any:
        """For each phase."""
        growth = np.subtract(self.peaks[large], self.peaks.get(small, self.resident))
        return (growth / (large - small)).clip(min=1)

    def _safe_size(self, last: int, limit: float) -> int:
        """It fits even if all grows with the square, or it is near, and fits by a steep line."""
        used = max(self.need(last) - self.resident, 1)
        surely = last * ((limit - self.resident) / used) ** 0.5
        # A peak varies by a buffer or so, with the timing of the device, so one line is not enough.
        earlier = sorted(self.peaks)[-4:-1] or [0]
        slope = np.max([self._slope(size, last) for size in earlier], 0)
        if len(earlier) > 1:  # attention that is not ours makes a parabola
            first, second = earlier[-2:]
            bend = (self._slope(second, last) - self._slope(first, second)) / (last - first)
            slope += bend.clip(min=0) * (2 * last - second)
        more = np.min((limit - np.array(self.peaks[last])) / slope)
        return int(max(surely, last + min(more, last)))

    def _try(self, size: int) -> None:
        size, peaks = self.measure(size)
        self.peaks[size] = peaks
