"""A thread that flushes subnormals to zero changes no result, whatever the thread count."""

import pytest

from processes import python

SCRIPT = """
import torch
import mlx.core as mx
import numpy as np
import mlx_axpby as ax

def smallest_doubled():
    smallest = mx.array(np.ones(1 << 22, np.uint32).view(np.float32))
    return np.unique(np.array(ax.axpby(smallest, smallest, 1, 1)).view(np.uint32))

mx.set_default_device(mx.cpu)
# Threads inherit the mode of the one that starts them.
assert torch.set_flush_denormal(True)
for threads in (4, 1):
    ax.set_num_threads(threads)
    print(*smallest_doubled())
"""


def test_subnormals_survive_in_every_thread():
    pytest.importorskip("torch")
    assert python("-c", SCRIPT).stdout.split() == ["2", "2"]
