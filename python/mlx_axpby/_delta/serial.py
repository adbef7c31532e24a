"""The two parts of the delta rule that go in turn: a chunk's triangular inverse, and the scan.

CUDA has a kernel for each, since its host would take longer to launch their matmuls than the rest
of a step, and the CPU has one for the inverse. Shapes are as in `chunks.py`.
"""

from collections.abc import Callable
from operator import eq
from typing import Any

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._delta.decays import halves_apart, transposed, where_tokens
from mlx_axpby._fuse import fuse

Arrays = list[mx.array]


def inverse(lower: mx.array) -> mx.array:
    """Of 1 + `lower`, which is strictly lower triangular."""
    found = _ext._unit_lower_inverse(lower)
    return _in_place_of(_inverse, [lower], None if found is None else [found])[0]


def scan(*inputs: mx.array) -> Arrays:
    """The state before each chunk, what each chunk writes, and the last state.

    Args:
        inputs: For each chunk, values [C, Dv], the keys [C, Dk] by which they read the state, those
            by which they write it, and its decay; and the first state. The backward pass also gives
            what is added to the state in each chunk. It takes the last chunk first, and both
            products have the other sign.
    """
    return _in_place_of(_scan, inputs, _ext._scan_chunks(list(inputs)))


def _in_place_of(plain: Callable[..., Arrays], inputs: Any, found: Arrays | None) -> Arrays:
    """What a kernel has `found`, with the gradients of `plain`, which only a second order needs."""
    if found is None:
        return plain(*inputs)

    def gradients(primals: Any, cotangents: Arrays, _: Arrays) -> Any:
        return mx.vjp(plain, primals[0], cotangents)[1], list(map(mx.zeros_like, primals[1]))

    function: Any = mx.custom_function(lambda _, found: found)
    function.vjp(gradients)
    return list(function(list(inputs), list(map(mx.stop_gradient, found))))


def _inverse(lower: mx.array) -> Arrays:
    """From blocks that double in size. The series of powers cancels badly when keys repeat."""
    size = lower.shape[-1]
    found = fuse(lambda apart, a, one: mx.where(apart, -a, one))(
        halves_apart(size, 1), lower, where_tokens(size, eq)
    )
    for half in (1 << i for i in range(1, size.bit_length() - 1)):
        corner = fuse(lambda apart, a: mx.where(apart, a, 0))(halves_apart(size, half), lower)
        found = _ext.addmm(found, _ext.matmul(found, corner), found, -1, 1)
    return [found]


def _scan(
    values: mx.array,
    readers: mx.array,
    writers: mx.array,
    decays: mx.array,
    state: mx.array,
    added: mx.array | None = None,
) -> Arrays:
    direction, writers = 1 if added is None else -1, transposed(writers)
    starts, written = [], []
    for i in range(len(values))[::direction]:
        chunk = slice(i, i + 1)  # mx.compile can fail on two equal calls of `mx.split`
        starts.append(state)
        written.append(_ext.addmm(values[chunk], readers[chunk], state, -direction, 1))
        if added is None:
            kept = fuse(mx.multiply)(decays[chunk], state)
        else:
            kept = fuse(lambda a, b, c: a + b * c)(added[chunk], decays[chunk], state)
        state = _ext.addmm(kept, writers[chunk], written[-1], direction, 1)
    return [mx.concatenate(starts[::direction]), mx.concatenate(written[::direction]), state]
