"""Which queries and keys make up each block, and which of those keys each query sees."""

from functools import partial
from typing import NamedTuple

import mlx.core as mx

from mlx_axpby._attention.call import Call, Scoring
from mlx_axpby._fuse import fuse
from mlx_axpby._info import block_bytes
from mlx_axpby._padding import numbers_in, round_up

#: The most queries in a block. Half of a causal block's last square is wasted, but each block costs
#: the host seven matmuls, and a CUDA step waits for the host.
MOST_QUERIES = {"cpu": 128, "metal": 512, "cuda": 2048}
#: Blocks start at multiples of this, which keeps the operands of matmuls aligned.
UNIT = 64


class Block(NamedTuple):
    rows: slice
    queries: slice
    keys: slice


def plan_blocks(call: Call, backend: str) -> list[list[Block]]:
    """For each range of rows, its blocks. Their ranges of keys move on, and leave no gap."""
    (rows, heads, queries, _), keys, scoring = call.q.shape, call.keys, call.scoring

    def keys_of(start: int, stop: int) -> slice:
        first, last = start + keys - queries, stop + keys - queries  # the queries' positions
        low = 0 if scoring.window is None else max(first - scoring.window + 1, 0) // UNIT * UNIT
        high = last if scoring.causal else last + (scoring.window or keys + queries) - 1
        return slice(low, min(max(high, low + 1), keys))

    most = MOST_QUERIES[backend]
    widest = min(keys, most + (scoring.window or keys) * (1 if scoring.causal else 2))
    fitting = block_bytes() // (4 * heads * widest)
    most = max(min(most, fitting) // UNIT, 1) * UNIT
    size = min(round_up(-(-queries // -(-queries // most)), UNIT), queries)  # of even blocks
    together = max(fitting // size, 1)
    spans = [(start, min(start + size, queries)) for start in range(0, queries, size)]
    return [
        [Block(slice(row, row + together), slice(*span), keys_of(*span)) for span in spans]
        for row in range(0, rows, together)
    ]


def window_tile(call: Call, backend: str) -> int | None:
    """The size of the tiles, if a GPU should take a long sequence's window as a batch of them."""
    tile = round_up(call.scoring.window or 0, UNIT)
    is_plain = call.scoring.causal and call.mask is None and call.queries == call.keys
    is_narrow = 0 < tile <= MOST_QUERIES[backend] and call.queries > 2 * tile
    return tile if backend != "cpu" and is_plain and is_narrow else None


def _in_band(scoring: Scoring, of_queries: mx.array, of_keys: mx.array) -> mx.array:
    """Whether a query sees a key, from their positions."""
    distance, window = of_queries - of_keys, scoring.window
    seen = distance >= 0 if scoring.causal else distance > -(window or 0)
    return seen if window is None else seen & (distance < window)


class Band:
    """A causal mask or a window. Only distances matter, so all blocks take slices of one band."""

    def __init__(self, call: Call, blocks: list[Block], dtype: mx.Dtype, in_matmul: bool) -> None:
        """`in_matmul`: the BLAS first fills its result, and may as well fill it with the mask."""
        self.in_matmul = in_matmul
        self.sharing = call.q.shape[1] // call.k.shape[1] if in_matmul else 1
        self.lead = max(b.queries.start - b.keys.start for b in blocks)
        first = self.lead + call.keys - call.queries
        of_queries = numbers_in(range(first, first + blocks[0].queries.stop), dtype=dtype)[:, None]
        of_keys = numbers_in(range(max(self._columns(b).stop for b in blocks)), dtype=dtype)
        seen = partial(_in_band, call.scoring)
        if in_matmul:
            added = fuse(lambda *at: mx.where(seen(*at), 0, -mx.inf).astype(dtype))
            self.mask = added(mx.repeat(of_queries, self.sharing, 0), of_keys)
        else:
            self.mask = fuse(seen)(of_queries[:, None], of_keys)

    def mask_of(self, block: Block) -> mx.array:
        """0 or -inf, [l R, s], to go in the matmul. Otherwise bool, [l, 1, s]."""
        rows = (block.queries.stop - block.queries.start) * self.sharing
        return self.mask[:rows, ..., self._columns(block)]

    def _columns(self, block: Block) -> slice:
        shift = self.lead - block.queries.start
        return slice(block.keys.start + shift, block.keys.stop + shift)
