"""`matmul` and `addmm`, beyond what the generic suites ask of every op."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlx_axpby as ax
from arrays import FLOATS, assert_identical, assert_ulps, name_of, to_numpy
from families.matmul.products import assert_product, check_both_passes, draw
from memory import peak_bytes_of
from mlx_axpby import _ext
from views import VIEWS, any_view

WIDTHS = pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=name_of)


@pytest.fixture
def small_tiles(set_limits):
    set_limits(max_matmul_side=32, min_matmul_side=16, max_matmul_depth=32, thread_grain=64)


@pytest.mark.parametrize("dtype", [*FLOATS, mx.float64], ids=name_of)
def test_sizes_around_small_tiles(small_tiles, dtype):
    for rows, depth, columns in itertools.product([1, 15, 32, 33, 65], repeat=3):
        check_both_passes(ax.matmul, draw((rows, depth), dtype), draw((columns, depth), dtype).T)


@WIDTHS
@pytest.mark.parametrize("limit", ["max_matmul_side", "min_matmul_side", "max_matmul_depth"])
def test_sizes_around_the_real_tiles(dtype, limit):
    for times, more in itertools.product([1, 2], [-1, 0, 1]):
        n = times * _ext._limit(limit) + more
        check_both_passes(ax.matmul, draw((n, n), dtype), draw((n, 161), dtype))


@WIDTHS
@pytest.mark.parametrize("view", VIEWS)
def test_views_in_both_passes(backend, small_tiles, dtype, view):
    a, b = draw((2, 40, 48), dtype), draw((2, 48, 56), dtype)
    check_both_passes(ax.matmul, VIEWS[view](a), b)
    check_both_passes(ax.matmul, a, VIEWS[view](b))
    check_both_passes(ax.matmul, VIEWS[view](a), VIEWS[view](b[0]))


@given(data=st.data())
def test_any_batches_and_strides(backend, data):
    batch = data.draw(st.lists(st.sampled_from([1, 2, 3]), max_size=3))
    rows, depth, columns = data.draw(st.tuples(*3 * [st.sampled_from([1, 2, 8, 17, 40])]))

    def operand(*matrix):
        own = [data.draw(st.sampled_from([1, n])) for n in batch][data.draw(st.integers(0, 3)) :]
        return data.draw(any_view(draw((*own, *matrix), dtype)))

    dtype = data.draw(st.sampled_from(FLOATS))
    check_both_passes(ax.matmul, operand(rows, depth), operand(depth, columns))


@pytest.mark.parametrize("shape", list(itertools.product([0, 3], repeat=4))[:-1], ids=str)
def test_empty_operands(backend, shape):
    batch, rows, depth, columns = shape
    a, b = draw((batch, rows, depth), mx.bfloat16), draw((depth, columns), mx.bfloat16)
    check_both_passes(ax.matmul, a, b)
    c = draw((columns,), mx.bfloat16)
    assert_identical(ax.addmm(c, a, b, 3, 2), mx.broadcast_to(2 * c, (batch, rows, columns)))


@pytest.mark.parametrize(
    ("left", "right"), [((7,), (7,)), ((7,), (2, 7, 3)), ((2, 3, 7), (7,)), ((7,), (7, 1))], ids=str
)
def test_vectors(backend, left, right):
    a, b = draw(left, mx.float32), draw(right, mx.float32, 1)
    assert_product(ax.matmul(a, b), to_numpy(a), to_numpy(b))
    exact = to_numpy(a) @ to_numpy(b)
    for shape in [(), exact.shape[-1:], exact.shape]:
        c = draw(shape, mx.float32)
        assert_ulps(ax.addmm(c, a, b), exact + to_numpy(c), 4, 8)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(FLOATS, 2)), ids=name_of)
def test_unlike_floats(backend, first, second):
    check_both_passes(ax.matmul, draw((2, 9, 40), first), draw((40, 20), second))


def test_integers_and_complex_numbers_are_promoted_as_in_mlx(backend):
    whole, halves = mx.array([[1, 2], [3, 257]]), mx.array([[0.5, 0], [0, 1]], mx.bfloat16)
    for a, b in [(whole, halves), (halves, whole > 1), (halves, whole * 1j)]:
        assert_identical(ax.matmul(a, b), a @ b)


@WIDTHS
@pytest.mark.parametrize("shape", [(), (36,), (34, 1), (2, 1, 36), (2, 34, 36)], ids=str)
def test_the_addend_and_its_gradient(backend, small_tiles, dtype, shape):
    a, b, g = draw((2, 34, 40), dtype), draw((40, 36), dtype), draw((2, 34, 36), dtype, 2)
    for view in ["contiguous", "transposed", "unaligned"]:
        c = VIEWS[view](draw(shape, dtype))
        (result,), found = mx.vjp(lambda *x: ax.addmm(*x, 0.5, -2), [c, a, b], [g])
        x, y, z, cotangent = map(to_numpy, (a, b, c, g))
        assert_ulps(result, 0.5 * x @ y - 2 * z, 4, 0.5 * np.abs(x) @ np.abs(y) + 2 * np.abs(z))
        ones = np.ones((2, 34, 36))
        assert_product(
            found[0][..., None, None],
            -2 * cotangent[..., None, None],
            ones[..., None, None],
            (*shape, 1, 1),
        )
        assert_product(found[1], 0.5 * cotangent, y.T)
        assert_product(found[2], 0.5 * x.swapaxes(1, 2), cotangent, y.shape)


def test_a_beta_of_0_ignores_the_addend(backend):
    result = ax.addmm(mx.full((2, 2), mx.nan), mx.eye(2), mx.eye(2), 3, 0)
    assert result.tolist() == [[3, 0], [0, 3]]


def test_alpha_comes_before_the_rounding():
    large = mx.full((1, 4), 256, mx.float16)
    assert ax.addmm(mx.zeros(1, mx.float16), large, large.T, 2**-8).item() == 1024


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_every_thread_count_gives_the_same_bits(set_threads, dtype):
    a, b = draw((3, 230, 420), dtype), draw((700, 420), dtype).T
    set_threads(1)
    alone = ax.matmul(a, b)
    mx.eval(alone)
    for threads in [2, 5, 200]:
        set_threads(threads)
        assert_identical(ax.matmul(a, b), alone)


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float32], ids=name_of)
def test_no_operand_is_copied(dtype):
    weight, x = draw((1024, 2048), mx.bfloat16), draw((4, 6, 2048), dtype).swapaxes(0, 1)
    mx.eval(weight, x)
    assert peak_bytes_of(lambda: ax.matmul(x, weight.T)) <= 1.2 * x.nbytes / 2


def test_a_weights_gradient_is_laid_out_as_the_weight_is(backend):
    x = draw((2, 5, 8), mx.float32)
    gradient = mx.grad(lambda w: ax.matmul(x, w.T).sum())(draw((6, 8), mx.float32))
    assert memoryview(gradient).c_contiguous


ONES = mx.ones((2, 3))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((ONES, ONES), ValueError, r"a of shape \(2, 3\) and b of shape \(2, 3\) cannot be mul"),
        ((ONES, ONES[:, 0]), ValueError, r"a of shape \(2, 3\) and b of shape \(2,\) cannot"),
        ((1.0, ONES), ValueError, "a must have at least one axis"),
        ((mx.ones((2, 1, 1)), mx.ones((3, 1, 1))), ValueError, "a's batch .* cannot be broadcast"),
        ((ONES > 0, ONES.T > 0), TypeError, "a or b must have a float type"),
        ((ONES, ONES, ONES.T), ValueError, r"c of shape \(2, 3\)"),
        ((mx.ones((4, 2, 2)), ONES, ONES.T), ValueError, "c of .* does not broadcast to"),
        ((1.0, ONES, ONES.T, "2"), TypeError, "alpha must be a real number"),
    ],
)
def test_what_does_not_fit_is_refused(backend, arguments, error, message):
    op = ax.matmul if len(arguments) == 2 else ax.addmm
    with pytest.raises(error, match=rf"^\[{op.__name__}\] {message}"):
        op(*arguments)
