"""The library behind the CPU's matmul: without it, and beside the copies of other packages."""

import sys
from importlib.util import find_spec

import pytest

from processes import python

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="Accelerate is always there")

START = """
import mlx.core as mx, mlx.nn as nn, mlx_axpby as ax
mx.set_default_device(mx.cpu)
"""


def test_without_it_one_warning_names_the_command_and_mlx_multiplies():
    script = f"""
import sys, warnings
sys.modules["scipy_openblas32"] = None
warnings.simplefilter("always")
{START}
x = mx.ones((2, 64))
print(ax.matmul(x, x.T).tolist(), ax.addmm(x[0, :2], x, x.T).tolist())
print(ax.quantized_matmul(x, *mx.quantize(x)).tolist(), ax.info()["blas"])
assert ax.matmul(x[:0], x.T).tolist() == [] and not ax.matmul(x[:, :0], x.T[:0]).any()
print(ax.patch(nn.Linear(2, 2)).left)
"""
    done = python("-c", script)
    assert done.stdout.splitlines() == [
        "[[64.0, 64.0], [64.0, 64.0]] [[65.0, 65.0], [65.0, 65.0]]",
        "[[64.0, 64.0], [64.0, 64.0]] None",
        "{'': 'scipy-openblas32 is not installed'}",
    ]
    assert done.stderr.count("RuntimeWarning") == 1
    assert "Run: pip install scipy-openblas32" in done.stderr


@pytest.mark.parametrize("ours_first", [True, False])
def test_it_lives_beside_the_others(ours_first):
    """SciPy's copy has the same symbols. Each keeps its own threads and its own results."""
    ours = f"""{START}
x = mx.ones((300, 300))
assert (ax.matmul(x, x) == 300).all() and ax.info()["blas"].startswith("OpenBLAS")
"""
    theirs = """
import numpy as np, scipy.linalg, threadpoolctl
ones = np.ones((300, 300), np.float32)
assert (ones @ ones == 300).all() and (scipy.linalg.blas.sgemm(1, ones, ones) == 300).all()
"""
    if find_spec("torch"):
        theirs += "import torch; assert (torch.tensor(ones) @ torch.tensor(ones) == 300).all()\n"
    threads = """
import ctypes
assert not hasattr(ctypes.CDLL(None), "scipy_cblas_sgemm")
pools = [p for p in threadpoolctl.threadpool_info() if p["internal_api"] == "openblas"]
print(sorted(p["num_threads"] for p in pools if "openblas32" not in p["filepath"]))
"""
    script = ours + theirs + ours if ours_first else theirs + ours + theirs
    assert python("-c", script + threads, OPENBLAS_NUM_THREADS="2").stdout == "[2, 2]\n"
