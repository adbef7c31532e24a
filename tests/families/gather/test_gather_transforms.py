"""The gather and the scatter under gradients, vmap and compilation."""

import mlx.core as mx
import pytest

import mlx_axpby as ax


def test_gradient_stays_in_its_row(backend):
    def gradient(mode):
        indices = mx.array([[3], [1]])
        pick = lambda a: ax.take_along_axis(a, indices, 1, mode=mode)  # noqa: E731
        return mx.vjp(pick, [mx.zeros((2, 3))], [mx.ones((2, 1))])[1][0].tolist()

    assert gradient("fill") == [[0, 0, 0], [0, 1, 0]]
    assert gradient("clip") == [[0, 0, 1], [0, 1, 0]]


def test_indices_from_the_input_need_no_stop_gradient(backend):
    x, weights = mx.array([3.0, 1.0, 2.0]), mx.array([10.0, 20.0, 30.0])

    def ordered(x):
        return ax.take_along_axis(x, mx.argsort(x))

    def ranked(x):
        return ax.scatter_add_along_axis(x, mx.argsort(x), mx.argsort(x))

    assert mx.vjp(ordered, [x], [weights])[1][0].tolist() == [30, 10, 20]
    assert mx.jvp(ordered, [x], [weights])[1][0].tolist() == [20, 30, 10]
    assert mx.vjp(ranked, [x], [weights])[1][0].tolist() == [10, 20, 30]


def test_gradient_of_a_broadcast_table_is_summed(backend):
    indices = mx.array([[0, 2], [2, 2], [5, 1]])
    gradient = mx.grad(lambda a: ax.take_along_axis(a, indices, fill_value=0).sum())
    assert gradient(mx.zeros((1, 3))).tolist() == [[1, 1, 3]]


def test_gradient_of_a_scatter_mapped_over_one_table(backend):
    indices, weights = mx.array([[0], [2]]), mx.array([[1.0, 2, 3], [10, 20, 30]])

    def total(a, value):
        return (mx.vmap(lambda i: ax.scatter_add_along_axis(a, i, value))(indices) * weights).sum()

    primals = [mx.zeros(3), mx.array(1.0)]
    assert [g.tolist() for g in mx.grad(total, (0, 1))(*primals)] == [[11, 22, 33], 31]
    assert mx.jvp(lambda a: total(a, 1.0), primals[:1], [mx.ones(3)])[1][0].item() == 66


def test_vmap_where_only_the_shape_is_mapped(backend):
    indices, cotangent = mx.array([2, 2]), mx.array([1.0, 2.0])

    def shifted(a):
        return a + mx.vjp(lambda a: ax.take_along_axis(a, indices), [a], [cotangent])[1][0]

    for function in (mx.vmap(shifted), mx.compile(mx.vmap(shifted), shapeless=True)):
        assert function(mx.arange(6.0).reshape(2, 3)).tolist() == [[0, 1, 5], [3, 4, 8]]


@pytest.mark.parametrize("threads", [1, 8])
def test_gradient_needs_no_array_of_zeros(set_threads, threads):
    """Beside its result it has one row of float32 sums for each thread."""
    set_threads(threads)
    a, indices = mx.zeros((64, 16384), mx.bfloat16), mx.zeros((64, 1), mx.int32)
    mx.eval(a, indices)
    mx.synchronize()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(mx.grad(lambda a: ax.take_along_axis(a, indices).sum())(a))
    assert a.nbytes <= mx.get_peak_memory() - before < 1.5 * a.nbytes


def test_compile_tells_calls_apart(backend):
    @mx.compile
    def calls(a, i):
        variants = [
            {"fill_value": 7},
            {"fill_value": 8},
            {"mode": "clip"},
            {"axis": 0, "mode": "clip"},
        ]
        takes = [ax.take_along_axis(a, i, **keywords) for keywords in variants]
        return takes + [ax.scatter_add_along_axis(a, i, 1, mode=mode) for mode in ("fill", "clip")]

    results = [r.tolist() for r in calls(mx.array([[1, 2]]), mx.array([[5]]))]
    assert results == [[[7]], [[8]], [[2]], [[1, 2]], [[1, 2]], [[1, 3]]]
