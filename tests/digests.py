"""Checks every op on one instruction set, and prints digests of the portable ones' results."""

import hashlib
import json

import mlx.core as mx

import mlx_axpby as ax
from arrays import FLOATS, bits, name_of
from op_table import OPS


def with_any_bits(op, dtype):
    """The op's inputs, with the first replaced by arbitrary bit patterns."""
    first, *others = op.sample((37, 131), dtype)
    if first.dtype in (*FLOATS, mx.complex64) and first.ndim:
        shape = (*first.shape[:-1], first.shape[-1] * first.itemsize)
        noise = mx.random.randint(0, 256, shape, mx.uint8, mx.random.key(0), mx.cpu)
        first = noise.view(first.dtype, stream=mx.cpu)
    return [first, *others]


def outcomes(op, dtype):
    """Pairs of a function and its inputs: values and gradients, ordinary and extreme."""

    def gradient(first, *others):
        return mx.vjp(lambda a: op.call(a, *others), [first], [op.call(first, *others)])[1][0]

    for inputs in [op.sample((37, 131), dtype), with_any_bits(op, dtype)]:
        yield op.call, inputs
        # Gradients that are summed may be summed in another order.
        if op.differentiable and dtype in FLOATS and inputs[0].shape == op.call(*inputs).shape:
            yield gradient, inputs


def main():
    mx.set_default_device(mx.cpu)
    for op in OPS:
        for dtype in op.dtypes[:3]:
            op.check(op.sample((19, 170), dtype))
    digests = {
        f"{op.name} {name_of(dtype)}": hashlib.sha1(
            b"".join(bits(function(*inputs)) for function, inputs in outcomes(op, dtype))
        ).hexdigest()
        for op in OPS
        for dtype in op.dtypes
        if op.portable_bits
    }
    print(json.dumps({"isa": ax.info()["cpu_isa"], "digests": digests}))


if __name__ == "__main__":
    main()
