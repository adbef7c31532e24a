"""The delta rule in its chunked form, from matmuls and fused programs.

With the state H at the start of a chunk, the values u that its tokens write solve a triangular
system, u = beta (v - k H - kk u), in the terms of `Decayed`. So all but two matmuls are made for
all chunks at once, and only those two follow the state from chunk to chunk.

A long sequence goes a segment of chunks at a time, which bounds the temporaries. The forward pass
keeps a state for each segment, and the backward pass recomputes the rest.

Shapes: N chunks of C tokens; B rows; G key heads, each with R value heads. A segment's arrays are
[N, B, G, R, C, n], and a state is [B, G, R, Dk, Dv].
"""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._delta.decays import ByChannel, ByHead, Decayed, dot, transposed
from mlx_axpby._delta.serial import inverse, scan
from mlx_axpby._fuse import fuse
from mlx_axpby._info import block_bytes
from mlx_axpby._padding import numbers_in, round_up

#: A power of two. The work within a chunk grows with it, and the steps between chunks shrink.
CHUNK = 64
#: A segment's largest array is this share of a block's bytes. It has some twenty.
SHARE_OF_BLOCK = 8
#: The q, k, v, gate and beta of a token that does nothing.
NEUTRAL = (0, 0, 0, 1, 0)

Arrays = list[mx.array]


def update(inputs: Arrays, state: mx.array) -> Arrays:
    """Of q, k, v, the gates and beta, which have been checked. The last two are as wide as it."""
    _, k, v, gates, _ = inputs
    rows, length, heads, size = v.shape
    chunk = min(CHUNK, 1 << (length - 1).bit_length())
    token_bytes = rows * heads * max(size, k.shape[3]) * state.itemsize
    most = max(block_bytes() // SHARE_OF_BLOCK // token_bytes // chunk, 1) * chunk
    segment = round_up(-(-length // -(-length // most)), chunk)  # of even ones
    stream = mx.default_stream(mx.default_device())
    passes = Passes(chunk, segment, k.shape[2], ByHead if gates.ndim == 3 else ByChannel, stream)
    function: Any = mx.custom_function(passes.forward)
    function.vjp(passes.backward)
    function.jvp(_refuse_tangents)
    outputs, last, _ = function(*inputs, transposed(mx.unflatten(state, 1, (k.shape[2], -1))))
    return [outputs, transposed(last).flatten(1, 2)]


def _refuse_tangents(*_: Any) -> None:
    raise ValueError("[gated_delta_update] It has no jvp. Use mx.vjp or mx.grad.")


class Segment:
    """The forward pass is made when it is."""

    def __init__(
        self, gating: ByHead | ByChannel, v: mx.array, beta: mx.array, state: mx.array
    ) -> None:
        self.gating, self.v, self.beta, self.decayed = gating, v, beta, gating.forward()
        times = fuse(mx.multiply)
        self.inverse = inverse(times(beta, self.decayed.kk))
        solver = times(self.inverse, transposed(beta))
        #: What the state takes from the written values, for each of its rows.
        self.reads = _ext.matmul(solver, self.decayed.k)  # [C, Dk]
        self.starts, self.written, self.last = scan(
            _ext.matmul(solver, v), self.reads, self.decayed.k_to_end, self.decayed.whole, state
        )

    def outputs(self) -> mx.array:
        return _ext.addmm(_ext.matmul(self.decayed.q, self.starts), self.decayed.qk, self.written)

    def backward(self, of_outputs: mx.array, of_state: mx.array) -> tuple[Arrays, mx.array]:
        """The gradients of q, k, v, the gates and beta, and that of the first state."""
        decayed, starts, written = self.decayed, transposed(self.starts), transposed(self.written)
        of_written, of_start = (
            _ext.matmul(transposed(a), of_outputs) for a in (decayed.qk, decayed.q)
        )
        of_end, of_values, of_state = scan(
            of_written, decayed.k_to_end, self.reads, decayed.whole, of_state, of_start
        )

        # The system is differentiated as a whole, so the inverse needs no derivative.
        of_right = _ext.matmul(transposed(self.inverse), of_values)
        errors = _ext.addmm(self.v, decayed.k, self.starts, -1, 1)
        errors = _ext.addmm(errors, decayed.kk, self.written, -1, 1)
        of_v, negated = fuse(lambda a, beta: (a * beta, -a * beta))(of_right, self.beta)
        of_whole = dot(of_end, self.starts)  # [Dk, 1]
        of_q, of_k, of_gates = self.gating.backward(
            Decayed(
                kk=_ext.matmul(negated, written),
                qk=_ext.matmul(of_outputs, written),
                q=_ext.matmul(of_outputs, starts),
                k=_ext.matmul(negated, starts),
                k_to_end=_ext.matmul(self.written, transposed(of_end)),
                whole=of_whole if decayed.whole.shape[-2] > 1 else _ext.sum(of_whole, -2, True),
            )
        )
        return [of_q, of_k, of_v, of_gates, dot(of_right, errors)], of_state


@dataclass(frozen=True)
class Passes:
    #: In tokens.
    chunk: int
    segment: int
    groups: int
    gating: type[ByHead | ByChannel]
    stream: mx.Stream

    def forward(self, *arrays: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        """The outputs, the last state, and the state at the start of each segment."""
        with mx.stream(self.stream):
            inputs, states, outputs = list(arrays[:-1]), [arrays[-1][None]], []  # type: ignore[var-annotated]
            for first in range(0, inputs[0].shape[1], self.segment):
                earlier = [outputs[-1], states[-1]] if outputs else []
                q, k, v, gates, beta = self._parts(inputs, NEUTRAL, first, earlier, states[0].dtype)
                segment = Segment(self.gating(q, k, gates), v, beta, states[-1])
                outputs.append(self._in_tokens(segment.outputs(), inputs[2]))
                states.append(segment.last)
            return _joined(outputs, inputs[2]), states[-1].squeeze(0), mx.concatenate(states[:-1])

    def backward(self, arrays: Any, cotangents: Any, results: Any) -> Arrays:
        with mx.stream(self.stream):
            (of_outputs, of_state, of_starts), starts = cotangents, results[2]
            # Otherwise mx.compile would take the work for the forward pass's, and keep its arrays.
            *inputs, starts = _ext._after([*arrays[:-1], starts], [of_outputs], False)
            found: list[Arrays] = []
            of_state = of_state[None]
            for i in reversed(range(len(starts))):
                earlier = [*found[-1], of_state] if found else []
                q, k, v, gates, beta, own = self._parts(
                    [*inputs, of_outputs], (*NEUTRAL, 0), i * self.segment, earlier, starts.dtype
                )
                segment = Segment(self.gating(q, k, gates), v, beta, starts[i : i + 1])
                gradients, of_state = segment.backward(own, of_state)
                # The second term is 0 unless this pass is differentiated in turn.
                of_state = fuse(mx.add)(of_state, of_starts[i : i + 1])
                found.append(list(map(self._in_tokens, gradients, inputs)))
            each = zip(zip(*found[::-1], strict=True), inputs, strict=True)
            return [*(_joined(list(parts), like) for parts, like in each), of_state.squeeze(0)]

    def _parts(
        self, arrays: Arrays, neutral: tuple[int, ...], first: int, earlier: Arrays, wide: mx.Dtype
    ) -> Arrays:
        """A segment of each [B, T, H, ...], as [N, B, G, R, C, n]. It waits for `earlier`."""
        arrays = _ext._after(arrays, earlier, True) if earlier else arrays
        stop = min(first + self.segment, round_up(arrays[0].shape[1], self.chunk))
        tokens, found = numbers_in(range(first, stop)).reshape(-1, 1, 1, 1, self.chunk, 1), []
        for a, value in zip(arrays, neutral, strict=True):
            rows, length, heads = a.shape[:3]
            a = a.reshape(1, rows, length, self.groups, heads // self.groups, -1)
            # One pass pads it and makes it row-major, or a GPU's matmuls would copy it at each use.
            part = _ext.take_along_axis(a.transpose(0, 1, 3, 4, 2, 5), tokens, 4, fill_value=value)
            found.append(part if part.dtype == wide else _ext.affine(part, dtype=wide))
        return found

    def _in_tokens(self, a: mx.array, like: mx.array) -> mx.array:
        """The reverse."""
        a = a if a.dtype == like.dtype else _ext.affine(a, dtype=like.dtype)
        return a.transpose(1, 0, 4, 2, 3, 5).reshape(like.shape[0], -1, *like.shape[2:])


def _joined(segments: Arrays, like: mx.array) -> mx.array:
    return mx.concatenate(segments, 1)[:, : like.shape[1]]
