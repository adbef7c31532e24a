"""`python -m mlx_axpby bench` with NumPy, PyTorch and JAX beside it, where they are installed.

It takes the same options. On a GPU the only peer is PyTorch.
"""

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np

from formulas import Formula, formula
from mlx_axpby._commands import bench
from mlx_axpby._commands.timing import Runner
from mlx_axpby._families._case import Case, dtype_name
from mlx_axpby._info import on_gpu


def to_numpy(a: mx.array) -> np.ndarray:
    """A copy with the same layout. NumPy has no bfloat16, so that becomes float32."""
    return np.array(a.astype(mx.float32) if a.dtype == mx.bfloat16 else a, order="K")


def repeat(call: Callable[[], Any], wait: Callable[[], Any] = lambda: None) -> Runner:
    def run(calls: int) -> None:
        for _ in range(calls):
            call()
        wait()

    return run


def numpy_runner(function: Formula, inputs: list[mx.array], case: Case) -> Runner | None:
    if case.forward or inputs[0].dtype == mx.bfloat16:
        return None
    arrays = [to_numpy(a) for a in inputs]
    return repeat(lambda: function(*arrays))


def to_torch(a: mx.array, transposed: bool) -> Any:
    """On a GPU, other values from the same range: reading `a` would move it to managed memory."""
    import torch

    # PyTorch indexes with int64 alone.
    dtype = getattr(torch, dtype_name(a.dtype).replace("int32", "int64"))
    if not on_gpu():
        return torch.from_numpy(to_numpy(a)).to(dtype, copy=True)
    tensor = torch.empty(a.shape[::-1] if transposed else a.shape, dtype=dtype, device="cuda")
    low, high = a.min().item(), a.max().item()
    tensor.uniform_(low, high) if dtype.is_floating_point else tensor.random_(low, high + 1)
    return tensor.T if transposed else tensor


def torch_runner(
    function: Formula, inputs: list[mx.array], case: Case, transposed: bool
) -> Runner | None:
    import torch

    device = "cuda" if on_gpu() else "cpu"
    if on_gpu() and not torch.cuda.is_available():
        return None
    tensors = [to_torch(a, transposed and i == 0) for i, a in enumerate(inputs)]
    wait = getattr(torch, device).synchronize
    if not case.forward:
        return repeat(lambda: function(*tensors), wait)
    first, *others, cotangent = tensors
    saved = function(first.requires_grad_(), *others)
    cotangent = cotangent.to(saved.dtype)

    def backward() -> None:
        result = function(first, *others) if case.times_forward else saved
        torch.autograd.grad(result, first, cotangent, retain_graph=True)

    return repeat(backward, wait)


def jax_runner(function: Formula, inputs: list[mx.array], case: Case) -> Runner | None:
    import jax

    # JAX has no views, so a transposed input is transposed inside the compiled function.
    hosts = [to_numpy(a) for a in inputs]
    flipped = [not a.flags.c_contiguous for a in hosts]
    arrays = [
        jax.numpy.array(host.T if flip else host, dtype_name(a.dtype))
        for a, host, flip in zip(inputs, hosts, flipped, strict=True)
    ]

    @jax.jit
    def compiled(*stored: Any) -> Any:
        first, *others = (x.T if flip else x for x, flip in zip(stored, flipped, strict=True))
        if not case.forward:
            return function(first, *others)
        result, pull_back = jax.vjp(lambda a: function(a, *others[:-1]), first)
        return pull_back(others[-1].astype(result.dtype))

    return repeat(lambda: jax.block_until_ready(compiled(*arrays)))


def peers(case: Case, inputs: list[mx.array], transposed: bool) -> dict[str, Runner]:
    makers = {"torch": partial(torch_runner, transposed=transposed)}
    if not on_gpu():
        makers |= {"numpy": numpy_runner, "jax": jax_runner}
    runners = {}
    for library, make in makers.items():
        function = importlib.util.find_spec(library) and formula(case.forward or case, library)
        if function and (runner := make(function, inputs, case)):
            runners[library] = runner
    return runners


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    bench.add_arguments(parser)
    bench.run(parser.parse_args(), peers)
