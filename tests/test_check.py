"""`python -m mlx_axpby check` covers everything, and fails when anything is wrong.

metal/test_planted_faults.py plants faults in the kernels too.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

import mlx.core as mx
import pytest

import mlx_axpby as ax
from checking import run_check
from mlx_axpby import _ext
from mlx_axpby._commands import check, common
from mlx_axpby._commands.trial import Problem
from mlx_axpby._families import cases, families
from mlx_axpby._families._case import VOCABULARY, Trial
from processes import python
from tools.families import FAMILIES, constants_of, entry_points

CASES = {case.name: case for family in families() for case in cases(family)}
SETTINGS = {"get_num_threads", "set_num_threads"}
OPS = sorted({name for name in dir(_ext) if not name.startswith("_")} - SETTINGS)
#: On a Mac the matmuls are MLX's.
USED = [family for family in FAMILIES if family != "matmul" or not mx.metal.is_available()]
WITHOUT_GRADIENT = {"all", "any", "logical_not"}


def problems():
    return [Problem(case, trial) for case in CASES.values() for trial in case.trials]


@pytest.fixture
def kernels(backend):
    if backend == "cpu":
        pytest.skip("the CPU has no entry points")
    return check.planned_kernels(problems(), mx.default_device())


def test_it_passes(backend, capsys):
    status, report = run_check(capsys, "--device", "gpu" if backend == "gpu" else "cpu")
    assert (status, report["passed"], report["failures"]) == (0, True, [])
    (device,) = report["devices"].values()
    assert device["trials"] == len(problems())
    every = sum(len(entry_points(family)) for family in USED)
    assert device["entry_points"] == (0 if backend == "cpu" else every)


def test_every_op_and_every_gradient_has_a_case():
    def is_covered(op):
        own = [c for c in CASES.values() if c.trials and re.match(rf"{op}($|/)", c.name)]
        return any(op in WITHOUT_GRADIENT or c.gradient_ulps is not None for c in own)

    assert [op for op in OPS if not is_covered(op)] == []


def test_rows_as_long_as_a_vocabulary():
    long = {p.case.name.partition("/")[0] for p in problems() if p.trial.shape[-1] == VOCABULARY}
    assert long >= {"logprobs", "entropy", "kl_div", "js_div", "cross_entropy", "logsumexp"}


def test_no_reference_calls_the_package(backend):
    """Given float32, any op of ours would launch a kernel."""
    if backend != "emulator":
        pytest.skip("only there do ops of ours on a CPU stream launch kernels")
    for case in CASES.values():
        reference = replace(case, ours=case.exact or case.plain, gradient_ulps=None)
        outcome = Problem(reference, (*case.trials, Trial())[0]).run(mx.default_device())
        assert outcome.kernels == [], case.name
        assert outcome.worst, outcome.failures


def test_no_entry_point_is_missed(kernels):
    every = {name for family in USED for name in entry_points(family)}
    assert every - {kernel.entry_point for kernel in kernels} == set()


def test_no_plan_is_missed(kernels):
    """Constants choose among an entry point's plans, and say how each buffer is reached."""
    values = defaultdict(set)
    for kernel in kernels:
        for name, index in constants_of(kernel.family).items():
            values[kernel.family, name].add(kernel.constants[index])
    assert [constant for constant, seen in values.items() if len(seen) < 2] == []
    assert values["reduce", "destination"] == {0, 1, 2}
    accesses = {
        kernel.constants[1] >> shift & 15 for kernel in kernels for shift in range(0, 32, 4)
    }
    assert accesses == set(range(9))


def test_planning_foresees_every_kernel_and_leaves_the_limits(backend):
    problem = Problem(CASES["sum/cols1000"], CASES["sum/cols1000"].trials[3])
    before = {name: _ext._limit(name) for name in problem.trial.limits}
    planned = [kernel.name for kernel in problem.kernels(mx.default_device())]
    assert planned == [kernel.name for kernel in problem.run(mx.default_device()).kernels]
    assert bool(planned) == (backend != "cpu")
    assert {name: _ext._limit(name) for name in before} == before != {}


def off(a):
    """By about 130 ULPs."""
    return (a.astype(mx.float32) * (1 + 2**-16)).astype(a.dtype)


@mx.custom_function
def with_gradient_off(a):
    return a


with_gradient_off.vjp(lambda _, cotangent, __: off(cotangent))


def in_parts(function):
    return lambda x: off(function(x)) if _ext._limit("min_thread_terms") == 1 else function(x)


def in_long_rows(function):
    return lambda x, t: off(function(x, t)) if x.shape[-1] > 1e5 else function(x, t)


def in_last_output(function):
    def faulty(*inputs):
        *others, last = function(*inputs)
        return [*others, off(last)]

    return faulty


def refusing(*_):
    raise RuntimeError("no kernel")


#: A case, what becomes of its call, and what the first failure then says.
FAULTS = {
    "formula": ("erf", lambda f: lambda x: off(f(x)), {"result": "output 0"}),
    "formula of a loss": ("entropy", lambda f: lambda x: f(off(x)), {"result": "output 0"}),
    "one plan": ("sum/cols1000", in_parts, {"shape": [700, 12]}),
    "long rows": ("cross_entropy", in_long_rows, {"shape": [2, VOCABULARY]}),
    "last leaf": ("tree_axpby", in_last_output, {"result": "output 24"}),
    "second output": ("moments", in_last_output, {"result": "output 1"}),
    "second gradient": (
        "kl_div",
        lambda f: lambda x, y: f(x, with_gradient_off(y)),
        {"result": "gradient of input 1"},
    ),
    "NaN": ("exp", lambda f: lambda x: f(x) * mx.nan, {"got": "nan", "ulps": "inf"}),
    "shape": ("exp", lambda f: lambda x: f(x)[:1], {"dtype": "float32"}),
    "error": ("exp", lambda _: refusing, {"error": "RuntimeError: no kernel"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(monkeypatch, capsys, fault):
    name, plant, said = FAULTS[fault]
    planted = [replace(CASES[name], ours=plant(CASES[name].ours)), CASES["affine"]]
    monkeypatch.setattr(common, "cases", lambda _: planted)
    status, report = run_check(capsys, "--device=cpu", "--families=linear")
    assert (status, report["passed"], report["devices"]["cpu"]["failed"]) == (1, False, [name])
    assert report["failures"][0].items() >= said.items()


def test_a_failure_has_its_inputs(monkeypatch, capsys):
    planted = replace(CASES["axpby"], ours=lambda x, y: ax.axpby(x, y, 0.75, -1.25))
    monkeypatch.setattr(common, "cases", lambda _: [planted])
    failure = run_check(capsys, "--device=cpu", "--families=linear")[1]["failures"][0]
    x, y = (float(each["value"]) for each in failure["inputs"])
    assert float(failure["expected"]) == 0.75 * x - 1.5 * y
    assert float(failure["got"]) == pytest.approx(0.75 * x - 1.25 * y)
    assert planted.inputs(failure["shape"], mx.float32)[0][tuple(failure["index"])].item() == x


def test_it_needs_only_mlx():
    script = (
        "import runpy, sys; sys.modules.update(numpy=None, scipy=None, tqdm=None); "
        "runpy.run_module('mlx_axpby', run_name='__main__')"
    )
    report = json.loads(python("-c", script, "check", "--json", "--device=cpu").stdout)
    assert report["passed"]
    assert (report["version"], report["mlx"]) == (ax.__version__, mx.__version__)
    assert {"cpu", "python", "system", "cpu_isa"} <= report.keys()


@pytest.mark.parametrize("command", [[], ["check"], ["bench"]])
def test_version(command):
    assert f"mlx-axpby {ax.__version__}," in python("-m", "mlx_axpby", *command, "--version").stdout


@pytest.mark.parametrize("command", [["check"], ["bench", "--sizes=4"]], ids=["check", "bench"])
def test_a_reader_that_leaves_causes_no_traceback(command):
    words = [sys.executable, "-m", "mlx_axpby", *command, "--device=cpu"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("only", "message"), [("(", "not a regular expression"), ("zzz", "No op matches 'zzz'")]
)
def test_a_bad_choice_of_ops(only, message):
    done = python("-m", "mlx_axpby", "check", "--only", only, check=False)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("terminal", [True, False])
def test_progress(monkeypatch, capsys, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(common, "QUIET_SECONDS", 0)
    assert list(common.with_progress("ab", 2, "Counting")) == ["a", "b"]
    printed = capsys.readouterr()
    assert printed.out == ""
    assert ("Counting: 1 of 2\r" if terminal else "Counting: 1 of 2\n") in printed.err
