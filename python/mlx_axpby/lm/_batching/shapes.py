"""The shape of a micro-batch, and what it costs."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import mlx.core as mx

from mlx_axpby._attention.ways import backend_of


class Way(Enum):
    """How rows share a micro-batch. Each suits more models than the one before it."""

    JOINED = "joined into one sequence"
    PADDED = "padded"
    ALONE = "taken one at a time"


class Row(NamedTuple):
    #: The positions that it takes, and its targets.
    length: int
    counted: int
    #: Its place in the data.
    number: int = 0


class Shape(NamedTuple):
    #: What the linear layers are run on, and what the LM head is.
    positions: int
    counted: int
    #: The rows and the length of each batch that attention sees, with the longest rows first.
    #: Unless the rows are joined, there is one, and all layers see that.
    frames: tuple[tuple[int, int], ...]
    is_joined: bool = False

    def holds(self, rows: Sequence[Row]) -> bool:
        """They come with the longest first."""
        first = 0
        for count, length in self.frames:
            if first < len(rows) and rows[first].length > length:
                return False
            first += count
        return (
            len(rows) <= first
            and sum(row.length for row in rows) <= self.positions
            and sum(row.counted for row in rows) <= self.counted
        )


#: Costs are in positions of the linear layers. These are Qwen3-0.6B's. Larger models have less.
HEAD_COST = 0.3
PLACE_COST = 0.2  # of a frame: four gathers each way, and the memory that it holds
PAIRS_PER_POSITION = 6000  # of a query and a key


class Device(NamedTuple):
    #: The cost of one more micro-batch, and of one more frame.
    launch: int
    frame: int
    #: A micro-batch of more positions would be no faster for each.
    enough: int
    #: A frame's length is a multiple of this.
    frame_unit: int

    def frame_cost(self, rows: Any, length: Any) -> Any:
        return rows * length * (PLACE_COST + length / PAIRS_PER_POSITION)

    def cost(self, shape: Shape) -> float:
        frames = sum(self.frame + self.frame_cost(*frame) for frame in shape.frames)
        return float(self.launch + shape.positions + HEAD_COST * shape.counted + frames)


#: A CPU converts each weight for each micro-batch, and a Mac reads it. CUDA waits for the host.
DEVICES = {
    "cpu": Device(launch=60, frame=4, enough=2048, frame_unit=8),
    "metal": Device(launch=100, frame=16, enough=4096, frame_unit=8),
    "cuda": Device(launch=2500, frame=600, enough=8192, frame_unit=128),
}


def this_device() -> Device:
    return DEVICES[backend_of(mx.default_device())]
