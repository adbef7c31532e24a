"""Every op under vmap, compile, checkpoint and asynchronous evaluation."""

import mlx.core as mx
import numpy as np

from arrays import assert_ulps, is_inexact, to_numpy
from op_table import each_op

SHAPE = (3, 2, 5)


def assert_same_but_for_order(result, expected, ulps=4):
    """Batching may change the order of a sum."""
    assert result.dtype == expected.dtype
    values = to_numpy(expected)
    assert_ulps(result, values, ulps, np.abs(values).max() if is_inexact(result.dtype) else None)


def gradient_of(op):
    """The gradient of the first input, for a cotangent that differs from element to element."""
    return mx.grad(lambda *inputs: mx.square(op.call(*inputs)).sum())


def batch(op, size):
    return [op.sample(SHAPE, op.dtypes[0], seed) for seed in range(size)]


def check_vmap(function, samples, axes, ulps=4):
    inputs = [
        samples[0][i] if axis is None else mx.stack([s[i] for s in samples], axis)
        for i, axis in enumerate(axes)
    ]
    looped = [
        function(*(samples[0][i] if axis is None else s[i] for i, axis in enumerate(axes)))
        for s in samples
    ]
    assert_same_but_for_order(mx.vmap(function, axes)(*inputs), mx.stack(looped), ulps)


def axis_choices(inputs):
    """All mapped, along the first, last or different axes; then each alone."""
    yield tuple(0 for _ in inputs)
    yield tuple(a.ndim for a in inputs)
    yield tuple(min(1 + i, a.ndim) for i, a in enumerate(inputs))
    if len(inputs) > 1:
        for mapped, a in enumerate(inputs):
            yield tuple(min(1, a.ndim) if i == mapped else None for i in range(len(inputs)))


@each_op()
def test_vmap_equals_a_loop(backend, op):
    samples = batch(op, 4)
    for axes in axis_choices(samples[0]):
        check_vmap(op.call, samples, axes)


@each_op()
def test_nested_vmap(backend, op):
    samples = batch(op, 6)
    stacked = [
        [mx.stack(parts) for parts in zip(*samples[i : i + 2], strict=True)] for i in (0, 2, 4)
    ]
    check_vmap(mx.vmap(op.call), stacked, tuple(1 for _ in op.inputs))


@each_op(lambda op: op.differentiable)
def test_vmap_of_grad_and_grad_of_vmap(backend, op):
    samples = batch(op, 3)
    for axes in axis_choices(samples[0]):
        check_vmap(gradient_of(op), samples, axes, op.reordered_ulps)
    stacked = [mx.stack(parts) for parts in zip(*samples, strict=True)]
    outer = mx.grad(lambda *inputs: mx.square(mx.vmap(op.call)(*inputs)).sum())(*stacked)
    looped = mx.stack([gradient_of(op)(*s) for s in samples])
    assert_same_but_for_order(outer, looped, op.reordered_ulps)


@each_op()
def test_compile(backend, op):
    compiled = mx.compile(lambda *inputs: op.call(*inputs))
    for inputs in batch(op, 2):
        assert_same_but_for_order(compiled(*inputs), op.call(*inputs))


@each_op()
def test_shapeless_compile_traces_once(backend, op):
    traces = []

    def traced(*inputs):
        traces.append(inputs)
        return op.call(*inputs)

    compiled = mx.compile(traced, shapeless=True)
    for shape in [SHAPE, (4, 6, 3)]:
        inputs = op.sample(shape, op.dtypes[0])
        assert_same_but_for_order(compiled(*inputs), op.call(*inputs))
    assert len(traces) == 1


@each_op(lambda op: op.differentiable)
def test_gradient_under_shapeless_compile(backend, op):
    def gradient(first, cotangent, *others):
        return mx.vjp(lambda a: op.call(a, *others), [first], [cotangent])[1][0]

    compiled = mx.compile(gradient, shapeless=True)
    for shape in [SHAPE, (4, 6, 3)]:
        first, *others = op.sample(shape, op.dtypes[0])
        arguments = [first, mx.sin(op.call(first, *others)), *others]
        assert_same_but_for_order(compiled(*arguments), gradient(*arguments))


@each_op(lambda op: op.differentiable)
def test_checkpoint(backend, op):
    (inputs,) = batch(op, 1)
    checkpointed = mx.grad(lambda *a: mx.square(mx.checkpoint(op.call)(*a)).sum())
    assert_same_but_for_order(checkpointed(*inputs), gradient_of(op)(*inputs))


@each_op()
def test_async_eval(backend, op):
    samples = batch(op, 3)
    results = [op.call(*inputs) for inputs in samples]
    mx.async_eval(results)
    for result, inputs in zip(results, samples, strict=True):
        assert_same_but_for_order(result, op.check(inputs))
