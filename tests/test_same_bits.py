"""The same input gives the same bits on every thread count, instruction set and back end."""

import functools
import json
import platform

import mlx.core as mx
import pytest

from arrays import assert_as_on_the_cpu, assert_identical
from digests import outcomes
from op_table import dtypes_on, each_op
from processes import ROOT, python
from views import VIEWS

ISAS = ["avx512", "avx2", "baseline"] if platform.machine() == "x86_64" else ["neon"]


@each_op()
def test_thread_counts(op, set_limits, set_threads):
    set_limits(thread_grain=64)
    first, *others = op.sample((150, 530), op.dtypes[0])
    for inputs in [[first, *others], [VIEWS["transposed_slice"](first), *others]]:
        set_threads(1)
        alone = op.check(inputs)
        for threads in [2, 7]:
            set_threads(threads)
            assert_identical(op.call(*inputs), alone)


@each_op(lambda op: op.repeatable_on_gpu)
def test_repeated_runs(backend, op):
    inputs = op.sample((70, 90), op.dtypes[0])
    assert_identical(op.call(*inputs), op.call(*inputs))


@each_op(lambda op: op.portable_bits)
def test_every_back_end_agrees_with_the_cpu(backend, on_cpu, op):
    for dtype in dtypes_on(backend, op):
        for function, inputs in outcomes(op, dtype):
            mx.eval(inputs)
            both = function(*inputs), on_cpu(function, *inputs)
            assert_as_on_the_cpu(*both, *inputs, smallest_kept=op.smallest_kept)


@functools.cache
def digests_under(isa):
    done = python(ROOT / "tests/digests.py", check=False, AXPBY_CPU_ISA=isa)
    if "this processor runs only" in done.stderr:
        pytest.skip(f"this processor has no {isa}")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["isa"] == isa
    return report["digests"]


@pytest.mark.parametrize("isa", ISAS[:-1])
def test_instruction_sets(isa):
    assert digests_under(isa) == digests_under(ISAS[-1])
