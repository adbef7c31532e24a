"""The processes of a run under `mlx.launch`, and the signals that stop them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import mlx.core as mx

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Ranks:
    """A method that involves the others must be called by all of them."""

    def __init__(self) -> None:
        self.group = mx.distributed.init()
        self.rank, self.size = self.group.rank(), self.group.size()
        #: The one that this process has received, or 0.
        self.signal = 0

    def sum(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        own = mx.array(numbers, mx.float32)
        return [float(n) for n in mx.distributed.all_sum(own, group=self.group, stream=mx.cpu)]

    def from_first(self, number: float) -> float:
        return self.sum(number if self.rank == 0 else 0)[0]

    def stop_signal(self) -> int:
        """One that any rank has received, or 0. So all stop at the same step."""
        counts = self.sum(*(self.signal == number for number in STOPPING))
        return next((int(number) for number, n in zip(STOPPING, counts, strict=True) if n), 0)

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Meanwhile a signal is only noted. A second Ctrl-C acts at once."""

        def note(number: int, frame: object) -> None:
            if number == self.signal == signal.SIGINT:
                raise KeyboardInterrupt
            self.signal = number

        is_main = threading.current_thread() is threading.main_thread()
        heeded = [
            n for n in STOPPING if is_main and signal.getsignal(n) not in (signal.SIG_IGN, None)
        ]
        before = {number: signal.signal(number, note) for number in heeded}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
