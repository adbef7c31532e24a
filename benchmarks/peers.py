"""`python -m mlx_axpby bench` with NumPy, PyTorch and JAX beside it, where they are installed.

It takes the same options. On a GPU the only peer is PyTorch.
"""

import argparse
import importlib.util
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_axpby import _bench
from mlx_axpby._cases import Case, dtype_name
from mlx_axpby._timing import Runner, on_gpu

Formula = Callable[..., Any]


def formula(case: Case, library: str) -> Formula | None:
    """The fastest way that we know to write the case in a library."""
    if case.name == "axpby" and library == "torch":
        return lambda x, y: (0.75 * x).add_(y, alpha=-1.5)
    return case.plain


def to_numpy(a: mx.array) -> np.ndarray:
    """A float32 copy with the same layout."""
    return np.array(a.astype(mx.float32), order="K")


def repeat(call: Callable[[], Any], wait: Callable[[], Any] = lambda: None) -> Runner:
    def run(calls: int) -> None:
        for _ in range(calls):
            call()
        wait()

    return run


def numpy_runner(function: Formula, inputs: list[mx.array]) -> Runner | None:
    if inputs[0].dtype == mx.bfloat16:
        return None
    arrays = [to_numpy(a).astype(dtype_name(a.dtype)) for a in inputs]
    return repeat(lambda: function(*arrays))


def torch_runner(function: Formula, inputs: list[mx.array]) -> Runner | None:
    import torch

    device = "cuda" if on_gpu() else "cpu"
    if on_gpu() and not torch.cuda.is_available():
        return None
    tensors = [
        torch.from_numpy(to_numpy(a)).to(device, getattr(torch, dtype_name(a.dtype)), copy=True)
        for a in inputs
    ]
    return repeat(lambda: function(*tensors), getattr(torch, device).synchronize)


def jax_runner(function: Formula, inputs: list[mx.array]) -> Runner | None:
    import jax

    # JAX has no views, so a transposed input is transposed inside the compiled function.
    hosts = [to_numpy(a) for a in inputs]
    flipped = [not a.flags.c_contiguous for a in hosts]
    arrays = [
        jax.numpy.array(host.T if flip else host, dtype_name(a.dtype))
        for a, host, flip in zip(inputs, hosts, flipped, strict=True)
    ]
    compiled = jax.jit(
        lambda *xs: function(*(x.T if flip else x for x, flip in zip(xs, flipped, strict=True)))
    )
    return repeat(lambda: jax.block_until_ready(compiled(*arrays)))


def peers(case: Case, inputs: list[mx.array]) -> dict[str, Runner]:
    makers = {"torch": torch_runner}
    if not on_gpu():
        makers |= {"numpy": numpy_runner, "jax": jax_runner}
    runners = {}
    for library, make in makers.items():
        function = importlib.util.find_spec(library) and formula(case, library)
        if function and (runner := make(function, inputs)):
            runners[library] = runner
    return runners


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    _bench.add_arguments(parser)
    _bench.run(parser.parse_args(), peers)
