"""Attention a block of queries at a time, from matmuls and fused programs.

The forward pass keeps the result, and each query's largest score and normalizer. The backward pass
recomputes a block's scores from those, as in Dao et al., "FlashAttention". A block takes only the
keys that its queries can see, and waits for the block before it, so few are alive at once.

Shapes: B rows, G key heads, each shared by R query heads; L queries and S keys, of which a block
has l and s; D features. With L before R, a block of queries is one matrix, and is not copied.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._attention.call import Call, Scoring
from mlx_axpby._attention.tiling import Band, Block, plan_blocks, window_tile
from mlx_axpby._fuse import fuse
from mlx_axpby._padding import numbers_in, padded

Arrays = dict[str, mx.array]


def attend(call: Call, backend: str) -> mx.array:
    tile = window_tile(call, backend)
    return _by_tiles(call, tile, backend) if tile else _by_blocks(call, backend)


def _by_tiles(call: Call, tile: int, backend: str) -> mx.array:
    """A tile of queries sees its own keys and the tile's before. So they are one batch, and few
    launches.
    """
    (rows, heads, length, _), count = call.q.shape, -(-call.queries // tile)

    def tiles(a: mx.array, before: int) -> mx.array:  # [B, n + before, tile, heads, D]
        a = padded(a.swapaxes(1, 2), 1, (count + before) * tile, before * tile)
        return mx.unflatten(a, 1, (count + before, tile))

    def in_pairs(a: mx.array) -> mx.array:
        return mx.concatenate([a[:, :-1], a[:, 1:]], 2)

    q, k, v = (
        a.flatten(0, 1).swapaxes(1, 2)
        for a in (tiles(call.q, 0), in_pairs(tiles(call.k, 1)), in_pairs(tiles(call.v, 1)))
    )
    starts = numbers_in(*[range(-tile, (count - 1) * tile, tile)] * rows, dtype=mx.float32)
    real_keys = fuse(lambda start, key: start + key >= 0)(
        starts.reshape(-1, 1, 1, 1), numbers_in(range(2 * tile), dtype=mx.float32)
    )
    result = _by_blocks(replace(call, q=q, k=k, v=v, mask=real_keys), backend)
    return result.swapaxes(1, 2).reshape(rows, count * tile, heads, -1)[:, :length].swapaxes(1, 2)


def _by_blocks(call: Call, backend: str) -> mx.array:
    groups = call.k.shape[1]

    def grouped(a: mx.array) -> mx.array:  # [B, H, L, n] to [B, G, L, R, n]
        return mx.unflatten(a, 1, (groups, -1) if a.shape[1] > 1 else (1, 1)).swapaxes(2, 3)

    arrays = {"q": mx.contiguous(grouped(call.q)), "k": call.k, "v": call.v}
    if call.mask is not None:
        arrays["seen" if call.mask.dtype == mx.bool_ else "bias"] = grouped(call.mask)
    if call.sinks is not None:
        arrays["sinks"] = grouped(call.sinks.reshape(1, -1, 1, 1))
    wide = mx.result_type(call.q, mx.float32)
    # The weights and their gradient. float16 would overflow, and a CPU's BLAS has only float32.
    narrow = mx.bfloat16 if call.q.dtype == mx.bfloat16 and backend != "cpu" else wide
    stream = mx.default_stream(mx.default_device())
    plan, scoring = plan_blocks(call, backend), call.scoring
    in_matmul = backend == "cpu" and scoring.softcap is None and scoring.scale > 0
    band = Band(call, plan[0], wide, in_matmul) if scoring.causal or scoring.window else None
    # MLX cannot reuse a CUDA graph that has one of cuBLAS's float32 kernels for these shapes, and
    # waits for it to end.
    operands = narrow if backend == "cuda" else wide
    passes = Passes(scoring, plan, operands, wide, narrow, band, stream)
    function: Any = mx.custom_function(passes.forward)
    function.vjp(passes.backward)
    result: mx.array = function(arrays)[0]
    return result.swapaxes(1, 2).flatten(2, 3).swapaxes(1, 2)  # laid out as [B, L, H, Dv]


def _part(a: mx.array | None, block: Block) -> mx.array | None:
    """Of an array that broadcasts to [B, G, L, R, S]."""
    if a is None:
        return None
    spans = (block.rows, slice(None), block.queries, slice(None), block.keys)
    return a[tuple(span if n > 1 else slice(None) for span, n in zip(spans, a.shape, strict=True))]


def _joined(parts: list[list[mx.array]], axis: int) -> mx.array:
    """From the blocks of each range of rows."""
    return mx.concatenate([mx.concatenate(of_rows, axis) for of_rows in parts])


class _SumOverQueries:
    """The gradient of k or v. It takes the last block first, and sums only the keys in reach."""

    def __init__(self, like: mx.array, wide: mx.Dtype) -> None:
        self.like, self.wide = like, wide
        self.finished: list[mx.array] = []  # from the last keys back
        self.open: mx.array | None = None  # [b, G, s, D]
        self.keys = slice(0, 0)

    def add(self, a: mx.array, b: mx.array, keys: slice) -> list[mx.array]:
        """Of [b, G, l, R, s] and [b, G, l, R, D], over l and R. Returns the arrays it makes."""
        a, b = a.flatten(2, 3).swapaxes(2, 3), b.flatten(2, 3)
        if self.open is None:
            self.open, self.keys = _ext.matmul(a, b), keys
            return [self.open]
        kept = keys.stop - self.keys.start
        # A copy, since a view would keep all the sums alive.
        self.finished.append(_ext.affine(self.open[:, :, kept:], dtype=self.like.dtype))
        sums = padded(self.open[:, :, :kept], 2, a.shape[2], self.keys.start - keys.start)
        if a.dtype == self.wide:
            self.open = _ext.addmm(sums, a, b)
        else:
            self.open = fuse(lambda x, y: x.astype(self.wide) + y)(sums, _ext.matmul(a, b))
        self.keys = keys
        return [self.finished[-1], self.open]

    def total(self) -> mx.array:
        assert self.open is not None
        reached = mx.concatenate([self.open.astype(self.like.dtype), *self.finished[::-1]], 2)
        return padded(reached, 2, self.like.shape[2], self.keys.start)


@dataclass(frozen=True)
class Passes:
    scoring: Scoring
    plan: list[list[Block]]
    #: The type in which q and k are multiplied, that of the scores, and that of what is multiplied
    #: by v, q and k after the softmax.
    operands: mx.Dtype
    wide: mx.Dtype
    narrow: mx.Dtype
    #: None if neither a causal mask nor a window hides a key.
    band: Band | None
    stream: mx.Stream

    def forward(self, a: Arrays) -> tuple[mx.array, mx.array, mx.array]:
        """The result [B, G, L, R, Dv]; the largest score, and 1 over the sum, [B, G, L, R, 1]."""
        with mx.stream(self.stream):
            k, v = a["k"].astype(self.operands), a["v"].astype(self.narrow)
            earlier: list[mx.array] = []
            parts: list[list[list[mx.array]]] = []
            for blocks in self.plan:
                parts.append([])
                for block in blocks:
                    _, *scores = self._scores(a, k, block, earlier)
                    top = fuse(lambda *s: self._logits(*s).max(-1, keepdims=True))(*scores)
                    top = mx.stop_gradient(top)
                    powers = fuse(self._powers)(top, *scores)  # [b, G, l, R, s]
                    total = _ext.sum(powers, -1, True, dtype=self.wide)
                    mixed = _times(powers, v[block.rows, :, block.keys])
                    parts[-1].append(earlier := [mixed, top, total])
            mixed, top, total = (
                _joined([[each[i] for each in of_rows] for of_rows in parts], 2) for i in range(3)
            )
            top, inverse, factor = fuse(self._normalizers)(top, total, a.get("sinks"))
            return fuse(lambda x, y: (x * y).astype(a["q"].dtype))(mixed, factor), top, inverse

    def backward(self, a: Arrays, cotangents: Any, outputs: Any) -> Arrays:
        with mx.stream(self.stream):
            (g, _, of_inverse), (result, top, inverse) = cotangents, outputs
            top = mx.stop_gradient(top)
            # Otherwise mx.compile would take these for the forward pass's, and keep its scores.
            q, k, v = _ext._after([a[name] for name in "qkv"], [g], False)
            a = a | {"q": q, "k": k, "v": v}
            # Divided by the softmax's sum, it spares each score that division.
            g = mx.contiguous(fuse(lambda g, y: (g * y).astype(self.narrow))(g, inverse))
            # The mean of the weights' gradients under the softmax. The second term is 0 unless this
            # pass is differentiated in turn.
            mean = _ext.vecdot(g, result, keepdims=True, dtype=self.wide)
            mean = fuse(lambda a, b, c: a + b * c * c)(mean, of_inverse, inverse)
            parts = list(self._gradients(a, g, (top, mean)))
            found = {name: mx.concatenate([each[name] for each in parts]) for name in parts[0]}
            if "bias" in a and a["bias"].shape[0] == 1:
                found["bias"] = found["bias"].sum(0, keepdims=True)
            if "sinks" in a:
                terms = fuse(lambda s, top, mean: -mx.exp(s - top) * mean)(a["sinks"], top, mean)
                found["sinks"] = _ext.sum(terms, (0, 2), True)
            return {name: found.get(name, x).astype(x.dtype) for name, x in a.items()}

    def _gradients(
        self, a: Arrays, g: mx.array, statistics: tuple[mx.array, ...]
    ) -> Iterator[Arrays]:
        """Those of q, k, v and the bias, for each range of rows."""
        scored_k = a["k"].astype(self.operands)
        k = scored_k if self.narrow == self.operands else a["k"]
        v = a["v"].astype(self.narrow)
        earlier: list[mx.array] = []
        for blocks in self.plan:
            of_q, of_bias = [], []
            of_k, of_v = (_SumOverQueries(a[name], self.wide) for name in "kv")
            for block in reversed(blocks):
                (q, block_g), *scores = self._scores(a, scored_k, block, earlier, g)
                keys = block.rows, slice(None), block.keys
                of_weights = _times(block_g, v[keys].swapaxes(2, 3))  # [b, G, l, R, s]
                own = [each[block.rows, :, block.queries] for each in statistics]
                weights, of_scores, *of_logits = fuse(self._slopes)(of_weights, *own, *scores)
                of_q.append(_times(of_scores, k[keys]).astype(a["q"].dtype))
                earlier = [
                    of_q[-1],
                    *of_k.add(of_scores, q, block.keys),
                    *of_v.add(weights, block_g, block.keys),
                ]
                of_bias += [_like_bias(each, a["bias"], block) for each in of_logits]
            found = {"q": mx.concatenate(of_q[::-1], 2), "k": of_k.total(), "v": of_v.total()}
            if of_bias:
                found["bias"] = mx.concatenate(of_bias[::-1], 2)
                if a["bias"].shape[2] == 1:
                    found["bias"] = found["bias"].sum(2, keepdims=True)
            yield found

    def _scores(
        self, a: Arrays, k: mx.array, block: Block, earlier: list[mx.array], *more: mx.array
    ) -> tuple[Any, ...]:
        """A block's part of q and of `more`, and then the arguments of `_logits`."""
        parts = [each[block.rows, :, block.queries] for each in (a["q"], *more)]
        parts = _ext._after(parts, earlier, True) if earlier else parts
        q, k = parts[0].astype(self.operands), k[block.rows, :, block.keys].swapaxes(2, 3)
        rows, in_band = q.flatten(2, 3), None
        if self.band is not None and self.band.in_matmul:
            terms = [_ext.addmm(self.band.mask_of(block), rows, k)]
        else:
            terms, in_band = [_ext.matmul(rows, k)], self.band and self.band.mask_of(block)
        if self.operands != self.wide:
            # The sums are float32, so a second matmul gives what the first has rounded off.
            terms.append(_ext.addmm(terms[0], rows, k, 1, -1))
        scores = [mx.unflatten(term, 2, q.shape[2:4]) for term in terms]
        parts[0] = q if self.narrow == self.operands else parts[0]
        return parts, scores, in_band, _part(a.get("seen"), block), _part(a.get("bias"), block)

    # The rest is elementwise, and is fused.

    def _sum_of(self, terms: list[mx.array]) -> mx.array:
        return reduce(mx.add, (term.astype(self.wide) for term in terms))

    def _logits(
        self, terms: list[mx.array], in_band: Any, seen: mx.array | None, bias: mx.array | None
    ) -> mx.array:
        scale, cap, scores = self.scoring.scale, self.scoring.softcap, self._sum_of(terms)
        logits = scores * scale if cap is None else cap * mx.tanh(scores * (scale / cap))
        logits = logits if bias is None else logits + bias
        logits = logits if seen is None else mx.where(seen, logits, -mx.inf)
        return logits if in_band is None else mx.where(in_band, logits, -mx.inf)

    def _finite(self, top: mx.array) -> mx.array:
        """For a query that sees no key."""
        return mx.maximum(top, mx.finfo(self.wide).min)

    def _powers(self, top: mx.array, *scores: Any) -> mx.array:
        return mx.exp(self._logits(*scores) - self._finite(top)).astype(self.narrow)

    def _normalizers(self, top: mx.array, total: mx.array, sinks: mx.array | None) -> Any:
        """The largest score and 1 over the sum, with any sink, and the result's factor."""
        top = self._finite(top)
        shrink: Any = 1
        if sinks is not None:
            of_keys, top = top, mx.stop_gradient(mx.maximum(top, sinks))
            shrink = mx.exp(of_keys - top)
            total = total * shrink + mx.exp(sinks - top)
        inverse = mx.where(total == 0, 0, 1 / total)
        return top, inverse, inverse * shrink

    def _slopes(
        self, of_weights: mx.array, top: mx.array, mean: mx.array, *scores: Any
    ) -> list[mx.array]:
        """The weights before their division, the scores' gradient, and any bias's."""
        scale, cap = self.scoring.scale, self.scoring.softcap
        weights = mx.exp(self._logits(*scores) - top)
        of_logits = weights * (of_weights - mean)
        slope: Any = scale
        if cap is not None:
            slope = scale * (1 - mx.tanh(self._sum_of(scores[0]) * (scale / cap)).square())
        results = [each.astype(self.narrow) for each in (weights, of_logits * slope)]
        return results if scores[-1] is None else [*results, of_logits]


def _times(a: mx.array, b: mx.array) -> mx.array:
    """[b, G, l, R, m] @ [b, G, m, n]. Heads that share keys are more rows, so none is copied."""
    return mx.unflatten(_ext.matmul(a.flatten(2, 3), b), 2, a.shape[2:4])


def _like_bias(of_logits: mx.array, bias: mx.array, block: Block) -> mx.array:
    """Summed over the axes that the bias is broadcast along, and with all the keys."""
    axes = [axis for axis, n in enumerate(bias.shape) if n == 1]
    summed = _ext.sum(of_logits, axes, True)
    return summed if bias.shape[4] == 1 else padded(summed, 4, bias.shape[4], block.keys.start)
