"""``python -m mlx_axpby check``: runs every op on every device against float64."""

import argparse
import json
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._commands import common
from mlx_axpby._commands.trial import Outcome, Problem
from mlx_axpby._families._case import dtype_name

#: Of one case on one device. More would seldom say more, and a report must fit in an issue.
MOST_FAILURES = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_choice_of_ops(parser, "every device")
    parser.add_argument("--json", action="store_true", help="print a report for an issue")


def _devices(choice: str | None) -> dict[str, mx.Device]:
    """By the name of their back end."""
    gpu = str(ax.info()["gpu"])
    if ax.info()["gpu"] and not common.has_gpu():
        return {f"emulated {gpu}": mx.Device(mx.cpu)}
    found = {} if choice == "gpu" else {"cpu": mx.Device(mx.cpu)}
    return found | ({gpu: mx.Device(mx.gpu)} if choice != "cpu" and common.has_gpu() else {})


def planned_kernels(problems: Iterable[Problem], device: mx.Device) -> list[ax._ext._Kernel]:
    return list({k.name: k for problem in problems for k in problem.kernels(device)}.values())


def _compile(problems: list[Problem], device: mx.Device) -> None:
    """Side by side. Left to their first launches, kernels would compile one after another."""

    def prepare(kernel: ax._ext._Kernel) -> None:
        with suppress(RuntimeError):  # the trials that need it will say so
            kernel.prepare()

    kernels = planned_kernels(common.with_progress(problems, len(problems), "Planning"), device)
    pool = ThreadPoolExecutor(ax.get_num_threads())
    try:
        list(common.with_progress(pool.map(prepare, kernels), len(kernels), "Compiling kernels"))
    finally:
        pool.shutdown(cancel_futures=True)


def _failures(backend: str, problem: Problem, outcome: Outcome) -> list[dict[str, Any]]:
    trial = problem.trial
    where: dict[str, Any] = {"case": problem.case.name, "device": backend, "shape": trial.shape}
    where |= {"dtype": dtype_name(trial.dtype), "layout": trial.layout, "limits": {**trial.limits}}
    kernels = {"kernels": [kernel.name for kernel in outcome.kernels]}
    return [where | failure | kernels for failure in outcome.failures]


def _cells(problems: list[Problem], outcomes: list[Outcome]) -> str:
    """The worst errors of outputs and of gradients, in float32 and then in any other dtype."""
    cells = ""
    for wide in (True, False):
        pairs = zip(problems, outcomes, strict=True)
        some = [outcome.worst for p, outcome in pairs if (p.trial.dtype == mx.float32) == wide]
        for kind in ("output", "gradient"):
            errors = [worst[kind] for worst in some if kind in worst]
            cells += f"{max(errors):9.3g}" if errors else f"{'-':>9}"
    return cells


def _check(
    backend: str, device: mx.Device, cases: list[list[Problem]], say: Callable[[str], None]
) -> dict[str, Any]:
    """Each case comes as its trials."""
    if backend != "cpu":
        _compile([problem for problems in cases for problem in problems], device)
    say(f"\n{backend + ', worst error in ULPs':<38}{'float32':<18}other dtypes")
    say(" " * 28 + "   output gradient" * 2)
    failed, failures, kernels = [], [], set()
    for problems in common.with_progress(cases, len(cases), f"Checking on {backend}"):
        name, outcomes = problems[0].case.name, [problem.run(device) for problem in problems]
        pairs = zip(problems, outcomes, strict=True)
        wrong = [failure for pair in pairs for failure in _failures(backend, *pair)]
        say(f"{name:<28}{_cells(problems, outcomes)}  {'FAILED' if wrong else 'ok'}")
        failed += [name] * bool(wrong)
        failures += wrong[:MOST_FAILURES]
        kernels |= {(k.entry_point, k.name) for outcome in outcomes for k in outcome.kernels}
    return {
        "cases": len(cases),
        "trials": sum(map(len, cases)),
        "entry_points": len(dict(kernels)),
        "kernels": len(kernels),
        "failed": failed,
        "failures": failures,
    }


def run(args: argparse.Namespace) -> int:
    start = time.monotonic()
    chosen = common.chosen_cases(args, lambda case: [case] if case.trials else [])
    cases = [[Problem(case, trial) for trial in case.trials] for _, case in chosen]
    say = (lambda _: None) if args.json else common.say
    machine = common.machine()
    say("\n".join(f"{key}: {value}" for key, value in machine.items()))
    devices = {name: _check(name, each, cases, say) for name, each in _devices(args.device).items()}
    failures = [failure for each in devices.values() for failure in each.pop("failures")]
    seconds = round(time.monotonic() - start, 1)
    if args.json:
        report = {"passed": not failures, "seconds": seconds, **machine, "devices": devices}
        print(_as_json(report, failures))
    for failure in failures:
        say("\n" + "\n".join(f"{key}: {value}" for key, value in failure.items()))
    total = len(cases) * len(devices)
    passed = total - sum(len(each["failed"]) for each in devices.values())
    say(f"\n{passed} of {total} checks passed in {seconds} s")
    if failures:
        say("Please report this, with the output of: python -m mlx_axpby check --json")
    return 1 if failures else 0


def _as_json(report: dict[str, Any], failures: list[dict[str, Any]]) -> str:
    """With a line for each field and for each failure, to be read as well as parsed."""
    fields = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in report.items()]
    rows = ",".join(f"\n  {json.dumps(failure)}" for failure in failures)
    return "\n".join(["{", *fields, f' "failures": [{rows}]', "}"])
