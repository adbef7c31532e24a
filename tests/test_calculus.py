"""Every op's derivatives against finite differences of its float64 reference.

A complex array counts as twice as many real numbers. In those terms MLX's convention is that the
vjp is the transpose of the jvp.
"""

import mlx.core as mx
import numpy as np

from arrays import HALVES, assert_ulps, from_numpy, is_inexact, to_numpy
from op_table import dtypes_on, each_op
from views import VIEWS

SHAPE = (3, 2, 4)
SMOOTH = (mx.float32, mx.complex64, mx.float64)
differentiable = each_op(lambda op: op.differentiable)


class Problem:
    """An op as a function of its float inputs alone."""

    def __init__(self, op, dtype):
        self.op = op
        self.inputs = op.sample(SHAPE, dtype)
        self.moving = [i for i, a in enumerate(self.inputs) if is_inexact(a.dtype)]
        self.primals = [self.inputs[i] for i in self.moving]
        self.rng = np.random.default_rng(1)
        # A half input's gradient is rounded to half.
        self.tolerance = 2e-2 if any(a.dtype in HALVES for a in self.primals) else 2e-5

    def merge(self, fixed, moving):
        return [dict(zip(self.moving, moving, strict=True)).get(i, a) for i, a in enumerate(fixed)]

    def __call__(self, *primals):
        return self.op.call(*self.merge(self.inputs, primals))

    def random_like(self, a):
        real, imaginary = self.rng.uniform(-1, 1, (2, *a.shape))
        return from_numpy(real + 1j * imaginary if a.dtype == mx.complex64 else real, a.dtype)

    def direction(self, only=None):
        return [
            self.random_like(a) if only in (None, i) else mx.zeros_like(a)
            for i, a in enumerate(self.primals)
        ]

    def reference(self, *steps):
        """At the inputs plus each (size, direction)."""
        moved = [
            to_numpy(a) + sum(size * to_numpy(direction[i]) for size, direction in steps)
            for i, a in enumerate(self.primals)
        ]
        return self.op.reference(*self.merge([to_numpy(a) for a in self.inputs], moved))

    def slope(self, u, h=1e-6):
        return (self.reference((h, u)) - self.reference((-h, u))) / (2 * h)

    def curvature(self, u, v, h=1e-4):
        corners = [s * t * self.reference((s * h, u), (t * h, v)) for s in (1, -1) for t in (1, -1)]
        return sum(corners) / (4 * h * h)

    def assert_dots_agree(self, arrays, directions, cotangent, derivative):
        ours = [(to_numpy(a).conj() * to_numpy(u)) for a, u in zip(arrays, directions, strict=True)]
        theirs = to_numpy(cotangent).conj() * derivative
        size = sum(np.abs(terms).sum() for terms in [*ours, theirs])
        assert abs(sum(terms.sum() for terms in ours).real - theirs.sum().real) <= (
            self.tolerance * size + 1e-6
        )


def problems(backend, op):
    return [Problem(op, dtype) for dtype in dtypes_on(backend, op, SMOOTH)]


@differentiable
def test_jvp(backend, op):
    for f in problems(backend, op):
        u = f.direction()
        (result,), (tangent,) = mx.jvp(f, f.primals, u)
        assert (tangent.shape, tangent.dtype) == (result.shape, result.dtype)
        expected = f.slope(u)
        atol = 2e-5 * np.abs(expected).max() + 1e-8
        np.testing.assert_allclose(to_numpy(tangent), expected, rtol=0, atol=atol)


@differentiable
def test_jvp_of_one_input_at_a_time(backend, op):
    for f in problems(backend, op):
        for i, primal in enumerate(f.primals):
            u = f.direction(only=i)
            (result,), (alone,) = mx.jvp(
                lambda a, f=f, i=i: f(*f.primals[:i], a, *f.primals[i + 1 :]), [primal], [u[i]]
            )
            assert (alone.shape, alone.dtype) == (result.shape, result.dtype)
            together = to_numpy(mx.jvp(f, f.primals, u)[1][0])
            assert_ulps(alone, together, 4, np.abs(together).max())


@differentiable
def test_vjp_is_the_transpose_of_jvp_and_of_finite_differences(backend, op):
    for f in problems(backend, op):
        cotangent = f.random_like(f(*f.primals))
        gradients = mx.vjp(f, f.primals, [cotangent])[1]
        for i, (gradient, primal) in enumerate(zip(gradients, f.primals, strict=True)):
            assert (gradient.shape, gradient.dtype) == (primal.shape, primal.dtype)
            for u in (f.direction(only=i) for _ in range(2)):
                f.assert_dots_agree(gradients, u, cotangent, f.slope(u))
                f.assert_dots_agree(
                    gradients, u, cotangent, to_numpy(mx.jvp(f, f.primals, u)[1][0])
                )


@differentiable
def test_derivatives_of_views_are_those_of_copies(backend, op):
    f = Problem(op, dtypes_on(backend, op, SMOOTH)[0])

    def derivatives(inputs, u, cotangent):
        f.inputs, primals = inputs, [inputs[i] for i in f.moving]
        return mx.vjp(f, primals, [cotangent])[1] + mx.jvp(f, primals, u)[1]

    given = [f.inputs, f.direction(), [f.random_like(f(*f.primals))]]
    for name in ["transposed_slice", "stepped", "reversed", "rows_repeated"]:
        views = [[VIEWS[name](a) for a in arrays] for arrays in given]
        copies = [[from_numpy(to_numpy(a), a.dtype) for a in arrays] for arrays in views]
        found, expected = (derivatives(inputs, u, g) for inputs, u, (g,) in (views, copies))
        for result, exact in zip(found, map(to_numpy, expected), strict=True):
            # The layout may change the order of a sum.
            assert_ulps(result, exact, 8, np.abs(exact).max())


@differentiable
def test_second_order(backend, op):
    for f in problems(backend, op):
        cotangent = f.random_like(f(*f.primals))
        u, v = f.direction(), f.direction()
        expected = f.curvature(u, v)

        def gradients(*primals, f=f, cotangent=cotangent):
            return mx.vjp(f, primals, [cotangent])[1]

        def tangent(*primals, f=f, u=u):
            return mx.jvp(f, primals, u)[1]

        f.assert_dots_agree(mx.jvp(gradients, f.primals, u)[1], v, cotangent, expected)
        f.assert_dots_agree(mx.vjp(gradients, f.primals, u)[1], v, cotangent, expected)
        f.assert_dots_agree(mx.vjp(tangent, f.primals, [cotangent])[1], v, cotangent, expected)


@differentiable
def test_gradient_is_differentiable_in_the_cotangent(backend, op):
    for f in problems(backend, op):
        cotangent = f.random_like(f(*f.primals))
        u = f.direction()
        (back,) = mx.vjp(lambda g, f=f: mx.vjp(f, f.primals, [g])[1], [cotangent], u)[1]
        f.assert_dots_agree([back], [cotangent], cotangent, f.slope(u))


@each_op(lambda op: op.differentiable and op.fused_gradient and mx.bfloat16 in op.dtypes)
def test_half_gradients_are_float32_gradients_rounded(backend, op):
    for dtype in HALVES:
        f = Problem(op, dtype)
        cotangent = f.random_like(f(*f.primals))
        wide = [a.astype(mx.float32) for a in f.primals]
        expected = mx.vjp(f, wide, [cotangent.astype(f(*wide).dtype)])[1]
        gradients = mx.vjp(f, f.primals, [cotangent])[1]
        for gradient, exact, primal in zip(gradients, expected, f.primals, strict=True):
            assert gradient.dtype == primal.dtype
            assert_ulps(gradient, to_numpy(exact), 1, 1e-3 * np.abs(to_numpy(exact)).max())
