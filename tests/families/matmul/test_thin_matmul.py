"""The GPU's kernels for matmuls that have one small size, as those of LoRA do."""

import itertools

import mlx.core as mx
import pytest

import mlx_axpby as ax
from arrays import HALVES, assert_ulps, name_of, to_numpy
from families.matmul.products import check_both_passes, draw
from mlx_axpby import _ext
from views import VIEWS


@pytest.fixture(autouse=True)
def not_on_a_cpu(backend):
    if backend == "cpu" or mx.metal.is_available():
        pytest.skip("the matmuls are the BLAS's, or MLX's")


def entry_points(*arrays):
    _ext._start_recording(False)
    mx.eval(arrays)
    return sorted(kernel.entry_point for kernel in _ext._stop_recording())


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize(
    ("rows", "width", "rank"),
    [
        (1, 8, 8),
        (3, 40, 32),
        (7, 1032, 8),
        (9, 1016, 16),
        (129, 24, 8),
        (511, 48, 24),
        (515, 40, 8),
    ],
)
def test_sizes_around_the_tiles(dtype, rows, width, rank):
    for depth, columns in itertools.permutations([width, rank]):
        a = draw((rows, depth), dtype)
        check_both_passes(ax.matmul, a, draw((depth, columns), dtype))
        check_both_passes(ax.matmul, a, draw((columns, depth), dtype).T)


@pytest.mark.parametrize("view", VIEWS)
def test_views(view):
    x, a, b = (draw(shape, mx.bfloat16) for shape in [(24, 48), (48, 8), (8, 48)])
    for left, right in [(x, a), (x[:, 8:16], b), (x[:, :40], a[8:]), (x[::2, 16:24], b[:, 8:])]:
        check_both_passes(ax.matmul, VIEWS[view](left), right)
        check_both_passes(ax.matmul, left, VIEWS[view](right))


@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, -2), (3, 0)])
def test_an_addend(alpha, beta):
    c, a, b = (draw(shape, mx.bfloat16) for shape in [(13, 72), (13, 16), (16, 72)])
    exact = alpha * to_numpy(a) @ to_numpy(b) + beta * to_numpy(c)
    assert_ulps(ax.addmm(c if beta else c * mx.nan, a, b, alpha, beta), exact, 0.52, 0.01)


def test_a_value_that_is_not_finite_reaches_only_its_own_sums():
    x, ones = mx.ones((130, 40), mx.bfloat16), mx.ones((130, 8), mx.bfloat16)
    x[129, 0] = x[0, 39] = mx.inf
    assert mx.isinf(ax.matmul(x, ones[:40])).all(1).tolist() == [True, *[False] * 128, True]
    assert mx.isinf(ax.matmul(x.T, ones)).all(1).tolist() == [True, *[False] * 38, True]


def test_all_six_of_a_lora_layer_are_ours_up_to_a_limit(set_limits):
    x, base, a, b = (draw(s, mx.bfloat16) for s in [(50, 64), (50, 40), (64, 8), (8, 40)])

    def both_passes():
        layer = lambda x, a, b: ax.addmm(base, ax.matmul(x, a), b)  # noqa: E731
        return entry_points(*mx.vjp(layer, [x, a, b], [base]))

    mx.eval(x, base, a, b)
    assert both_passes() == sorted(["matmul_down", "matmul_over_rows", "matmul_up"] * 2)
    set_limits(max_thin_work=50 * 40 * 8 - 1)
    assert both_passes() == []
