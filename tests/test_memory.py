"""What the ops hold while they run under mx.compile, and afterwards."""

import mlx.core as mx
import pytest

import mlx_axpby as ax
from memory import peak_bytes_of
from processes import python

ROWS, CLASSES = 64, 1 << 14
TARGETS = mx.arange(ROWS)
LOSSES = {
    "cross_entropy": lambda x: ax.cross_entropy(x, TARGETS, reduction="mean"),
    "smoothed": lambda x: ax.cross_entropy(x, TARGETS, label_smoothing=0.1, ignore_index=3).sum(),
    "logprobs": lambda x: sum(ax.logprobs(x, TARGETS, return_entropy=True)).sum(),
    "entropy": lambda x: ax.entropy(x).sum(),
    "kl_div": lambda x: ax.kl_div(x, mx.broadcast_to(mx.ones(CLASSES), x.shape)).sum(),
    "js_div": lambda x: ax.js_div(x, mx.broadcast_to(mx.ones(CLASSES), x.shape)).sum(),
}


@pytest.mark.large
@pytest.mark.parametrize("transform", [mx.compile, lambda f: f], ids=["compiled", "plain"])
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@pytest.mark.shortcuts
def test_the_gradient_takes_the_buffer_of_the_logits(backend, loss, transform):
    hidden, head = mx.random.normal((ROWS, 4)), mx.random.normal((4, CLASSES))
    step = transform(mx.value_and_grad(lambda h: loss(h @ head)))
    mx.eval(step(hidden))
    assert peak_bytes_of(lambda: step(hidden)) < 1.2 * ROWS * CLASSES * 4


@pytest.mark.large
def test_logits_that_are_still_needed_are_not_overwritten(backend):
    def step(x):
        logits = 2 * x
        return mx.grad(LOSSES["cross_entropy"])(logits), logits

    x = mx.random.normal((ROWS, CLASSES))
    for function in (step, mx.compile(step)):
        gradient, logits = function(x)
        mx.eval(gradient)
        assert mx.array_equal(logits, 2 * x)


@pytest.mark.large
def test_a_compiled_update_takes_no_more_than_its_result(backend):
    weights, grads = ([mx.random.normal((1 << 18,)) for _ in range(12)] for _ in range(2))
    step = mx.compile(lambda w, g: ax.tree_axpby(w, g, 1, -0.1 / ax.global_norm(g)))
    mx.eval(step(weights, grads))
    assert peak_bytes_of(lambda: step(weights, grads)) < 1.1 * sum(w.nbytes for w in weights)


def test_scratch_for_many_indices_is_given_back():
    script = """
import os, subprocess
import mlx.core as mx
import mlx_axpby as ax

def resident_after(count):
    x, indices = mx.ones((4, 8)), mx.zeros((4, count), mx.uint8)
    mx.eval(mx.value_and_grad(lambda a: ax.logprobs(a, indices).sum())(x))
    mx.synchronize()
    del indices
    return int(subprocess.check_output(["ps", "-o", "rss=", str(os.getpid())]))

mx.set_default_device(mx.cpu)
mx.set_cache_limit(0)
before = resident_after(1 << 10)
print(resident_after(1 << 20) - before)
"""
    # With a fixed threshold, glibc returns large blocks at once.
    kibibytes = int(python("-c", script, MALLOC_MMAP_THRESHOLD_="65536").stdout)
    assert kibibytes < 3000
