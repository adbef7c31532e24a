"""The emulator runs right kernels rightly, and stops at each kind of fault."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from tools.metal import emulator

pytestmark = pytest.mark.toolchain

FIXTURES = Path(__file__).parent / "fixtures"
SIZE = 192
INPUT = np.arange(SIZE, dtype=np.uint32) * 7 % 101
INDEX = np.arange(SIZE)
LANES = INPUT.reshape(-1, 32)


class Request(ctypes.Structure):
    """As in fixtures/driver.cpp."""

    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("metallib", "kernel")),
        *((name, ctypes.c_void_p) for name in ("in_", "out")),
        *((name, ctypes.c_int) for name in ("size", "groups", "threads")),
        *((name, ctypes.c_int) for name in ("params_slot", "params_bytes")),
        *((name, ctypes.c_bool) for name in ("sets_constant", "declares_output", "keeps_input")),
    )


@pytest.fixture(scope="module")
def launch():
    metallib = bytes(emulator.build_metallib(FIXTURES / "kernels.metal"))
    drive = ctypes.CDLL(str(emulator.build_host([FIXTURES / "driver.cpp"]))).drive
    drive.restype = ctypes.c_char_p

    def launch(kernel, **changes):
        out = np.zeros_like(INPUT)
        arrays = (INPUT.ctypes.data, out.ctypes.data)
        request = Request(metallib, kernel.encode(), *arrays, SIZE, 3, 64, 2, 4, True, True, True)
        for field, value in changes.items():
            setattr(request, field, value)
        if error := drive(ctypes.byref(request)):
            raise RuntimeError(error.decode())
        return out

    return launch


RESULTS = {
    "scale": 3 * INPUT + np.tile([2, 3, 5, 7], SIZE // 4),
    "reverse": np.where(INDEX % 64 > 0, INPUT[INDEX ^ 63], 0) + 1,
    "sum_lanes": LANES.sum(axis=1).repeat(32),
    "range_of_lanes": np.ptp(LANES, axis=1).repeat(32),
    "vote": np.where(INDEX // 32 == 1, 2, 1),
    "swap_lanes": INPUT[INDEX ^ 1],
    "shift_lanes": (LANES[:, [*range(1, 32), 31]] + LANES[:, 5:6]).ravel(),
    "count": np.where(INDEX == 0, INPUT.sum(), 0),
    "read_unwritten": np.full(SIZE, 0xFFFFFFFF),
}


@pytest.mark.parametrize("kernel", RESULTS)
def test_result(launch, kernel):
    np.testing.assert_array_equal(launch(kernel), RESULTS[kernel])


KERNEL_FAULTS = {
    "read_before_barrier": "threadgroup memory that another thread .* no barrier",
    "write_before_barrier": "threadgroup memory that another thread .* no barrier",
    "barrier_for_other_memory": "reads threadgroup memory that another thread writes",
    "return_before_barrier": "thread 7 of threadgroup 0 does not reach the barrier",
    "two_barriers": "thread 32 of threadgroup 0 does not reach the barrier",
    "divergent_sum": "does not reach the SIMD-group function",
    "read_past_end": "reads 4 bytes out of bounds, at offset 768 of the 768 bytes in buffer 0",
    "read_before_start": "reads 4 bytes out of bounds, at offset -4 ",
    "write_far_away": "writes 4 bytes out of bounds",
    "copy_struct_past_end": "reads 8 bytes out of bounds",
    "write_input": "writes to input buffer 0",
    "misaligned_vector": "misaligned access of 16 bytes",
    "overrun_threadgroup": "thread 63 of threadgroup 0 writes 4 bytes out of bounds",
    "overrun_local": "indexes an array out of bounds",
    "too_much_threadgroup": "needs 32784 bytes of threadgroup memory",
    "divide_by_zero": "divides by zero",
    "overflow_index": "overflows a signed integer",
    "misspelt": "has no kernel misspelt",
}


@pytest.mark.parametrize("kernel", KERNEL_FAULTS)
def test_fault_in_kernel(launch, kernel):
    with pytest.raises(RuntimeError, match=KERNEL_FAULTS[kernel]):
        launch(kernel)
    np.testing.assert_array_equal(launch("reverse"), RESULTS["reverse"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params_slot": 3}, "takes buffer 2, which is not bound"),
        ({"params_slot": 31}, "no buffer slot 31"),
        ({"params_bytes": 8}, "takes 4 bytes in buffer 2, but is given 8"),
        ({"params_bytes": 4100}, "set_bytes is given 4100 bytes"),
        ({"threads": 897}, "the pipeline allows 896"),
        ({"groups": 0}, "a side of the grid has 0 threads"),
        ({"groups": 2**26}, f"a side of the grid has {2**32} threads"),
        ({"sets_constant": False}, "function constant 0 has no value"),
        ({"declares_output": False}, "not bound with set_output_array"),
        ({"keeps_input": False}, "buffer 0 was freed before the kernel ran"),
    ],
)
def test_fault_in_launcher(launch, changes, message):
    with pytest.raises(RuntimeError, match=message):
        launch("scale", **changes)


def test_largest_threadgroup_and_ragged_grid(launch):
    np.testing.assert_array_equal(launch("scale", threads=896), RESULTS["scale"])


def test_missing_bounds_guard(launch):
    with pytest.raises(
        RuntimeError, match="thread 192 of threadgroup 0 writes 4 bytes out of bounds"
    ):
        launch("no_bounds_guard", threads=896)
