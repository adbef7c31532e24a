"""What the gates do within a chunk.

A decay from one token to a later one is the product of the gates between them. It is never formed
as a ratio of two running products, or from logarithms. So strong gates cannot overflow, and a gate
of 0 has its right gradient.

Shapes: [..., G, R, C, n] is a chunk of C tokens, for R value heads on each of G key heads. For q
and k, R is 1.
"""

from collections.abc import Callable
from functools import cache
from operator import eq, ge, gt
from typing import NamedTuple

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._fuse import fuse


class Decayed(NamedTuple):
    #: [C, C]: k and q times each earlier key, decayed from there. q has its own key too.
    kk: mx.array
    qk: mx.array
    #: [C, Dk]: decayed from the start of the chunk, and to its end.
    q: mx.array
    k: mx.array
    k_to_end: mx.array
    #: Over the whole chunk: [1, 1], or [Dk, 1].
    whole: mx.array


def transposed(a: mx.array) -> mx.array:
    return a.swapaxes(-1, -2)


def _product(a: mx.array, b: mx.array) -> mx.array:
    return fuse(mx.multiply)(a, b)


@cache
def where_tokens(size: int, holds: Callable[[int, int], bool]) -> mx.array:
    """[size, size], for a token and an earlier or later one. All layers share it."""
    return mx.array([[holds(i, j) for j in range(size)] for i in range(size)])


@cache
def halves_apart(size: int, half: int) -> mx.array:
    """The lower left quarter of each diagonal block of twice `half`."""
    return where_tokens(size, lambda i, j: i // half == j // half + 1 and j // half % 2 == 0)


class ByHead:
    """One gate for each head: `gates` is [C, 1]."""

    def __init__(self, q: mx.array, k: mx.array, gates: mx.array) -> None:
        self.q, self.k, size = q, k, gates.shape[-2]
        self.before = where_tokens(size, gt)
        factors = fuse(lambda before, gates: mx.where(before, gates, 1))(self.before, gates)
        self.between = _product(mx.cumprod(factors, -2), where_tokens(size, ge))
        self.from_start = _product(self.between[..., :1], gates[..., :1, :])  # [C, 1]
        self.to_end = transposed(self.between[..., -1:, :])
        self.kk, self.qk = (_ext.matmul(a, transposed(k)) for a in (k, q))

    def forward(self) -> Decayed:
        def scores(kk: mx.array, qk: mx.array, between: mx.array, before: mx.array) -> object:
            return mx.where(before, kk * between, 0), qk * between

        kk, qk = fuse(scores)(self.kk, self.qk, self.between, self.before)  # type: ignore[misc]
        q, k, k_to_end = fuse(lambda q, k, start, end: (q * start, k * start, k * end))(
            self.q, self.k, self.from_start, self.to_end
        )
        return Decayed(kk, qk, q, k, k_to_end, self.from_start[..., -1:, :])  # type: ignore[has-type]

    def backward(self, of: Decayed) -> list[mx.array]:
        """The gradients of q, k and the gates."""
        q, k, between, start = self.q, self.k, self.between, self.from_start
        is_last = where_tokens(q.shape[-2], eq)[:, -1:]
        of_kk = fuse(lambda a, before: mx.where(before, a, 0))(of.kk, self.before)

        def over_heads(a: mx.array) -> mx.array:
            return _ext.sum(a, -3, True) if a.shape[-3] > 1 else a

        plain_kk, plain_qk = (over_heads(_product(a, between)) for a in (of_kk, of.qk))
        of_q = _ext.addmm(over_heads(_product(of.q, start)), plain_qk, k)
        of_k = fuse(lambda a, b, c, d: a * b + c * d)(of.k, start, of.k_to_end, self.to_end)
        of_k = _ext.addmm(over_heads(of_k), fuse(mx.add)(plain_kk, transposed(plain_kk)), k)
        of_k = _ext.addmm(of_k, transposed(plain_qk), q)

        of_start = fuse(lambda a, b, last, whole: a + b + mx.where(last, whole, 0))(
            dot(of.q, q), dot(of.k, k), is_last, of.whole
        )
        of_between = fuse(lambda a, b, c, d, last, end: a * b + c * d + mx.where(last, end, 0))(
            of_kk, self.kk, of.qk, self.qk, is_last, transposed(dot(of.k_to_end, k))
        )
        # Without gate m, the decay from j to i is the one from j to m - 1 times that from m to i.
        later, later_start = (_ext.matmul(transposed(between), a) for a in (of_between, of_start))
        rest = fuse(lambda a, b, c: a + b * c)(
            dot(later[..., 1:, :], between[..., :-1, :]),
            later_start[..., 1:, :],
            start[..., :-1, :],
        )
        return [of_q, of_k, mx.concatenate([later_start[..., :1, :], rest], -2)]


class ByChannel:
    """A gate for each channel of the keys: `gates` is [C, Dk]."""

    def __init__(self, q: mx.array, k: mx.array, gates: mx.array) -> None:
        self.inputs = [q, k, gates]

    def forward(self) -> Decayed:
        return Decayed(*self._decayed(*self.inputs))

    def backward(self, of: Decayed) -> list[mx.array]:
        return mx.vjp(self._decayed, self.inputs, list(of))[1]

    @staticmethod
    def _decayed(q: mx.array, k: mx.array, gates: mx.array) -> list[mx.array]:
        """Blocks double in size. A decay across two of them is split where they meet, so their
        scores are a matmul.
        """
        size, width = gates.shape[-2:]
        from_start, to_end, whole = gates, mx.ones_like(gates), gates  # within each block
        kk = mx.zeros((*gates.shape[:-1], size), gates.dtype)
        qk = fuse(mx.where)(where_tokens(size, eq), dot(q, k), kk)
        is_second = mx.array([False, True]).reshape(2, 1, 1)
        for half in (1 << i for i in range(size.bit_length() - 1)):
            earlier, apart = transposed(_product(k, to_end)), halves_apart(size, half)
            kk, qk = (
                fuse(mx.where)(apart, _ext.matmul(_product(a, from_start), earlier), so_far)
                for a, so_far in [(k, kk), (q, qk)]
            )
            pairs = (*gates.shape[:-2], -1, 2, half, width)
            whole = whole.reshape(*pairs[:-2], 1, width)
            first, second = whole[..., :1, :, :], whole[..., 1:, :, :]
            from_start, to_end = (
                _product(a.reshape(pairs), factor).reshape(gates.shape)
                for a, factor in [
                    (from_start, mx.where(is_second, first, 1)),
                    (to_end, mx.where(is_second, 1, second)),
                ]
            )
            whole = (first * second).reshape(*gates.shape[:-2], -1, width)
        decayed = _product(q, from_start), _product(k, from_start), _product(k, to_end)
        return [kk, qk, *decayed, transposed(whole)]


def dot(a: mx.array, b: mx.array) -> mx.array:
    return _ext.vecdot(a, b, keepdims=True)
