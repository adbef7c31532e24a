"""Runs one trial of a case, and compares every output and every gradient with float64."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._families._case import (
    HALF_ULPS,
    Case,
    Function,
    Trial,
    cotangent,
    dtype_name,
    leaves,
)


@dataclass
class Outcome:
    #: The largest error in ULPs: of any output, and of any gradient if there is one.
    worst: dict[str, float] = field(default_factory=dict)
    #: What a report should say of each result that is wrong.
    failures: list[dict[str, Any]] = field(default_factory=list)
    kernels: list[_ext._Kernel] = field(default_factory=list)


class Problem:
    """The inputs and the reference are made on the CPU, once for all devices."""

    def __init__(self, case: Case, trial: Trial) -> None:
        self.case, self.trial = case, trial

    def kernels(self, device: mx.Device) -> list[_ext._Kernel]:
        """Those that it would launch. None is compiled, and any error is left for `run`."""
        return self._outcome(lambda _: self._ours(device), dry_run=True).kernels

    def run(self, device: mx.Device) -> Outcome:
        return self._outcome(lambda outcome: self._compare(self._ours(device), outcome))

    def _outcome(self, work: Callable[[Outcome], object], dry_run: bool = False) -> Outcome:
        outcome = Outcome()
        _ext._start_recording(dry_run)
        try:
            work(outcome)
        except Exception as error:  # the report should cover the other trials too
            outcome.failures.append({"error": f"{type(error).__name__}: {error}"})
        finally:
            outcome.kernels = _ext._stop_recording()
        return outcome

    @cached_property
    def _inputs(self) -> list[mx.array]:
        with mx.stream(mx.cpu):
            arrays = self.case.inputs(self.trial.shape, self.trial.dtype)
            # A transposed operand beside one that is not is the harder case.
            count = 1 if self.trial.layout == "transposed" else len(arrays)
            arrays[:count] = [_lay_out(a, self.trial.layout) for a in arrays[:count]]
            mx.eval(arrays)
        return arrays

    @cached_property
    def _cotangents(self) -> list[mx.array]:
        """Empty if there is no gradient."""
        if self.case.gradient_ulps is None or not any(map(_is_float, self._inputs)):
            return []
        with mx.stream(mx.cpu):
            outputs = filter(_is_float, leaves(self.case.ours(*self._inputs)))
            arrays = [cotangent(a, seed) for seed, a in enumerate(outputs, len(self._inputs))]
            mx.eval(arrays)
        return arrays

    @cached_property
    def _expected(self) -> dict[str, mx.array]:
        with mx.stream(mx.cpu):
            wide = [[*map(_widen, arrays)] for arrays in (self._inputs, self._cotangents)]
            return _results(self.case.exact or self.case.plain, *wide)

    def _ours(self, device: mx.Device) -> dict[str, mx.array]:
        with mx.stream(device), _limits(self.trial.limits):
            return _results(self.case.ours, self._inputs, self._cotangents)

    def _compare(self, results: dict[str, mx.array], outcome: Outcome) -> None:
        shapes = [{name: a.shape for name, a in each.items()} for each in (results, self._expected)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"The results have the shapes {shapes[0]}, not {shapes[1]}.")
        for name, result in results.items():
            kind, expected = name.partition(" ")[0], self._expected[name]
            cancels = self.case.output_cancels if kind == "output" else self.case.gradient_cancels
            with mx.stream(mx.cpu):
                errors = _ulps(result, expected, cancels)
                worst = float(errors.max())
                outcome.worst[kind] = max(worst, outcome.worst.get(kind, 0))
                if worst > (allowed := self._allowed(kind, result.dtype)):
                    outcome.failures.append(
                        {"result": name, "ulps": f"{worst:.4g}", "allowed": allowed}
                        | self._locate(errors, allowed, result, expected)
                    )

    def _allowed(self, kind: str, dtype: mx.Dtype) -> float:
        ulps = self.case.ulps if kind == "output" else self.case.gradient_ulps or 0
        if dtype in (mx.float16, mx.bfloat16):
            return HALF_ULPS if kind == "output" else self.case.half_gradient_ulps
        return ulps

    def _locate(
        self, errors: mx.array, allowed: float, result: mx.array, expected: mx.array
    ) -> dict[str, Any]:
        """Numbers that may not be finite are strings, which JSON can hold."""
        flat = int(errors.argmax())
        index = tuple(
            flat // math.prod(errors.shape[i + 1 :]) % n for i, n in enumerate(errors.shape)
        )

        def value(a: mx.array) -> str:
            return repr(a[index].item())

        return {
            "wrong_elements": f"{int((errors > allowed).sum())} of {errors.size}",
            "index": index,
            "got": value(result),
            "expected": value(expected),
            "inputs": [
                {"shape": a.shape, "dtype": dtype_name(a.dtype), "seed": seed}
                | ({"value": value(a)} if a.shape == errors.shape else {})
                for seed, a in enumerate(self._inputs)
            ],
        }


def _is_float(a: mx.array) -> bool:
    return mx.issubdtype(a.dtype, mx.floating)


def _widen(a: mx.array) -> mx.array:
    return a.astype(mx.float64) if _is_float(a) else a


def _lay_out(a: mx.array, layout: str) -> mx.array:
    """The same values in one of `LAYOUTS`."""
    if layout == "contiguous" or a.ndim == 0:
        return a
    if layout == "transposed":
        return mx.contiguous(a.T).T
    if layout == "reversed":
        return mx.contiguous(a[::-1])[::-1]
    longer = mx.concatenate([mx.zeros(1, a.dtype), a.reshape(-1)])
    if layout == "sliced":
        return longer[1:].reshape(a.shape)
    octets: Any = longer.view(mx.uint8)
    memory: Any = memoryview(bytearray(octets))[a.itemsize :]
    return mx.asarray(memory).view(a.dtype).reshape(a.shape)


@contextmanager
def _limits(limits: Mapping[str, int]) -> Iterator[None]:
    before = {name: _ext._limit(name) for name in limits}
    try:
        for name, value in limits.items():
            _ext._set_limit(name, value)
        yield
    finally:
        for name, value in before.items():
            _ext._set_limit(name, value)


def _results(
    function: Function, inputs: list[mx.array], cotangents: list[mx.array]
) -> dict[str, mx.array]:
    """Each output, and if there are cotangents the gradient of each float input, evaluated."""
    results = {f"output {i}": a for i, a in enumerate(leaves(function(*inputs)))}
    if cotangents:
        floats = {i: a for i, a in enumerate(inputs) if _is_float(a)}

        def of_floats(*traced: mx.array) -> list[mx.array]:
            given = dict(enumerate(inputs)) | dict(zip(floats, traced, strict=True))
            return [a for a in leaves(function(*given.values())) if _is_float(a)]

        gradients = mx.vjp(of_floats, list(floats.values()), cotangents)[1]
        results |= {f"gradient of input {i}": a for i, a in zip(floats, gradients, strict=True)}
    mx.eval(results)
    return results


def _ulps(result: mx.array, expected: mx.array, cancels: bool) -> mx.array:
    """Each element's error. That of an integer, an infinity or a NaN is 0 or infinite."""
    if not _is_float(result):
        return mx.where(result == expected, 0, math.inf)
    limits = mx.finfo(result.dtype)
    wide, expected = _widen(result), _widen(expected)
    size = mx.abs(expected).max() if cancels else mx.abs(expected)
    size = mx.maximum(size, float(limits.smallest_normal))
    binade = (size.view(mx.int64) >> 52 << 52).view(mx.float64)
    error = mx.abs(wide - expected) / binade / float(limits.eps)
    agree = (result == expected.astype(result.dtype)) & mx.isinf(result)
    agree |= mx.isnan(wide) & mx.isnan(expected)
    return mx.where(agree, 0, mx.where(mx.isnan(error), math.inf, error))
