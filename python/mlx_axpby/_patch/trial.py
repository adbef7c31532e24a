"""Runs a replacement on the default device, beside the code that it replaces."""

import re
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.utils import tree_flatten, tree_map

from mlx_axpby._patch.swap import Function, Swap, noise

#: The error allowed, as a share of the norm and in epsilons of the narrowest type at hand. Both
#: sides round a few times.
EPSILONS = 4
#: The least that is allowed: a GPU may multiply float32 matrices with 10 bits of each mantissa.
FLOOR = 4e-3


def headline(error: Exception) -> str:
    """Its first sentence, without the constants of a kernel that it names."""
    sentence = re.split(r"\.\s|\n", str(error).removeprefix("[mlx_axpby] "))[0]
    return f"{type(error).__name__}: {re.sub(r'(_[0-9]+){4,}', '', sentence)}"


def disagreement(theirs: Callable[[], Any], ours: Callable[[], Any]) -> str | None:
    """How the trees of arrays that two functions return differ by more than rounding, or None."""
    try:
        expected, got = (dict(tree_flatten(function())) for function in (theirs, ours))
        mx.eval(expected, got)
    except Exception as error:
        return headline(error)
    floats = [a.dtype for a in expected.values() if mx.issubdtype(a.dtype, mx.floating)]
    allowed = max(FLOOR, *(EPSILONS * mx.finfo(dtype).eps for dtype in floats))
    for name, want in expected.items():
        have = got[name]
        if (have.shape, have.dtype) != (want.shape, want.dtype):
            return f"{name} is {have.dtype} {have.shape}, not {want.dtype} {want.shape}"
        want, have = want.astype(mx.float32), have.astype(mx.float32)
        error_norm, norm = mx.linalg.norm(have - want), mx.linalg.norm(want)
        if not (error_norm <= allowed * norm).item():
            return f"{name} is off by {(error_norm / norm).item():.1%}"
    return None


def try_swap(swap: Swap, theirs: Function, layer: Module) -> str | None:
    """Compares the result and every gradient, on a sample. No code of the user's runs."""
    assert swap.make
    assert swap.sample
    call, inputs = swap.sample(layer)

    def run(function: Function, inputs: list[mx.array]) -> dict[str, Any]:
        def project(inputs: list[mx.array]) -> tuple[mx.array, mx.array]:
            result = call(function, *inputs)
            return (result * noise(0, *result.shape)).sum(), result

        (_, result), gradients = mx.value_and_grad(project)(inputs)
        return {"the result": result, "the gradient": gradients}

    def reference() -> Any:
        """On the CPU, in float32. CUDA takes minutes to compile MLX's kernels for some of these."""
        like = {"the result": call(theirs, *inputs), "the gradient": inputs}  # never evaluated
        with mx.stream(mx.cpu):
            found = run(theirs, [a.astype(mx.result_type(a, mx.float32)) for a in inputs])
            return tree_map(lambda a, b: a.astype(b.dtype), found, like)

    ours = swap.make(theirs)
    return disagreement(reference, lambda: run(ours, inputs))


def as_reason(failure: str) -> str:
    return (
        f"ours fails on this device ({failure}). Please report that, with the output of "
        "`python -m mlx_axpby check --json`"
    )
