"""The way from tokens to rows that are sorted by expert, and back.

With T tokens that choose k of E experts each, there are R = T * k rows.
"""

from dataclasses import dataclass

import mlx.core as mx

from mlx_axpby import _ext

#: `transpose`, `group_size`, `bits` and `mode`.
Format = tuple[bool, int | None, int | None, str]
NOWHERE = 2**32 - 1


@dataclass(frozen=True)
class Routing:
    #: [R, 1]: each row's place in the flattened indices.
    order: mx.array
    #: [T, k]: its inverse. It is out of range where the index was, so such a result is NaN.
    places: mx.array
    #: [R, 1]: each row's token.
    tokens: mx.array
    #: [R]: each row's expert.
    experts: mx.array

    @classmethod
    def of(cls, indices: mx.array, count: int) -> "Routing":
        """For integers [T, k] that choose among `count` experts."""
        chosen, is_known = in_range(indices.flatten(), count)
        order = mx.argsort(chosen)
        inverse = mx.put_along_axis(order, order, mx.arange(order.size, dtype=mx.uint32), 0)
        places = mx.where(is_known, inverse, NOWHERE).reshape(indices.shape)
        return cls(order[:, None], places, order[:, None] // indices.shape[1], chosen[order])

    def spread(self, x: mx.array) -> mx.array:
        """[T, D] to [R, D]. Its gradient is `collect`."""
        return _ext._sum_rows(x, self.tokens, self.places)

    def collect(self, rows: mx.array) -> mx.array:
        """[R, D] to [T, D]: unsorts and sums, in one pass."""
        return _ext._sum_rows(rows, self.places, self.tokens)

    def sort(self, a: mx.array) -> mx.array:
        """[R, D], from the order of the indices to that of the experts."""
        return _ext._sum_rows(a, self.order, self.places.reshape(-1, 1))

    def unsort(self, rows: mx.array) -> mx.array:
        return _ext._sum_rows(rows, self.places.reshape(-1, 1), self.order)

    def matmul(self, rows: mx.array, weights: mx.array) -> mx.array:
        """[R, K] and [E, K, N] to [R, N]."""
        return _ext._grouped_matmul(self.experts, rows, weights)

    def quantized_matmul(self, rows: mx.array, tables: list[mx.array], form: Format) -> mx.array:
        return _ext._grouped_quantized_matmul(self.experts, rows, tables, form)


def in_range(indices: mx.array, count: int) -> tuple[mx.array, mx.array]:
    """Them as uint32, with 0 for those that are out of range; and which are not."""
    wide = mx.stop_gradient(indices).astype(mx.uint64 if indices.itemsize == 8 else mx.uint32)
    is_known = wide < count
    return mx.where(is_known, wide, 0).astype(mx.uint32), is_known
