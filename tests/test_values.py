"""Every op against float64, for every dtype, view and size."""

import mlx.core as mx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlx_axpby as ax
from arrays import assert_identical
from op_table import FAMILIES, OPS, dtypes_on, each_op
from views import VIEWS, any_view, lay_out

#: One of each width: how memory is read depends on nothing else.
WIDTHS = (mx.float32, mx.bfloat16)


def test_every_public_op_is_in_the_table():
    others = {"get_num_threads", "set_num_threads", "info"}
    others |= {"lm", "patch", "unpatch", "optimizers"}  # no ops, and with folders of their own
    # These have a narrower contract.
    others |= {"scaled_dot_product_attention", "gated_delta_update", "gather_mm", "gather_qmm"}
    public = {name for name in dir(ax) if not name.startswith("_")}
    assert public - others == {op.name.partition("-")[0] for op in OPS}


@each_op()
def test_every_dtype(backend, op):
    for dtype in dtypes_on(backend, op):
        inputs = op.sample((19, 70), dtype)
        result = op.check(inputs)
        if op.plain:
            plain = op.plain(*inputs)
            assert (result.shape, result.dtype) == (plain.shape, plain.dtype)


@each_op()
def test_every_view(backend, op):
    for dtype in dtypes_on(backend, op, WIDTHS):
        inputs = op.sample((24, 3, 40), dtype)
        for view in VIEWS.values():
            op.check([view(inputs[0]), *inputs[1:]])
            if len(inputs) > 1:
                op.check([inputs[0], *map(view, inputs[1:])])


@each_op()
def test_scalars_and_empty_arrays(backend, op):
    for shape in filter(op.takes, [(), (1,), (1, 1), (0,), (0, 3), (3, 0), (2, 0, 4)]):
        op.check(op.sample(shape, op.dtypes[0]))


@each_op()
def test_lengths_around_vectors_and_blocks(backend, op):
    for dtype in dtypes_on(backend, op, WIDTHS):
        for edge in [4, 16, 1024, 4096]:
            for length in [edge - 1, edge, edge + 1]:
                op.check(op.sample((1,) * (op.min_ndim - 1) + (length,), dtype))


@pytest.mark.large
@each_op()
def test_sizes_around_the_threading_threshold(backend, op):
    rows = 2 * ax._ext._limit("thread_grain") // 512
    for shape in [(rows, 511), (rows, 512), (rows + 1, 515)]:
        op.check(op.sample(shape, op.dtypes[0]))


@each_op()
def test_wide_offsets_and_tall_grids(backend, op, set_limits):
    set_limits(max_offset_32=0, max_grid_width=2, thread_grain=64)
    inputs = op.sample((67, 68), op.dtypes[0])
    for view in ["contiguous", "transposed_slice", "reversed"]:
        op.check([VIEWS[view](inputs[0]), *inputs[1:]])


@each_op()
def test_32_dimensions(backend, op):
    shape = (2, 1, 1, 1) * 7 + (1, 1, 2, 3)
    inputs = op.sample(shape, op.dtypes[0])
    op.check([lay_out(inputs[0], order=range(inputs[0].ndim)[::-1]), *inputs[1:]])


@each_op()
def test_inputs_are_left_alone(backend, op):
    inputs = op.sample((5, 40), op.dtypes[0])
    kept = op.check(inputs)
    for a, b in zip(inputs, op.sample((5, 40), op.dtypes[0]), strict=True):
        assert_identical(a, b)
    # Nothing else holds these, so the op may write into them.
    donated = op.call(*(mx.where(True, a, a) for a in inputs))
    if op.repeatable_on_gpu or backend == "cpu":
        assert_identical(donated, kept)


@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data())
def test_any_shape_and_strides(backend, family, data):
    op = data.draw(st.sampled_from(FAMILIES[family]))
    sides = st.sampled_from([1, 2, 3, 4, 5, 8, 17, 32])
    shape = tuple(data.draw(st.lists(sides, min_size=op.min_ndim, max_size=max(3, op.min_ndim))))
    inputs = op.sample(shape, data.draw(st.sampled_from(dtypes_on(backend, op))))
    op.check([data.draw(any_view(a)) for a in inputs])
