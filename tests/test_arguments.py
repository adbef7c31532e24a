"""What every op does with streams and with arguments that it cannot take."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_axpby as ax
from arrays import assert_identical
from op_table import each_op


def prefix(op):
    return rf"^\[{op.name.partition('-')[0]}\] [\w.\[\]]+ "


@each_op(lambda op: op.checks_arguments)
@pytest.mark.parametrize(
    "wrong", ["1.5", [[1.0], [2.0, 3.0]], object()], ids=["str", "ragged", "object"]
)
def test_what_is_no_array_is_refused(op, wrong):
    inputs = op.sample((2, 2, 2), op.dtypes[0])
    for i in range(len(inputs)):
        with pytest.raises(TypeError, match=prefix(op) + "must be an array"):
            op.call(*inputs[:i], wrong, *inputs[i + 1 :])


@each_op(lambda op: op.converts)
def test_numpy_input(op):
    inputs = op.sample((2, 3, 4), op.dtypes[0])
    converted = [a if a.dtype == mx.bfloat16 else np.array(a) for a in inputs]
    assert_identical(op.call(*converted), op.call(*inputs))


@pytest.mark.skipif(not mx.is_available(mx.gpu), reason="needs a GPU")
@each_op(lambda op: mx.float64 in op.dtypes)
def test_float64_is_refused_on_a_gpu(op):
    inputs = op.sample((2, 2, 2), mx.float64)
    with mx.stream(mx.gpu), pytest.raises(ValueError, match=prefix(op) + "is float64"):
        op.call(*inputs)


def test_stream_takes_streams_and_devices(backend):
    x = mx.array([1.0, 2.0])
    device = mx.default_device()
    own = [mx.new_stream(device), mx.new_thread_local_stream(device)]
    for stream in [None, mx.cpu, device, *own]:
        assert ax.axpby(x, x, 1, 2, stream=stream).tolist() == [3, 6]


def test_bad_streams():
    with pytest.raises(TypeError, match=r"^\[axpby\] stream must be a stream, .* got str"):
        ax.axpby(1, 1, 1, 1, stream="cpu")
    if not mx.is_available(mx.gpu):
        with pytest.raises(ValueError, match=r"^\[axpby\] stream is a device that"):
            ax.axpby(1, 1, 1, 1, stream=mx.gpu)
